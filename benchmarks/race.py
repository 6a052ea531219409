"""Seconds from a command's start until its greedy policy is good, beside Stable-Baselines3's DQN.

Each runs in a new process on the same core, and is evaluated in the same way. The clock stops
during evaluations. The peer has RL Baselines3 Zoo's settings for these two tasks.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import gymnasium

from benchmarks import zoo

GOALS = {"LunarLander-v3": 150, "Acrobot-v1": -90}
STEPS, PERIOD, EPISODES = 100_000, 2500, 10


class Judge:
    """Ends the process, and prints the steps and seconds that it took or that it was allowed."""

    def __init__(self, id: str, started: float, allowed: float) -> None:
        self.id, self.started, self.allowed = id, started, allowed

    def check(self, step: int, make_policy: Callable[[], Callable[[Any], Any]]) -> None:
        seconds, env, total = time.time() - self.started, gymnasium.make(self.id), 0.0
        act = make_policy()
        for episode in range(EPISODES):
            (observation, _), ended = env.reset(seed=10**6 + episode), [False]
            while not any(ended):
                observation, reward, *ended, _ = env.step(act(observation))
                total += float(reward)
        reached = total / EPISODES >= GOALS[self.id]
        if reached or seconds > self.allowed or step >= STEPS:
            print(f"\n{step} {seconds} {reached}", flush=True)
            sys.exit()
        self.started = time.time() - seconds


def ours(judge: Judge, seed: int) -> None:
    from enndqn.experiments.fit.run import fit
    from enndqn.training.internals import LeanCallback

    global Judged  # `fit` builds a callback from its name.

    class Judged(LeanCallback):
        period = PERIOD

        def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
            if trainer.global_step % PERIOD == 0:
                judge.check(module.agent.steps, lambda: module.policy().act)

    with tempfile.TemporaryDirectory() as scratch:
        flags = f"--config=recommended --env.id={judge.id} --seed_everything={seed}"
        own = "--trainer.accelerator=cpu --trainer.callbacks=__main__.Judged"
        fit([*flags.split(), *own.split(), f"--trainer.default_root_dir={scratch}/run"])


def theirs(judge: Judge, seed: int) -> None:
    import torch
    from stable_baselines3 import DQN

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as we do
    model = DQN("MlpPolicy", judge.id, **zoo.SETTINGS, device="cpu", seed=seed)

    def act(observation: Any) -> int:
        return int(model.predict(observation, deterministic=True)[0])

    def after_step(*_: Any) -> bool:
        if model.num_timesteps % PERIOD == 0:
            judge.check(model.num_timesteps, lambda: act)
        return True

    model.learn(STEPS, after_step)


def race(runner: str, id: str, seed: int, allowed: float) -> tuple[float, str]:
    own = ["--child", runner, id, *map(str, (seed, time.time(), allowed))]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.race", *own], capture_output=True, text=True, check=True
    )
    steps, seconds, reached = done.stdout.split()[-3:]
    over = "" if reached == "True" else "over "
    return float(seconds), f"{over}{float(seconds):.1f} ({int(steps):,} steps)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--patience", type=float, default=3, help="the peer's time ÷ ours, at most")
    parser.add_argument("--child", nargs=5, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        runner, id, seed, *times = options.child
        return {"ours": ours, "theirs": theirs}[runner](Judge(id, *map(float, times)), int(seed))
    from benchmarks.timing import prepare

    prepare()
    race("ours", "Acrobot-v1", 0, 0)  # which compiles, if this machine has not yet
    print("| environment | seed | seconds | SB3's | ratio |\n|---|---|---|---|---|")
    for id in GOALS:
        for seed in range(options.seeds):
            seconds, text = race("ours", id, seed, math.inf)
            peers, peer_text = race("theirs", id, seed, options.patience * seconds)
            print(f"| {id} | {seed} | {text} | {peer_text} | {seconds / peers:.2f} |", flush=True)


if __name__ == "__main__":
    main()
