"""Seconds from a command's start until its greedy policy is good, beside SB3's and SBX's.

Each runs in a new process on the same core, and is evaluated in the same way. The clock stops
during evaluations. The same command goes on after a stop.
"""

import argparse
import importlib
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import gymnasium

from benchmarks import zoo
from enndqn.cli import command_of

EPISODES, SEEDS, MOST_STEPS = 10, range(70, 73), 200_000
LIBRARIES = {"SB3": "stable_baselines3", "SBX": "sbx"}


class Race(NamedTuple):
    goal: float  # a mean return
    period: int  # steps between evaluations
    peers: dict[str, float]  # and how many times our seconds each is allowed


RACES = {
    "Pendulum-v1": Race(-200, 500, {"SB3 SAC": 12, "SBX SAC": 6}),
    "LunarLander-v3": Race(200, 2500, {"SB3 DQN": 4, "SB3 PPO": 4}),
    "Hopper-v5": Race(1500, 2500, {"SB3 SAC": 12, "SBX SAC": 3}),
}


class Judge:
    """Ends the process, and prints the steps and seconds that it took or that it was allowed."""

    def __init__(self, id: str, started: float, allowed: float) -> None:
        self.id, self.started, self.allowed = id, started, allowed
        self.due = self.period = RACES[id].period

    def check(self, step: int, make_policy: Callable[[], Callable[[Any], Any]]) -> None:
        if step < self.due:
            return
        seconds, env, total = time.time() - self.started, gymnasium.make(self.id), 0.0
        act = make_policy()
        for episode in range(EPISODES):
            (observation, _), ended = env.reset(seed=10**6 + episode), [False]
            while not any(ended):
                observation, reward, *ended, _ = env.step(act(observation))
                total += float(reward)
        reached = total / EPISODES >= RACES[self.id].goal
        if reached or seconds > self.allowed or (step >= MOST_STEPS and self.allowed == math.inf):
            print(f"\n{step} {seconds} {int(reached)}", flush=True)
            sys.exit()
        self.started, self.due = time.time() - seconds, self.due + self.period


def ours(judge: Judge, seed: int) -> None:
    main = command_of("fit")
    from enndqn.training.internals import LeanCallback

    global Judged  # `fit` builds a callback from its name.

    class Judged(LeanCallback):
        def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
            judge.check(module.agent.steps, lambda: module.policy().act)

    with tempfile.TemporaryDirectory() as scratch:
        flags = f"--env.id={judge.id} --seed_everything={seed} --trainer.accelerator=cpu"
        own = "--trainer.callbacks=__main__.Judged", f"--trainer.default_root_dir={scratch}/run"
        main([*flags.split(), *own])


def theirs(judge: Judge, seed: int, library: str, algorithm: str) -> None:
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as we do
    envs = make_vec_env(judge.id, zoo.COPIES.get(algorithm, 1), seed)
    make = getattr(importlib.import_module(LIBRARIES[library]), algorithm)
    model = make("MlpPolicy", envs, **zoo.SETTINGS[algorithm, judge.id], device="cpu", seed=seed)

    def check(*_: Any) -> bool:
        judge.check(model.num_timesteps, lambda: lambda x: model.predict(x, deterministic=True)[0])
        return True

    judge.period = max(judge.period, envs.num_envs * getattr(model, "n_steps", 1))  # PPO's rollout
    judge.due = judge.period + 1  # just after an update
    model.learn(zoo.STEPS[algorithm], check)
    judge.allowed = judge.due = 0
    check()


def race(runner: str, id: str, seed: int, allowed: float) -> dict[str, float]:
    own = ["--child", runner, id, *map(str, (seed, time.time(), allowed))]
    printed = subprocess.check_output([sys.executable, "-m", "benchmarks.race", *own], text=True)
    return dict(zip(("steps", "seconds", "reached"), map(float, printed.split()[-3:]), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for `task: seed`")
    parser.add_argument("--child", nargs=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        runner, id, seed, *times = options.child
        entry = Judge(id, *map(float, times)), int(seed)
        return ours(*entry) if runner == "enndqn" else theirs(*entry, *runner.split())
    from benchmarks.scores import Scores
    from benchmarks.timing import prepare

    prepare()
    race("enndqn", "Pendulum-v1", 0, 0)  # which compiles, if this machine has not yet
    scores = Scores("race", ["task", "runner", "measure", "seed"])
    for seed, id in product(SEEDS, RACES):
        if (id, "enndqn", "steps", seed) in scores or not re.search(options.only, f"{id}: {seed}"):
            continue
        results = {"enndqn": race("enndqn", id, seed, math.inf)}
        for peer, patience in RACES[id].peers.items():
            results[peer] = race(peer, id, seed, patience * results["enndqn"]["seconds"])
        for runner, result in results.items():  # together, since they compare only so
            for measure, value in result.items():
                scores.add((id, runner, measure, seed), value)
    scores.show()


if __name__ == "__main__":
    main()
