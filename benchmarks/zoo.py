"""RL Baselines3 Zoo's settings, by algorithm and task."""

from typing import Any

SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("SAC", "Pendulum-v1"): {"learning_rate": 1e-3},
    ("SAC", "Hopper-v5"): {"learning_starts": 10_000},
    ("DQN", "LunarLander-v3"): {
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
    },
    ("PPO", "LunarLander-v3"): {
        "n_steps": 1024,
        "batch_size": 64,
        "gae_lambda": 0.98,
        "gamma": 0.999,
        "n_epochs": 4,
        "ent_coef": 0.01,
    },
}
COPIES = {"PPO": 16}  # of the environment
STEPS = {"DQN": 100_000, "PPO": 1_000_000, "SAC": 1_000_000}  # over which a schedule runs
