"""Regret where rewards are rare, beside four other methods. It goes on after a stop."""

import argparse
import re
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from vowpalwabbit import Workspace

import enndqn
from benchmarks.linear import features
from benchmarks.noisy import BATCHES, TASKS, Task, task
from benchmarks.scores import Scores

SEEDS = range(5)


class Ours:
    def __init__(self, task: Task, seed: int) -> None:
        self.rows, self.bandit = task.contexts, enndqn.Bandit(task.chances.shape[1], seed=seed)

    def choose(self, rows: np.ndarray) -> np.ndarray:
        return self.bandit.choose(self.rows.iloc[rows])

    def learn(self, rows: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        self.bandit.learn(self.rows.iloc[rows], arms, rewards)


class Beta:
    def __init__(self, task: Task, seed: int) -> None:
        self.counts, self.rng = np.ones((2, task.chances.shape[1])), np.random.default_rng(seed)

    def choose(self, rows: np.ndarray) -> np.ndarray:
        losses, wins = self.counts
        return self.rng.beta(wins, losses, (len(rows), len(wins))).argmax(1)

    def learn(self, rows: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        np.add.at(self.counts, (rewards.astype(int), arms), 1)


def _numbers(task: Task) -> np.ndarray:
    empty = task.contexts.columns.empty
    return np.ones((len(task.rewards), 1)) if empty else features(task.contexts, "standardised")


class LinUCB:
    def __init__(self, task: Task, seed: int, width: float) -> None:
        self.x, self.width, self.rng = _numbers(task), width, np.random.default_rng(seed)
        self.squares = np.tile(np.eye(self.x.shape[1]), (task.chances.shape[1], 1, 1))
        self.sums = np.zeros(self.squares.shape[:2])

    def choose(self, rows: np.ndarray) -> np.ndarray:
        gains = self.x[rows] @ np.linalg.inv(self.squares)  # [arms, rows, size]
        mean, variance = (gains * self.sums[:, None]).sum(2), (gains * self.x[rows]).sum(2)
        return (mean + self.width * variance**0.5 + 1e-12 * self.rng.random(mean.shape)).argmax(0)

    def learn(self, rows: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        for arm in np.unique(arms):
            x = self.x[rows[arms == arm]]
            self.squares[arm] += x.T @ x
            self.sums[arm] += rewards[arms == arm] @ x


class Wabbit:
    def __init__(self, task: Task, seed: int, flags: str) -> None:
        self.rng, arms = np.random.default_rng(seed), task.chances.shape[1]
        self.peer = Workspace(f"--cb_explore {arms} {flags} --random_seed {seed} --quiet")
        rows = _numbers(task)[:, :-1].tolist()
        self.lines = ["| " + " ".join(f"f{i}:{x:.3f}" for i, x in enumerate(row)) for row in rows]

    def choose(self, rows: np.ndarray) -> np.ndarray:
        self.chances = np.array([self.peer.predict(self.lines[row]) for row in rows])
        luck = self.rng.random((len(rows), 1)) * self.chances.sum(1, keepdims=True)
        return (self.chances.cumsum(1) < luck).sum(1)

    def learn(self, rows: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        for row, arm, reward, chances in zip(rows, arms, rewards, self.chances, strict=True):
            self.peer.learn(f"{arm + 1}:{-reward}:{chances[arm]} {self.lines[row]}")


class Trees:
    """ε-greedy on one model of the context and the arm, refitted whenever the log grows by half."""

    def __init__(self, task: Task, seed: int, epsilon: float) -> None:
        self.x, self.arms, self.epsilon = _numbers(task), task.chances.shape[1], epsilon
        self.rng, self.log, self.due = np.random.default_rng(seed), [], 10
        self.best = self.rng.integers(self.arms, size=len(self.x))

    def choose(self, rows: np.ndarray) -> np.ndarray:
        others = self.rng.integers(self.arms, size=len(rows))
        return np.where(self.rng.random(len(rows)) < self.epsilon, others, self.best[rows])

    def learn(self, rows: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> None:
        self.log.append(np.c_[self.x[rows], np.eye(self.arms)[arms], rewards])
        if len(self.log) < self.due or (log := np.vstack(self.log))[:, -1].sum() < 2:
            return
        self.due = len(self.log) * 3 // 2
        model = HistGradientBoostingClassifier(
            max_iter=50, max_depth=4, l2_regularization=10, max_bins=32, early_stopping=False
        ).fit(log[:, :-1], log[:, -1])
        coming = slice(rows[-1] + 1, (self.due + 1) * len(rows))
        x = self.x[coming]
        if len(x):
            pairs = (np.c_[x, np.tile(arm, (len(x), 1))] for arm in np.eye(self.arms))
            values = np.array([model.decision_function(each) for each in pairs])
            self.best[coming] = (values + 1e-9 * self.rng.random(values.shape)).argmax(0)


METHODS = {
    "enndqn": [Ours],
    "Beta Thompson": [Beta],
    "LinUCB": [partial(LinUCB, width=width) for width in (0.03, 0.06, 0.12, 0.25, 0.5, 1)],
    "Vowpal Wabbit": [partial(Wabbit, flags=x) for x in ("--epsilon 0.05", "--cover 3 -l 0.02")],
    "boosted trees": [partial(Trees, epsilon=epsilon) for epsilon in (0.05, 0.2)],
}


def regret(make: type, name: str, seed: int) -> float:
    method, total = make(problem := task(name, seed), seed), 0.0
    for rows in np.arange(len(problem.rewards)).reshape(BATCHES, -1):
        arms = method.choose(rows)
        method.learn(rows, arms, problem.rewards[rows, arms])
        total += (problem.chances[rows].max(1) - problem.chances[rows, arms]).sum()
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for `method: task`")
    only, scores = parser.parse_args().only, Scores("bandit_noisy", ["task", "method", "seed"])
    for method, name in product(METHODS, TASKS):
        if (name, method, SEEDS[-1]) not in scores and re.search(only, f"{method}: {name}"):
            runs = ([regret(make, name, seed) for seed in SEEDS] for make in METHODS[method])
            for seed, value in enumerate(min(runs, key=sum)):  # its best setting, in hindsight
                scores.add((name, method, seed), value)
    table = pd.read_csv(scores.path).pivot_table("value", ["task", "seed"], "method", sort=False)
    means = table.groupby("task", sort=False).mean()
    if "enndqn" in means:
        best = means.drop(columns="enndqn").idxmin(axis=1)
        ratios = {name: table.enndqn[name] / means.loc[name, best[name]] for name in means.index}
        means["ratio"], means["its standard error"] = (
            pd.DataFrame(ratios).agg(["mean", "sem"]).to_numpy()
        )
        print(f"Geometric mean: {np.exp(np.log(means.ratio).mean()):.2f}")
    print(means.round(2).to_string())


if __name__ == "__main__":
    main()
