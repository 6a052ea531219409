"""Stable-Baselines3's DQN on the tasks of `sweeps/ordinary`. The same command goes on after a stop.

It has RL Baselines3 Zoo's settings for LunarLander throughout, with one update in four steps.
"""

from pathlib import Path

import gymnasium
import minatar.gym
import minigrid.wrappers
import numpy as np
import torch
import yaml
from stable_baselines3 import DQN

from benchmarks import zoo
from benchmarks.scores import Scores

SUITE = Path(__file__).parent.parent / "configs/sweeps/ordinary.yaml"
EPISODES, LONGEST = 20, 3000  # of an evaluation


def make(id: str) -> gymnasium.Env:
    env = gymnasium.make(id, disable_env_checker=True)
    if id.startswith("MiniGrid"):
        env = minigrid.wrappers.ImgObsWrapper(env)
    return gymnasium.wrappers.FlattenObservation(env)


def score(id: str, steps: int, seed: int) -> float:
    settings = zoo.SETTINGS["DQN", "LunarLander-v3"] | {"gradient_steps": 1}
    model = DQN("MlpPolicy", make(id), **settings, device="cpu", seed=seed).learn(steps)
    env, returns = gymnasium.wrappers.TimeLimit(make(id), LONGEST), np.zeros(EPISODES)
    for episode in range(EPISODES):
        (observation, _), ended = env.reset(seed=10**6 + episode), [False]
        while not any(ended):
            action = int(model.predict(observation, deterministic=True)[0])
            observation, reward, *ended, _ = env.step(action)
            returns[episode] += reward
    return returns.mean()


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    minatar.gym.register_envs()
    scores, suite = Scores("ordinary_sb3", ["task", "seed"]), yaml.safe_load(SUITE.read_text())
    for seed in range(suite["seeds"]):
        for task in suite["envs"]:
            if (key := (task["env.id"], seed)) not in scores:
                scores.add(key, score(task["env.id"], task["trainer.max_steps"] + 128, seed))
    scores.show()


if __name__ == "__main__":
    main()
