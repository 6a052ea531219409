"""Algorithm 1, with no Lightning: the agent, its settings, and how it acts and is saved."""
