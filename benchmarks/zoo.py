"""RL Baselines3 Zoo's DQN settings for LunarLander and Acrobot."""

from typing import Any

SETTINGS: dict[str, Any] = {
    "learning_rate": 6.3e-4,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "batch_size": 128,
    "train_freq": 4,
    "gradient_steps": -1,  # as many as there were steps
    "target_update_interval": 250,
    "exploration_fraction": 0.12,
    "exploration_final_eps": 0.1,
    "policy_kwargs": {"net_arch": [256, 256]},
}
