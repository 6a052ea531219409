"""Made-up decisions whose rewards are rare: each pays 1 with a known chance, so regret is exact."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

BATCHES = 200  # Rewards come late, a batch at a time.


class Task(NamedTuple):
    contexts: pd.DataFrame
    chances: np.ndarray  # [rounds, arms]
    rewards: np.ndarray


def _visitors(rng: np.random.Generator, rounds: int) -> pd.DataFrame:
    numbers = {f"x{i}": rng.normal(size=rounds) for i in range(8)}
    device = rng.choice(["phone", "tablet", "desktop"], rounds, p=[0.5, 0.2, 0.3])
    region, basket = rng.choice(list("abcdef"), rounds), rng.lognormal(3, 1, rounds)
    return pd.DataFrame(numbers | {"basket": basket, "device": device, "region": region})


def _linear(rng: np.random.Generator, rows: pd.DataFrame) -> np.ndarray:
    x = rows[["x0", "x1", "x2", "x3"]].to_numpy()
    return x @ (rng.normal(0, 0.2, (4, 1)) + rng.normal(0, 0.25, (4, 5))) + rng.normal(0, 0.15, 5)


def _no_context(rng: np.random.Generator, rows: pd.DataFrame) -> np.ndarray:
    rows.drop(columns=rows.columns, inplace=True)
    return np.tile(rng.normal(0, 0.35, 10), (len(rows), 1))


def _products(rng: np.random.Generator, rows: pd.DataFrame) -> np.ndarray:
    """No column says anything by itself."""
    first, second = np.sign(rows.x0 * rows.x1), np.sign(rows.x1 * rows.x2)
    return 0.6 * np.c_[first, -first, second, -second] + rng.normal(0, 0.1, 4)


def _segments(rng: np.random.Generator, rows: pd.DataFrame) -> np.ndarray:
    groups = np.c_[rows.device == "phone", rows.basket > 40, rows.region < "c", rows.x0 < -0.5]
    return 0.9 * groups - 0.3 + 0.3 * rows[["x1"]].to_numpy() + rng.normal(0, 0.1, 4)


def _peaks(rng: np.random.Generator, rows: pd.DataFrame) -> np.ndarray:
    """Each arm suits a neighbourhood in two columns."""
    distances = rows[["x0", "x1"]].to_numpy()[:, None] - rng.normal(size=(6, 2))
    return 1.5 * np.exp(-(distances**2).sum(2) / 1.5) - 0.5


def _drift(rng: np.random.Generator, rows: pd.DataFrame) -> np.ndarray:
    """Tastes change twice."""
    x = np.c_[np.ones(len(rows)), rows.x0, rows.device == "phone"]
    return np.vstack([part @ rng.normal(0, 0.4, (3, 4)) for part in np.array_split(x, 3)])


# The usual rate, the rounds, and each arm's log-odds beside that rate.
TUNED_ON: dict[str, tuple[float, int, Callable[..., np.ndarray]]] = {
    "linear": (0.02, 30_000, _linear),
    "no context": (0.01, 30_000, _no_context),
    "products": (0.1, 20_000, _products),
}
TASKS = TUNED_ON | {
    "segments": (0.005, 60_000, _segments),
    "peaks": (0.06, 20_000, _peaks),
    "drift": (0.05, 30_000, _drift),
}


def task(name: str, seed: int) -> Task:
    (rate, rounds, lifts), rng = TASKS[name], np.random.default_rng(seed)
    rows = _visitors(rng, rounds)
    chances = expit(logit(rate) + lifts(rng, rows))
    return Task(rows, chances, 1.0 * (rng.random(chances.shape) < chances))
