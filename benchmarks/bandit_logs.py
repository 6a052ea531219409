"""How often `evaluate`'s interval covers the true value, and what a long log costs to learn."""

import argparse
import resource
import time

import numpy as np
import pandas as pd
from scipy.special import expit

import enndqn
from benchmarks.scores import Scores, record

LOGS, ARMS = 100, 4


def chances(rows: np.ndarray) -> np.ndarray:
    """Of a sale, about 7%: [rows, arms]."""
    return expit(-2.7 + 0.5 * np.c_[rows[:, 0], -rows[:, 0], abs(rows[:, 1]) - 0.8, 0 * rows[:, 0]])


def logged(rng: np.random.Generator, count: int, columns: int) -> tuple[np.ndarray, ...]:
    """By a rule that gives one of two arms 70% of the time."""
    rows, each = rng.normal(size=(count, columns)), np.arange(count)
    rule = 0.1 + 0.6 * np.eye(ARMS)[2 + (rows[:, 2] > 0)]
    arms = (rule.cumsum(1) < rng.random((count, 1))).sum(1)
    return rows, arms, rng.random(count) < chances(rows)[each, arms], rule[each, arms]


def true_value(bandit: enndqn.Bandit, rng: np.random.Generator, columns: int) -> float:
    rows = rng.normal(size=(10_000, columns))
    return (bandit.probabilities(rows) * chances(rows)).sum(1).mean()


def coverage() -> None:
    scores = Scores("bandit_coverage", ["measure", "seed"])
    for seed in (seed for seed in range(LOGS) if ("true value", seed) not in scores):
        rng, bandit = np.random.default_rng(seed), enndqn.Bandit(ARMS, seed=seed)
        bandit.learn(*(learned := logged(rng, 3000, 5)))
        truth = true_value(bandit, rng, 5)
        for name, log in {"learned": learned, "new": logged(rng, 3000, 5)}.items():
            found = bandit.evaluate(*log)
            scores.add((f"covered on {name} rows", seed), found.low <= truth <= found.high)
            scores.add((f"error on {name} rows", seed), found.value - truth)
            scores.add((f"width on {name} rows", seed), found.high - found.low)
        scores.add(("true value", seed), truth)
    print(pd.read_csv(scores.path).groupby("measure").value.agg(["mean", "sem"]).round(4))


def long_log() -> None:
    rng, bandit = np.random.default_rng(0), enndqn.Bandit(ARMS)
    rows, *outcomes = logged(rng, 10**6, 20)
    start = time.perf_counter()
    bandit.learn(pd.DataFrame(rows, copy=False), *outcomes)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    value, best = true_value(bandit, rng, 20), chances(rows).max(1).mean()
    record("long_log", "seconds on one core", seconds)
    record("long_log", "the process's peak GB", peak / 1e6)
    record("long_log", "its sales ÷ the most that any policy makes", value / best)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "long_log"])
    {"coverage": coverage, "long_log": long_log}[parser.parse_args().part]()
