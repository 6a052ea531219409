"""A table in docs/results that gains a row as each run ends, so that no run is made twice."""

from pathlib import Path
from typing import Any

import pandas as pd

FOLDER = Path(__file__).parent.parent / "docs/results"


class Scores:
    """The last of the `keys` is the seed."""

    def __init__(self, name: str, keys: list[str]) -> None:
        self.path, self.keys = FOLDER / f"{name}.csv", keys
        if not self.path.exists():
            pd.DataFrame(columns=[*keys, "value"]).to_csv(self.path, index=False)

    def __contains__(self, key: tuple[Any, ...]) -> bool:
        return key in pd.read_csv(self.path).set_index(self.keys).index

    def add(self, key: tuple[Any, ...], value: float) -> None:
        row = pd.DataFrame([[*key, float(value)]])
        row.to_csv(self.path, mode="a", header=False, index=False, float_format="%.6g")

    def show(self) -> None:
        groups = pd.read_csv(self.path).groupby(self.keys[:-1], sort=False).value
        print(groups.agg(["median", "mean", "min", "max", "size"]).round(2).to_string())
