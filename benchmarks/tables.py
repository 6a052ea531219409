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
ROUNDS = 10_000  # at most: no row comes twice


class Problem(NamedTuple):
    contexts: pd.DataFrame
    right: np.ndarray  # each row's arm
    arms: int


@cache
def _table(name: str) -> pd.DataFrame:
    if name == "digits":
        return load_digits(as_frame=True).frame
    with warnings.catch_warnings(action="ignore"):  # that the file names no encoding
        return rdata.read_rda(MLBENCH / f"{name}.rda")[name]


def problem(name: str, seed: int) -> Problem:
    table = _table(name)
    right, classes = pd.factorize(table[CLASSES[name]], sort=True)
    order = np.random.default_rng(seed).permutation(len(table))[:ROUNDS]
    return Problem(table.drop(columns=CLASSES[name]).iloc[order], right[order], len(classes))
