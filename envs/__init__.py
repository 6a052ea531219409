"""Environments by id. Importing this package registers the `enndqn/` ids with Gymnasium."""

import gymnasium

gymnasium.register("enndqn/NeuralBandit-v0", "enndqn.envs.bandits:NeuralBandit")
gymnasium.register("enndqn/OneUnknownArm-v0", "enndqn.envs.bandits:OneUnknownArm")
