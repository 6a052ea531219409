"""Runs the `recommended` agent on its target tasks, or less one ingredient at a time.

Each score goes into docs/results as its run ends. The same command goes on after a stop, and
skips the runs that the table has: delete their rows to measure them again.
"""

import argparse
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

import enndqn
from benchmarks.scores import Scores
from enndqn.experiments.sweep.local import run_locally
from enndqn.experiments.sweep.plan import Job, Sweep
from enndqn.storage.runs import RunFolder, slug


@dataclass(frozen=True)
class Task:
    env: str
    measure: str  # `mean_return` of the final policy, or a key of summary.json
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: int = 3

    @classmethod
    def after(cls, steps: int, env: str, **settings: Any) -> "Task":
        return cls(env, "mean_return", {"env.max_steps": steps} | settings)

    def jobs(self, out: Path, changes: dict[str, Any]) -> list[Job]:
        settings = self.settings | changes
        return Sweep(["recommended"], [self.env], self.seeds, settings, None, True).jobs(out)

    def result(self, folder: RunFolder) -> float:
        if self.measure == "mean_return":
            return enndqn.evaluate(enndqn.load(folder.last), max_episode_steps=1000)["mean_return"]
        value = folder.read_summary()[self.measure]
        ran_out = self.measure == "episodes" and value == self.settings["env.max_episodes"]
        return float("inf") if value is None or ran_out else value


GREEDY_100 = {
    "env.kwargs": {"size": 100},
    "env.max_episodes": 6000,
    "evaluation.every_n_steps": 2000,
    "evaluation.episodes": 1,
    "evaluation.stop_at_return": 0.98,  # the only return above 0 is 0.99
}
RESCALED = {
    "class_path": "gymnasium.wrappers.RescaleObservation",
    "init_args": {"min_obs": 0, "max_obs": 1000},
}
ONE_UPDATE = {"trainer.max_steps": 1, "model.compile": False}
LIMIT = {"env.max_episodes": 2000}
TARGETS = {
    "Hopper": Task.after(100_000, "Hopper-v5"),
    "Pendulum": Task.after(15_000, "Pendulum-v1"),
    "MountainCarContinuous": Task.after(50_000, "MountainCarContinuous-v0"),
    "LunarLanderContinuous": Task.after(100_000, "LunarLanderContinuous-v3"),
    "DeepSea 30": Task("deep_sea/10", "solved_episode", LIMIT, seeds=6),
    "CliffWalking": Task.after(20_000, "CliffWalking-v1"),
    "LunarLander": Task.after(100_000, "LunarLander-v3"),
    "DeepSea 50": Task("deep_sea/20", "solved_episode", LIMIT, seeds=5),
    "CartPole": Task.after(50_000, "CartPole-v1"),
    "MountainCar": Task.after(120_000, "MountainCar-v0"),
    "Taxi": Task.after(40_000, "Taxi-v4"),
    "Acrobot": Task.after(100_000, "Acrobot-v1"),
    "stochastic DeepSea 30": Task("deep_sea_stochastic/10", "solved_episode", LIMIT, seeds=10),
    "DeepSea 100": Task("bsuite/deep_sea-v0", "episodes", GREEDY_100),
}
PROBES = {
    "DeepSea 50": replace(TARGETS["DeepSea 50"], settings={"env.max_episodes": 800}, seeds=3),
    "DeepSea 30": Task("deep_sea/10", "solved_episode", {"env.max_episodes": 500}),
    "catch": Task("catch_scale/0", "total_regret", {"env.max_episodes": 1000}),  # rewards × 0.001
    "Acrobot": Task.after(20_000, "Acrobot-v1", **{"env.wrappers": [RESCALED]}),
    "CliffWalking": Task.after(10_000, "CliffWalking-v1"),
    "Taxi": Task.after(20_000, "Taxi-v4"),
    "LunarLander": Task.after(25_000, "LunarLander-v3"),
    "MiniGrid": Task.after(15_000, "MiniGrid-Empty-8x8-v0"),
    "outlier": Task.after(3000, "benchmarks.toys:Outlier-v0"),
    "river": Task.after(4000, "benchmarks.toys:River-v0"),
    "fuel": Task.after(12_000, "MountainCarContinuous-v0"),
    "MiniGrid's cost": Task("MiniGrid-Empty-8x8-v0", "flops_per_update", ONE_UPDATE, seeds=1),
}
# Each goes back to the paper's setting, on the tasks that it is there for.
WITHOUT: dict[str, tuple[dict[str, Any], list[str]]] = {
    "nothing": ({}, list(PROBES)),
    "sphere index": ({"enn.sphere": False, "enn.index_dim": 2}, ["DeepSea 30"]),
    "shortcut": ({"enn.shortcut": False}, ["Taxi"]),
    "Adam's epsilon": ({"adam_epsilon": 1e-8}, ["DeepSea 30", "DeepSea 50"]),
    "two acting indices": ({"acting_indices": 1}, ["DeepSea 30"]),
    "redrawing": ({"redraw_chance": 0}, ["CliffWalking", "Taxi", "river"]),
    "revisits": ({"revisit_epsilon": 0}, ["CliffWalking", "MiniGrid"]),
    "three steps": ({"n_steps": 1}, ["Taxi"]),
    "the cut": ({"cut_gap": 0}, ["DeepSea 30"]),
    "advantage learning": ({"advantage": 0}, ["DeepSea 50", "MiniGrid", "Taxi", "LunarLander"]),
    "the cap": ({"cap_values": False}, ["CliffWalking"]),
    "reward scaling": ({"normalise_rewards": False}, ["catch"]),
    "observation scaling": ({"normalise_observations": False}, ["Acrobot"]),
    "bearing outliers": ({"bear_outliers": False}, ["outlier"]),
    "outweighing costs": ({"outweigh_costs": False}, ["fuel"]),
    "large replay": ({"replay_size": 10_000}, ["DeepSea 50"]),
    "recency": ({"recency": 1}, ["DeepSea 30"]),
    "soft target": ({"target_period": 4, "target_rate": 1}, ["catch", "DeepSea 50", "LunarLander"]),
    "weight average": ({"average_over": 0}, ["Acrobot"]),
    "reading grids": ({"read_grids": False}, ["MiniGrid's cost"]),
}


def plan(part: str, out: Path) -> list[tuple[tuple[str, str, str, int], Task, Job]]:
    tasks = TARGETS if part == "targets" else PROBES
    variants = {"nothing": ({}, list(TARGETS))} if part == "targets" else WITHOUT
    planned = []
    for without, (changes, names) in variants.items():
        for name in names:
            folder, task = out / slug(f"without {without}") / slug(name), tasks[name]
            jobs = task.jobs(folder, {f"model.{key}": value for key, value in changes.items()})
            planned += [((without, name, task.measure, i), task, job) for i, job in enumerate(jobs)]
    return planned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["targets", "ingredients"])
    parser.add_argument("--out", type=Path, default=Path("runs/recommended"))
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--only", default="", help="a regular expression for `ingredient: task`")
    options = parser.parse_args()
    torch.set_num_threads(1)
    scores = Scores(options.part, ["without", "task", "measure", "seed"])
    to_do = {
        job.folder: (key, task, job)
        for key, task, job in plan(options.part, options.out / options.part)
        if key not in scores and re.search(options.only, f"{key[0]}: {key[1]}")
    }
    for job, failure in run_locally([job for *_, job in to_do.values()], options.workers):
        key, task, _ = to_do[job.folder]
        if failure:
            print(f"{job.folder}: {failure}")
        else:
            scores.add(key, task.result(RunFolder(job.folder)))
    scores.show()


if __name__ == "__main__":
    main()
