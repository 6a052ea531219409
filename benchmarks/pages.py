"""Writes the docs' tables from the scores in docs/results.

A page marks a table's place with `<!-- name -->` and `<!-- end -->`. Each table says which commits
its scores are of.
"""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import paper_tables as paper
from benchmarks.cells import (
    Rows,
    by_seed,
    crossed,
    interval,
    margin,
    number,
    over_rounds,
    over_seeds,
)
from benchmarks.recommended import DM_CONTROL, TARGETS
from benchmarks.scores import FOLDER

PLACE = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.S)
OTHERS = {
    "DeepSea 50": "our `bsuite/epinet`: 1,715",
    "DeepSea 100": "HyperAgent: a mean of 2,890",
    "CliffWalking": "the best possible: −13",
    "CartPole": "RL Zoo's DQN: 500",
    "Acrobot": "RL Zoo's DQN: −77",
    "MountainCar": "RL Zoo's DQN: −101",
    "LunarLander": "RL Zoo's DQN: 154",
    **{name: "PPO with a GRU, after 15 million: 1.0" for name in TARGETS if "POPGym" in name},
    "Pendulum": "RL Zoo's SAC, after 20,000: −157",
    "MountainCarContinuous": "RL Zoo's SAC: 95",
    "LunarLanderContinuous": "RL Zoo's SAC: 156",
    "Hopper": "on v4, SAC: 1,103. MR.Q: 2,249",
    "HalfCheetah": "on v4, SAC: 6,156. MR.Q: 7,872",
    "MinAtar Asterix": "a published DQN: 24.7",
    "MinAtar SpaceInvaders": "a published DQN: 79.6",
    "MinAtar Breakout": "a published DQN: 16.4",
    "MinAtar Freeway": "a published DQN: 55.5",
}
PUBLISHED_DM_CONTROL = {
    "SAC": (861, 266, 45, 818, 972, 165, 602, 178, 449, 0),
    "MR.Q": (853, 287, 56, 617, 965, 230, 806, 648, 891, 17),
    "BRO": (872, 797, 107, 819, 977, 516, 889, 531, 963, 172),
}
MEMORY = {
    "popgym-RepeatFirstEasy-v0": "published: 1.0",
    "popgym-RepeatPreviousEasy-v0": "published: 1.0",
    "popgym-PositionOnlyCartPoleEasy-v0": "published: 1.0",
    "popgym-NoisyPositionOnlyCartPoleEasy-v0": "",
    "popgym-CountRecallEasy-v0": "published: 0.18",
    "popgym-RepeatPreviousMedium-v0": "published: −0.32",
    **dict.fromkeys(("Taxi-v4", "LunarLander-v3", "MiniGrid-DoorKey-5x5-v0"), "needs no memory"),
}
TIMINGS = (
    "speed",
    "breakdown",
    "scaling",
    "growth",
    "corners",
    "bandit_speed",
    "long_log",
    "startup",
)


def targets(scores: pd.DataFrame) -> Rows:
    peer = pd.read_csv(FOLDER / "ordinary_sb3.csv").groupby("task").value.median()
    yield "Task", "Steps", "Each seed", "SB3's DQN", "To compare with"
    for name, task in TARGETS.items():
        if task.config != "dm_control":
            steps = task.settings.get("env.max_steps")
            theirs = number(peer[task.env]) if task.env in peer and steps < 1_000_000 else ""
            ours = by_seed(scores[scores.task == name])
            yield name, f"{steps:,}" if steps else "", ours, theirs, OTHERS.get(name, "")


def dm_control(scores: pd.DataFrame) -> Rows:
    yield "Task", "Each seed", *PUBLISHED_DM_CONTROL
    for name, *published in zip(DM_CONTROL, *PUBLISHED_DM_CONTROL.values(), strict=True):
        yield name, by_seed(scores[scores.task == f"dm_control {name}"]), *published
    seeds = scores.groupby("seed").value
    whole = seeds.mean()[seeds.size() == len(DM_CONTROL)].reset_index()
    yield "**Mean**", by_seed(whole), *map(number, map(np.mean, PUBLISHED_DM_CONTROL.values()))


def ingredients(scores: pd.DataFrame) -> Rows:
    values = scores.pivot_table("value", ["task", "seed"], "without", sort=False)
    means = values.nothing.groupby("task", sort=False).mean()
    yield "Ingredient", "What it adds"
    yield "*The scores with all*", "; ".join(f"{task} {number(x)}" for task, x in means.items())
    for name in sorted(values.columns.drop("nothing"), key=str.lower):
        parts = []
        for task, gains in (values.nothing - values[name]).dropna().groupby("task", sort=False):
            mark = "**" * bool(abs(gains.mean()) > margin(gains))
            parts.append(f"{mark}{task} {interval(gains)}{mark}")
        yield name, "; ".join(parts)


def averaging(scores: pd.DataFrame) -> Rows:
    yield from crossed(["game"], "weights", by_seed)(scores)
    runs = scores.pivot_table("value", ["game", "seed"], "weights")
    yield "**Gain**, in percent", interval(100 * (runs.averaged / runs.latest - 1)), ""


def race(scores: pd.DataFrame) -> Rows:
    runs = scores.pivot_table("value", ["task", "runner", "seed"], "measure", sort=False)
    yield "Task", "Agent", "Seconds", "Steps", "Ours ÷ its seconds"
    for (task, runner), own in runs.groupby(["task", "runner"], sort=False):
        ratios = runs.seconds[task, "enndqn"].to_numpy() / own.seconds
        over, under = (np.where(own.reached, "", sign) for sign in ("> ", "< "))
        cells = over + own.seconds.map(number), own.steps.map(number), under + ratios.map(number)
        yield task, runner, *map(", ".join, cells[:2]), ", ".join(cells[2]) * (runner != "enndqn")


def offline(scores: pd.DataFrame) -> Rows:
    returns, times = (scores[scores.measure == name] for name in ("return", "seconds"))
    heading, *rows = crossed(["task", "logs"], "method", by_seed)(returns)
    spans = times.groupby("method").value.agg(lambda x: f"{x.min():.0f} to {x.max():.0f}")
    yield from (heading, *rows, ("Seconds", "", *spans.replace("0 to 0", "")[list(heading[2:])]))


def own_task(scores: pd.DataFrame) -> Rows:
    yield "Measure", "Each seed"
    yield from ((name, by_seed(own)) for name, own in scores.groupby("measure", sort=False))


def coverage(scores: pd.DataFrame) -> Rows:
    logs = scores.pivot(index="seed", columns="measure", values="value")
    yield "Rows", "Intervals that cover the true value", "Their width", "The estimate's error"
    for kind in ("learned", "new"):
        covered, width, error = (logs[f"{x} on {kind} rows"] for x in ("covered", "width", "error"))
        yield kind, f"{covered.sum():.0f} of {len(logs)}", number(width.mean()), interval(error)


def memory(scores: pd.DataFrame) -> Rows:
    yield "Task", "Steps", "Each seed", "To compare with"
    for task, other in MEMORY.items():
        own = scores[scores.task == task]
        yield task, number(own.steps.max()), by_seed(own), other


def timings(scores: pd.DataFrame) -> Rows:
    yield "Measure", *scores.part.unique()
    for measure, own in scores.groupby("measure", sort=False):
        yield measure, *(over_rounds(part) for _, part in own.groupby("part", sort=False))


# Each table's file, and its rows.
TABLES: dict[str, tuple[str, Callable[[pd.DataFrame], Rows]]] = {
    "targets": ("targets", targets),
    "dm_control": ("targets", dm_control),
    "ingredients": ("ingredients", ingredients),
    "averaging": ("averaging", averaging),
    "race": ("race", race),
    "bsuite": ("bsuite", paper.bsuite),
    "mnist": ("mnist", paper.bsuite),
    "neural_bandit": ("neural_bandit", paper.neural_bandit),
    "temperature": ("temperature", paper.temperature),
    "l2": ("l2", paper.l2),
    "testbed": ("figure2_testbed", paper.testbed),
    "six_on_the_bandit": ("figure4_bandit_means", paper.six_on_the_bandit),
    "six_on_bsuite": ("figure5_bsuite", paper.six_on_bsuite),
    "memory": ("memory", memory),
    **dict.fromkeys(TIMINGS, ("timings", timings)),
    "own_task": ("own_task", own_task),
    "copies": ("copies", crossed(["task"], "copies", over_seeds)),
    "offline": ("offline", offline),
    "bandit": ("bandit", crossed(["table"], "method", over_seeds)),
    "bandit_coverage": ("bandit_coverage", coverage),
    "bandit_noisy": ("bandit_noisy", crossed(["task"], "method", over_seeds)),
}


def _listed(*names: str) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def table(name: str, folder: Path) -> str:
    file, rows = TABLES[name]
    scores = pd.read_csv(folder / f"{file}.csv", dtype={"commit": str})
    if file == "timings":
        scores = scores[scores.table == name]
    elif file == "targets":
        scores = scores[scores.task.str.startswith("dm_control") == (name == "dm_control")]
    heading, *lines = (f"| {' | '.join(map(str, row))} |" for row in rows(scores))
    ours = scores[scores.method == "enndqn"] if "method" in scores else scores
    ours = ours[ours.agent.str.startswith("recommended")] if "agent" in ours else ours
    rule = "|---" * (heading.count("|") - 1) + "|"
    commits = ours.commit.dropna().str.split(" and ").explode().unique() if "commit" in ours else []
    source = ["", f"Measured at commit {_listed(*commits)}."] if len(commits) else []
    return "\n".join([heading, rule, *lines, *source, ""])


def filled(text: str, folder: Path = FOLDER) -> str:
    return PLACE.sub(lambda found: found[1] + table(found[2], folder) + found[3], text)


if __name__ == "__main__":
    for page in FOLDER.parent.glob("*.md"):
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
