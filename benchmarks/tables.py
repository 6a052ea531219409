"""Real tables as bandits that pay 1 for the right class. None of their data is in this repository.

Digits ships in scikit-learn. The others are UCI's, as R's mlbench package ships them: install
Debian's r-cran-mlbench, or point MLBENCH at that package's data folder.
"""

import os
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import rdata
from sklearn.datasets import load_digits

MLBENCH = Path(os.environ.get("MLBENCH", "/usr/lib/R/site-library/mlbench/data"))
CLASSES = {
    "digits": "target",
    "Shuttle": "Class",
    "LetterRecognition": "lettr",
    "Satellite": "classes",
    "DNA": "Class",
    "Soybean": "Class",
}
NOISY = ", noisy"  # after a table's name: the right class pays half the time, and another a tenth
ROUNDS = 10_000  # at most: no row comes twice


class Problem(NamedTuple):
    contexts: pd.DataFrame
    right: np.ndarray  # each row's arm
    arms: int
    rewards: np.ndarray  # [rounds, arms]


@cache
def _table(name: str) -> pd.DataFrame:
    if name == "digits":
        return load_digits(as_frame=True).frame
    with warnings.catch_warnings(action="ignore"):  # that the file names no encoding
        return rdata.read_rda(MLBENCH / f"{name}.rda")[name]


def problem(name: str, seed: int) -> Problem:
    table, rng = _table(plain := name.removesuffix(NOISY)), np.random.default_rng(seed)
    right, classes = pd.factorize(table[CLASSES[plain]], sort=True)
    order = rng.permutation(len(table))[:ROUNDS]
    rewards = np.eye(len(classes))[right[order]]
    if name != plain:
        rewards = 1.0 * (rng.random(rewards.shape) < 0.1 + 0.4 * rewards)
    contexts = table.drop(columns=CLASSES[plain]).iloc[order]
    return Problem(contexts, right[order], len(classes), rewards)
