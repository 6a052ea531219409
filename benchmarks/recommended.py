"""Runs the `recommended` agent on its target tasks, or less one ingredient at a time.

Runs are kept in --out, so the same command goes on after a stop. It writes a table of the
finished runs there, and prints their medians.
"""

import argparse
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from tqdm import tqdm

from enndqn.cli.evaluate import evaluate
from enndqn.experiments.sweep.local import run_locally
from enndqn.experiments.sweep.plan import Job, Sweep
from enndqn.storage.runs import RunFolder, slug


@dataclass(frozen=True)
class Task:
    env: str
    measure: str  # `mean_return` of the final policy, or a key of summary.json
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: int = 3

    def jobs(self, out: Path, changes: dict[str, Any]) -> list[Job]:
        settings = self.settings | changes
        return Sweep(["recommended"], [self.env], self.seeds, settings, None, True).jobs(out)

    def result(self, folder: RunFolder) -> float:
        if self.measure == "mean_return":
            return evaluate(str(folder.last), episodes=20)["mean_return"]
        summary = folder.read_summary()
        value = summary[self.measure]
        ran_out = self.measure == "episodes" and value == self.settings["env.max_episodes"]
        return float("inf") if value is None or ran_out else value


GREEDY_100 = {
    "env.kwargs": {"size": 100},
    "env.max_episodes": 6000,
    "evaluation.every_n_steps": 2000,
    "evaluation.episodes": 1,
    "evaluation.stop_at_return": 0.98,  # the only return above 0 is 0.99
}
OTHER_UNITS = {
    "env.wrappers": [
        {
            "class_path": "gymnasium.wrappers.RescaleObservation",
            "init_args": {"min_obs": 0, "max_obs": 1000},
        }
    ],
    "trainer.max_steps": 19_872,
}
# 128 steps come before the first update, so these limits are round numbers of environment steps.
TARGETS = {
    "DeepSea 50": Task("deep_sea/20", "solved_episode", {"env.max_episodes": 2000}, seeds=5),
    **{
        f"stochastic DeepSea {10 + 2 * i}": Task(f"deep_sea_stochastic/{i}", "solved_episode")
        for i in (0, 5, 10)
    },
    "CartPole": Task("CartPole-v1", "mean_return", {"trainer.max_steps": 49_872}),
    "Acrobot": Task("Acrobot-v1", "mean_return", {"trainer.max_steps": 99_872}),
    "MountainCar": Task("MountainCar-v0", "mean_return", {"trainer.max_steps": 119_872}),
    "DeepSea 100": Task("bsuite/deep_sea-v0", "episodes", GREEDY_100),
}
PROBES = {
    "DeepSea 50": replace(TARGETS["DeepSea 50"], seeds=3),
    "catch x 0.001": Task("catch_scale/0", "total_regret", {"env.max_episodes": 1000}),
    "Acrobot in other units": Task("Acrobot-v1", "mean_return", OTHER_UNITS),
}
# Each goes back to the paper's setting.
WITHOUT = {
    "sphere index": {"model.enn.sphere": False, "model.enn.index_dim": 2},
    "shortcut": {"model.enn.shortcut": False},
    "Adam's epsilon": {"model.adam_epsilon": 1e-8},
    "two acting indices": {"model.acting_indices": 1},
    "reward scaling": {"model.normalise_rewards": False},
    "observation scaling": {"model.normalise_observations": False},
    "large replay": {"model.replay_size": 10_000},
    "recency": {"model.recency": 1},
    "soft target": {"model.target_period": 4, "model.target_rate": 1},
    "weight average": {"model.average_over": 0},
}
# Where an ingredient plays no part, the run would repeat the one with every ingredient.
NO_PART = {
    "DeepSea 50": ["observation scaling", "weight average"],
    "catch x 0.001": ["shortcut", "observation scaling", "large replay", "weight average"],
    "Acrobot in other units": ["shortcut", "reward scaling"],
}


def plan(part: str, out: Path) -> list[tuple[str, str, Task, Job]]:
    tasks, variants = (TARGETS, {}) if part == "targets" else (PROBES, WITHOUT)
    return [
        (without, name, task, job)
        for without, changes in ({"nothing": {}} | variants).items()
        for name, task in tasks.items()
        if without not in NO_PART.get(name, [])
        for job in task.jobs(out / slug(f"without {without}") / slug(name), changes)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["targets", "ingredients"])
    parser.add_argument("--out", type=Path, default=Path("runs/recommended"))
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="0 only tabulates")
    parser.add_argument("--only", default="", help="a regular expression for the tasks to run")
    options = parser.parse_args()
    planned = plan(options.part, options.out)
    to_do = [job for _, name, _, job in planned if re.search(options.only, name)]
    to_do = [job for job in to_do if options.workers and not job.is_done()]
    to_do.sort(key=lambda job: job.folder.name)  # seed by seed
    for job, failure in tqdm(run_locally(to_do, options.workers), total=len(to_do), unit="run"):
        if failure:
            print(f"{job.folder}: {failure}")
    torch.set_num_threads(1)
    table = pd.DataFrame(
        [
            (without, name, task.measure, job.folder.name[4:], task.result(RunFolder(job.folder)))
            for without, name, task, job in planned
            if job.is_done()
        ],
        columns=["without", "task", "measure", "seed", "value"],
    )
    table.to_csv(options.out / f"{options.part}.csv", index=False, float_format="%.6g")
    groups = table.groupby(["task", "measure", "without"], sort=False).value
    print(groups.agg(["median", "mean", "min", "max", "size"]).round(1).to_string())


if __name__ == "__main__":
    main()
