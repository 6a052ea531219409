"""What the commands run: a fit, a Testbed problem, a sweep of either, and their report."""
