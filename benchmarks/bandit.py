"""Mistakes on real tables, beside other methods. The same command goes on after a stop."""

import argparse
import re
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from mabwiser.mab import MAB, LearningPolicy
from matplotlib.figure import Figure

import enndqn
from benchmarks import linear
from benchmarks.scores import FOLDER, Scores
from benchmarks.tables import CLASSES, NOISY, Problem, problem

SEEDS, POINTS = range(5), 10  # the points of a curve


def ours(problem: Problem, seed: int) -> dict[str, np.ndarray]:
    """Whether each round was a mistake, for each setting."""
    bandit, wrong = enndqn.Bandit(problem.arms, seed=seed), []
    for row, right, pay in zip(
        problem.contexts.to_numpy(), problem.right, problem.rewards, strict=True
    ):
        arm = bandit.choose(row)
        bandit.learn(row, arm, pay[arm])
        wrong.append(arm != right)
    return {"default": np.array(wrong)}


def ridge(problem: Problem, seed: int, sample: bool) -> dict[str, np.ndarray]:
    names = (f"{scaling} {width}" for scaling, width in linear.SETTINGS)
    return dict(zip(names, linear.mistakes(problem, sample, seed).T, strict=True))


def mabwiser(problem: Problem, seed: int) -> dict[str, np.ndarray]:
    """Its LinUCB as it comes, on standardised columns. It must be fitted before it chooses."""
    peer, wrong = MAB(list(range(problem.arms)), LearningPolicy.LinUCB(), seed=seed), []
    rows = linear.features(problem.contexts, "standardised")[:, None]
    for row, right, pay in zip(rows, problem.right, problem.rewards, strict=True):
        arm = peer.predict(row) if wrong else 0
        peer.partial_fit([arm], [pay[arm]], row)
        wrong.append(arm != right)
    return {"default": np.array(wrong)}


METHODS = {
    "enndqn": ours,
    "LinUCB": partial(ridge, sample=False),
    "linear Thompson": partial(ridge, sample=True),
    "MABWiser": mabwiser,
}


def best_in_hindsight(table: str, method: str) -> np.ndarray:
    """[seeds, rounds]: mistakes so far, at the setting with the fewest over all seeds."""
    runs = [METHODS[method](problem(table, seed), seed) for seed in SEEDS]
    by_setting = (np.cumsum([run[setting] for run in runs], 1) for setting in runs[0])
    return min(by_setting, key=lambda mistakes: mistakes[:, -1].sum())


def draw(curves: pd.DataFrame) -> None:
    figure = Figure((10, 5.5), layout="constrained")
    for axes, table in zip(figure.subplots(2, 3).flat, CLASSES, strict=True):
        for colour, method in enumerate(METHODS):
            curve = curves[(curves.table == table) & (curves.method == method)]
            axes.plot([0, *curve.rounds], [0, *curve.value], f"C{colour}", label=method)
        axes.set(title=table, xlabel="rounds", ylabel="mistakes")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(FOLDER / "bandit.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for `method: table`")
    only = parser.parse_args().only
    scores = Scores("bandit", ["table", "method", "seed"])
    curves = Scores("bandit_curves", ["table", "method", "rounds"])
    noisy = product(list(METHODS)[:2], (name + NOISY for name in CLASSES))
    for method, table in [*product(METHODS, CLASSES), *noisy]:
        if (table, method, SEEDS[-1]) not in scores and re.search(only, f"{method}: {table}"):
            mistakes = best_in_hindsight(table, method)
            for rounds in np.arange(1, POINTS + 1) * mistakes.shape[1] // POINTS:
                curves.add((table, method, rounds), mistakes[:, rounds - 1].mean())
            for seed in SEEDS:
                scores.add((table, method, seed), mistakes[seed, -1])
    means = pd.read_csv(scores.path).pivot_table("value", "table", "method", sort=False)
    means["ratio"] = means.enndqn / means.filter(regex="(?i)lin|MAB").min(axis=1)
    overall = np.exp(np.log(means.ratio).groupby(means.index.str.endswith(NOISY)).mean())
    print(
        means.round(2).to_string(),
        f"\nGeometric means, plain and noisy: {overall.round(2).tolist()}",
    )
    draw(pd.read_csv(curves.path))


if __name__ == "__main__":
    main()
