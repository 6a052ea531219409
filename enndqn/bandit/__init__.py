"""A contextual bandit: a linear posterior, and a network as far as that predicts better."""
