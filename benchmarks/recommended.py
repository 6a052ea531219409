"""Runs the `recommended` agent on its target tasks.

Each score goes into docs/results as its run ends. The same command goes on after a stop, and
skips the runs that the table has: delete their rows to measure them again.
"""

import argparse
import os
import re
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import torch

import enndqn
from benchmarks.scores import Scores
from enndqn.experiments.sweep.local import run_locally
from enndqn.experiments.sweep.plan import Job, Sweep
from enndqn.storage.runs import RunFolder, slug

FIRST_SEED = 70  # Lower ones, and those from 100, have played a part in tuning.


@dataclass(frozen=True)
class Task:
    env: str
    measure: str  # `mean_return` of the final policy, or a key of summary.json
    settings: dict[str, Any] = field(default_factory=dict)
    config: str = "recommended"

    @classmethod
    def after(cls, steps: int, env: str, config: str = "recommended", **settings: Any) -> "Task":
        return cls(env, "mean_return", {"env.max_steps": steps} | settings, config)

    def job(self, out: Path, seed: int) -> Job:
        sweep = Sweep([self.config], [self.env], [seed], self.settings, None, True)
        return sweep.jobs(out)[0]

    def result(self, folder: RunFolder) -> float:
        if self.measure == "mean_return":
            # dm_control's episodes are long and alike.
            episodes, limit = {"dm_control": (10, 500), "minatar": (20, 10_000)}.get(
                self.config, (20, 1000)
            )
            return enndqn.evaluate(
                enndqn.load(folder.last), None, episodes, max_episode_steps=limit
            )["mean_return"]
        value = folder.read_summary()[self.measure]
        ran_out = self.measure == "episodes" and value == self.settings["env.max_episodes"]
        return float("inf") if value is None or ran_out else value


GREEDY_100 = {
    "env.kwargs": {"size": 100},
    "env.max_episodes": 2500,
    "evaluation.every_n_steps": 2000,
    "evaluation.episodes": 1,
    "evaluation.stop_at_return": 0.98,  # the only return above 0 is 0.99
}
DM_CONTROL = (
    *("cartpole-swingup", "cartpole-swingup_sparse", "acrobot-swingup", "pendulum-swingup"),
    *("ball_in_cup-catch", "finger-turn_hard", "reacher-hard", "cheetah-run", "walker-walk"),
    "hopper-hop",
)
TARGETS = {
    "DeepSea 50": Task("deep_sea/20", "solved_episode", {"env.max_episodes": 2000}),
    "CliffWalking": Task.after(20_000, "CliffWalking-v1"),
    "Taxi": Task.after(40_000, "Taxi-v4"),
    "CartPole": Task.after(50_000, "CartPole-v1"),
    "LunarLander": Task.after(100_000, "LunarLander-v3"),
    "MountainCar": Task.after(120_000, "MountainCar-v0"),
    "Acrobot": Task.after(100_000, "Acrobot-v1"),
    "MiniGrid Empty-8x8": Task.after(30_000, "MiniGrid-Empty-8x8-v0"),
    "MiniGrid DoorKey-5x5": Task.after(50_000, "MiniGrid-DoorKey-5x5-v0"),
    "MiniGrid Unlock": Task.after(100_000, "MiniGrid-Unlock-v0"),
    "DeepSea 100": Task("bsuite/deep_sea-v0", "episodes", GREEDY_100),
    **{
        f"POPGym {name}": Task.after(40_000, f"popgym-{name}Easy-v0", **{"model.memory": True})
        for name in ("RepeatFirst", "RepeatPrevious", "PositionOnlyCartPole")
    },
    "Pendulum": Task.after(15_000, "Pendulum-v1"),
    "MountainCarContinuous": Task.after(50_000, "MountainCarContinuous-v0"),
    "LunarLanderContinuous": Task.after(100_000, "LunarLanderContinuous-v3"),
    "Hopper": Task.after(100_000, "Hopper-v5"),
    "HalfCheetah": Task.after(100_000, "HalfCheetah-v5"),
    **{
        f"dm_control {x}": Task.after(50_000, f"dm_control/{x}-v0", "dm_control")
        for x in DM_CONTROL
    },
    **{
        f"MinAtar {name}": Task.after(1_000_000, f"MinAtar/{name}-v1", "minatar")
        for name in ("Asterix", "SpaceInvaders", "Breakout", "Freeway")
    },
    "MinAtar Asterix, without filters": Task.after(
        1_000_000, "MinAtar/Asterix-v1", "minatar", **{"model.enn.filters": 0}
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/recommended"))
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="a regular expression for `task: seed`")
    options = parser.parse_args()
    torch.set_num_threads(1)
    scores, to_do = Scores("targets", ["task", "measure", "seed"]), {}
    for seed, (name, task) in product(range(FIRST_SEED, FIRST_SEED + 3), TARGETS.items()):
        key = name, task.measure, seed
        if key not in scores and re.search(options.only, f"{name}: {seed}"):
            job = task.job(options.out / slug(name), seed)
            to_do[job.folder] = key, task, job
    for job, failure in run_locally([job for *_, job in to_do.values()], options.workers):
        key, task, _ = to_do[job.folder]
        if failure:
            print(f"{job.folder}: {failure}")
        else:
            scores.add(key, task.result(RunFolder(job.folder)))
    scores.show()


if __name__ == "__main__":
    main()
