"""Lightning callbacks: all that touches an environment, the run folder or the terminal."""
