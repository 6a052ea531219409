"""The replay buffer: a ring of transitions, and the observations that they share."""
