"""Writes the docs' tables from the scores in docs/results.

A page marks a table's place with `<!-- name -->` and `<!-- end -->`. Each table says which commits
its scores are of.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.recommended import DM_CONTROL, TARGETS
from benchmarks.scores import FOLDER
from enndqn.experiments.report.data import PUBLISHED, PUBLISHED_BSUITE, in_order

PLACE = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.S)
OTHERS = {
    "DeepSea 50": "our `bsuite/epinet`: 2,893",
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
PUBLISHED_MLP_CURVE = 192, 770, 2205  # total regret at steps 2,000, 10,000 and 50,000

Rows = Iterable[Iterable[Any]]  # the first is the heading


def number(value: float) -> str:
    text = f"{value:,.0f}" if abs(value) >= 30 else f"{value:.{3 if abs(value) >= 10 else 2}g}"
    return text.replace("-", "−").replace("inf", "never")


def by_seed(scores: pd.DataFrame) -> str:
    return ", ".join(map(number, scores.sort_values("seed").value)) or "not run"


def margin(values: pd.Series) -> float:
    """Half the width of the mean's 95% interval."""
    return values.sem() * stats.t.ppf(0.975, len(values) - 1)


def interval(values: pd.Series) -> str:
    return number(values.mean()) + (f" ± {number(margin(values))}" if len(values) > 1 else "")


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
    seeds = scores[scores.task.str.startswith("dm_control")].groupby("seed").value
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


def crossed(rows: list[str], column: str, cell: Callable[[pd.DataFrame], str]) -> Callable:
    def table(scores: pd.DataFrame) -> Rows:
        columns = sorted(scores[column].unique(), key=lambda name: name != "enndqn")
        yield *map(str.capitalize, rows), *columns
        for key, own in scores.groupby(rows, sort=False):
            parts = (own[own[column] == name] for name in columns)
            yield *key, *(cell(part) if len(part) else "" for part in parts)

    return table


def offline(scores: pd.DataFrame) -> Rows:
    returns, times = (scores[scores.measure == name] for name in ("return", "seconds"))
    heading, *rows = crossed(["task", "logs"], "method", by_seed)(returns)
    spans = times.groupby("method").value.agg(lambda x: f"{x.min():.0f} to {x.max():.0f}")
    yield from (heading, *rows, ("Seconds", "", *spans.replace("0 to 0", "")[list(heading[2:])]))


def over_seeds(scores: pd.DataFrame) -> str:
    return interval(scores.value)


def own_task(scores: pd.DataFrame) -> Rows:
    yield "Measure", "Each seed"
    yield from ((name, by_seed(own)) for name, own in scores.groupby("measure", sort=False))


def bsuite(scores: pd.DataFrame) -> Rows:
    ours, epinet = (
        scores[scores.agent.str.startswith(name)].set_index("experiment")
        for name in ("recommended", "epinet")
    )
    published = PUBLISHED_BSUITE[PUBLISHED_BSUITE.index.isin(ours.index)]
    columns = {
        "`recommended`": ours.value,
        "Our `bsuite/epinet`": epinet.value,
        "Published epinet": published.epinet,
        "Published bootstrapped DQN": published.boot_dqn,
    }
    values, mixed = pd.DataFrame(columns, published.index), ours.commit.nunique() > 1
    yield "Experiment", "Settings", *["Commit"] * mixed, *columns
    for name, row in values.iterrows():
        yield name, ours.settings[name], *[ours.commit[name]] * mixed, *map("{:.2f}".format, row)
    yield "**Mean**", ours.settings.sum(), *[""] * mixed, *map("{:.2f}".format, values.mean())


def neural_bandit(scores: pd.DataFrame) -> Rows:
    yield "Network", "Mean", "Median", "Greatest", "Published mean"
    for name in in_order(scores.network):
        own = scores.value[(scores.network == name) & (scores.step == scores.step.max())]
        figures = own.median(), own.max(), PUBLISHED.bandit_regret[name]
        yield f"`{name}`", interval(own), *map(number, figures)


def temperature(scores: pd.DataFrame) -> Rows:
    heading, *rows = crossed(["temperature"], "step", over_seeds)(scores)
    yield heading[0], *(f"Step {step:,}" for step in heading[1:])
    yield from (*rows, ("published", *map(number, PUBLISHED_MLP_CURVE)))


# Each table's file, and its rows.
TABLES: dict[str, tuple[str, Callable[[pd.DataFrame], Rows]]] = {
    "targets": ("targets", targets),
    "dm_control": ("targets", dm_control),
    "ingredients": ("ingredients", ingredients),
    "averaging": ("averaging", averaging),
    "race": ("race", race),
    "bsuite": ("bsuite", bsuite),
    "mnist": ("mnist", bsuite),
    "neural_bandit": ("neural_bandit", neural_bandit),
    "temperature": ("temperature", temperature),
    "own_task": ("own_task", own_task),
    "copies": ("copies", crossed(["task"], "copies", over_seeds)),
    "offline": ("offline", offline),
    "bandit": ("bandit", crossed(["table"], "method", over_seeds)),
    "bandit_noisy": ("bandit_noisy", crossed(["task"], "method", over_seeds)),
}


def _listed(*names: str) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def table(name: str, folder: Path) -> str:
    file, rows = TABLES[name]
    scores = pd.read_csv(folder / f"{file}.csv", dtype={"commit": str})
    heading, *lines = (f"| {' | '.join(map(str, row))} |" for row in rows(scores))
    ours = scores[scores.method == "enndqn"] if "method" in scores else scores
    rule, commits = "|---" * (heading.count("|") - 1) + "|", ours.commit.dropna().unique()
    source = ["", f"Measured at commit {_listed(*commits)}."] if len(commits) else []
    return "\n".join([heading, rule, *lines, *source, ""])


def filled(text: str, folder: Path = FOLDER) -> str:
    return PLACE.sub(lambda found: found[1] + table(found[2], folder) + found[3], text)


if __name__ == "__main__":
    for page in FOLDER.parent.glob("*.md"):
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
