"""Policies from logs alone, beside d3rlpy's. The same command goes on after a stop.

d3rlpy pins an older Gymnasium, so install it apart:
    pip install --no-deps d3rlpy gym gym-notices structlog colorama dataclasses-json \\
        marshmallow typing-inspect
"""

import argparse
import re
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs.box2d.lunar_lander import heuristic

import enndqn
from benchmarks.scores import Scores
from enndqn.experiments.fit.arguments import OFFLINE_UPDATES
from enndqn.logs.steps import REQUIRED

SEEDS, EPISODES, PEER_UPDATES = range(3), 20, 10_000


def balance(env: gymnasium.Env, state: np.ndarray) -> int:
    return int(state @ (0.1, 0.3, 5.0, 1.0) > 0)


def land(env: gymnasium.Env, state: np.ndarray) -> Any:
    return heuristic(env, state)


# The controller, the steps in its log, and how often the poor logger acts at random instead.
TASKS = {
    "CartPole-v1": (balance, 10_000, 0.75),
    "LunarLander-v3": (land, 20_000, 0.4),
    "LunarLanderContinuous-v3": (land, 20_000, 0.4),
}


def play(env: gymnasium.Env, act: Callable[[np.ndarray], Any], seed: int) -> list[tuple]:
    (seen, _), steps = env.reset(seed=seed), []
    while not steps or not any(steps[-1][-2:]):
        reached, reward, *ends, _ = env.step(action := act(seen))
        steps.append((seen, action, reward, reached, *ends))
        seen = reached
    return steps


def logger(env: gymnasium.Env, quality: str, seed: int) -> Callable[[np.ndarray], Any]:
    (control, _, chance), rng = TASKS[env.spec.id], np.random.default_rng(seed)
    env.action_space.seed(seed)
    strays = lambda: quality == "poor" and rng.random() < chance  # noqa: E731
    return lambda state: env.action_space.sample() if strays() else control(env, state)


@cache
def logs(task: str, quality: str, seed: int) -> dict[str, np.ndarray]:
    act, steps = logger(env := gymnasium.make(task), quality, seed), []
    while len(steps) < TASKS[task][1]:
        steps += play(env, act, 10**6 * (seed + 1) + len(steps))
    return dict(zip(REQUIRED, map(np.array, zip(*steps, strict=True)), strict=True))


def ours(env: gymnasium.Env, data: dict, seed: int, **settings: Any) -> Callable[..., Any]:
    agent = enndqn.Agent(env.observation_space, env.action_space, seed=seed, **settings)
    agent.add_transitions(**data)
    for _ in range(OFFLINE_UPDATES):
        agent.update()
    return agent.policy().act


def peer(env: gymnasium.Env, data: dict, seed: int, names: tuple[str, str]) -> Callable[..., Any]:
    """Its algorithm for discrete actions, and that for continuous ones."""
    import d3rlpy

    d3rlpy.seed(seed)
    continuous = isinstance(env.action_space, gymnasium.spaces.Box)
    actions = data["actions"].astype(np.float32 if continuous else int)
    ends = data["terminations"], data["truncations"] & ~data["terminations"]
    dataset = d3rlpy.dataset.MDPDataset(data["observations"], actions, data["rewards"], *ends)
    algorithm = getattr(d3rlpy.algos, f"{names[continuous]}Config")().create()
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    algorithm.fit(dataset, PEER_UPDATES, PEER_UPDATES, **quiet)
    return lambda state: algorithm.predict(state[None])[0]


METHODS = {
    "the logger": None,
    "enndqn": ours,
    "cloning": partial(peer, names=("DiscreteBC", "BC")),
    "CQL or IQL": partial(peer, names=("DiscreteCQL", "IQL")),
}


def measure(task: str, quality: str, method: Any, seed: int) -> dict[str, float]:
    env, data, start = gymnasium.make(task), logs(task, quality, seed), time.process_time()
    act = method(env, data, seed) if method else logger(env, quality, seed)
    seconds = time.process_time() - start
    returns = [sum(step[2] for step in play(env, act, 100 * seed + i)) for i in range(EPISODES)]
    return {"return": np.mean(returns), "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for `method: task`")
    only = parser.parse_args().only
    torch.set_num_threads(1)
    scores = Scores("offline", ["task", "logs", "method", "measure", "seed"])
    for seed, method, task, quality in product(SEEDS, METHODS, TASKS, ("expert", "poor")):
        is_new = (task, quality, method, "return", seed) not in scores
        if is_new and re.search(only, f"{method}: {task}"):
            for name, value in measure(task, quality, METHODS[method], seed).items():
                scores.add((task, quality, method, name, seed), value)
    scores.show()


if __name__ == "__main__":
    main()
