"""What the default agent costs with many copies, states, actions and frames."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
import torch
from gymnasium.spaces import Box, Discrete

from benchmarks.scores import record
from benchmarks.timing import prepare
from enndqn import Agent
from enndqn.agent.settings import Settings
from enndqn.envs.copies import Copy
from enndqn.envs.recipe import Recipe
from enndqn.envs.spaces import Spaces
from enndqn.experiments.fit.arguments import Arguments
from enndqn.settings.configs import NETWORK_NAMES


def milliseconds(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns. Each gets its median."""
    times = np.zeros((30, len(calls)))
    for turn, i in np.ndindex(times.shape):
        start = time.perf_counter()
        for _ in range(5):
            calls[i]()
        times[turn, i] = (time.perf_counter() - start) / 5
    return list(np.median(times, 0) * 1000)


def own_memory() -> int:
    """Without mapped files, which the system can drop at any time."""
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def peak(call: Callable[[], object], measure: Callable[[], int] = own_memory) -> int:
    with ThreadPoolExecutor(1) as pool:
        most, running = 0, pool.submit(call)
        while not running.done():
            most = max(most, measure())
            time.sleep(0.002)
    running.result()  # A call that failed has no peak to report.
    return most


def copies() -> None:
    spaces = Spaces.of(box := Box(-1, 1, (8,), seed=0), Discrete(4))

    def acting(net: str, count: int) -> Callable[[], object]:
        settings = Settings.of_config(f"bsuite/{net}", {})
        agent = Agent.of(spaces, settings, torch.device("cpu"), copies=count)
        agent.steps = settings.random_steps
        observations = [spaces.encode(box.sample()) for _ in range(count)]
        return lambda: agent.choose(observations)

    costs = (milliseconds(acting(net, 64), acting(net, 256)) for net in NETWORK_NAMES)
    ratios = [many / few for few, many in costs]
    record("corners", "acting for 256 copies ÷ for 64, over the paper's six networks", ratios)


def filled(observations: Box | Discrete, actions: int, steps: int) -> Agent:
    agent = Agent(observations, choices := Discrete(actions, seed=0))
    for _ in range(steps):
        agent.observe(
            observations.sample(), choices.sample(), 1, observations.sample(), True, False
        )
    return agent


def states() -> None:
    few, many = milliseconds(*(filled(Discrete(n, seed=0), 4, 5000).update for n in (500, 50_000)))
    record("corners", "an update with 50,000 discrete states ÷ with 500", many / few)


def actions() -> None:
    resident = psutil.Process().memory_info
    most = peak(lambda: filled(Box(-1, 1, (8,)), 3000, 200).update(), lambda: resident().rss)
    record("corners", "the process's peak GB with 3,000 actions", most / 1e9)


def frames(path: Path, steps: int = 200_000) -> int:
    world = Arguments(["--config=atari"]).settings()["env"]
    env = Copy(Recipe.of(world["id"], world["kwargs"], world["wrappers"], None).make(), seed=0)
    agent = Agent(env.env.observation_space, env.env.action_space, replay_size=steps)
    observation, before = env.begin(), own_memory()
    for action in np.random.default_rng(0).integers(env.spaces.actions, size=steps).tolist():
        step = env.advance(action)
        agent.remember(0, observation, action, step.reward, step.reached)
        observation = step.current
        if step.finished:
            agent.end_episode(0)
    size = own_memory() - before
    record("corners", f"GB in a replay of {steps:,} random steps of Pong", size / 1e9)
    most = peak(lambda: agent.save(path)) - before
    record("corners", "the peak while saving it ÷ its size", most / size)
    return size


def loading(path: Path, size: int) -> None:
    before = own_memory()
    most = peak(lambda: Agent.load(path)) - before
    record("corners", "the peak while loading it ÷ its size", most / size)


def main() -> None:
    prepare()
    copies()
    states()
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as scratch:
        fresh.submit(actions).result()
        size = fresh.submit(frames, path := Path(scratch, "agent.pt")).result()
        fresh.submit(loading, path, size).result()


if __name__ == "__main__":
    main()
