"""A contextual bandit on the agent's networks, replay and learner."""
