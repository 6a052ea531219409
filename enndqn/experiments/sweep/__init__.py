"""Many runs: planning them, and running them on local processes or on Ray."""
