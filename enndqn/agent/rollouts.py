"""Plays whole episodes with a policy that does not learn."""

import gymnasium

from enndqn.policy import Policy
from enndqn.runtime.seeds import derive

MAX_EPISODE_STEPS = 100_000  # a greedy policy can circle forever where nothing limits the time


def play(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, sampled: bool, max_steps: int
) -> list[float]:
    """Each episode's return. The seeds are not those of any training episode's stream."""
    returns = []
    for episode in range(episodes):
        actor = policy.sample(derive(seed, "evaluation index", episode)) if sampled else policy
        observation, info = env.reset(seed=derive(seed, "evaluation", episode) % 2**31)
        total = 0.0
        for _ in range(max_steps):
            action = actor.act(observation, info.get("action_mask"))
            observation, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        returns.append(total)
    return returns
