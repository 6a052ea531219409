"""The tables in docs/results, in which each figure has the commit that gave it."""

from pathlib import Path
from subprocess import PIPE, run
from typing import Any

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "docs/results"
SOURCE = ("enndqn", "envs", "callbacks", "configs", ":!configs/sweeps")


def commit(root: Path = ROOT) -> str:
    """The last one to change the package, with a + if that has changed since."""
    last, changes = (  # Outside a repository, git says why and both are empty.
        run(["git", *command, "--", *SOURCE], cwd=root, stdout=PIPE, text=True).stdout
        for command in (["log", "-1", "--format=%H"], ["status", "--porcelain"])
    )
    return last[:7] + "+" * bool(changes)


class Scores:
    """Gains a row as each run ends, so that none is made twice. The last key is the seed."""

    def __init__(self, name: str, keys: list[str]) -> None:
        self.path, self.keys, self._commit = FOLDER / f"{name}.csv", keys, commit()
        if not self.path.exists():
            pd.DataFrame(columns=[*keys, "value", "commit"]).to_csv(self.path, index=False)

    def __contains__(self, key: tuple[Any, ...]) -> bool:
        return key in pd.read_csv(self.path).set_index(self.keys).index

    def add(self, key: tuple[Any, ...], value: float) -> None:
        row = pd.DataFrame([[*key, float(value), self._commit]])
        row.to_csv(self.path, mode="a", header=False, index=False, float_format="%.6g")

    def show(self) -> None:
        groups = pd.read_csv(self.path).groupby(self.keys[:-1], sort=False).value
        print(groups.agg(["median", "mean", "min", "max", "size"]).round(2).to_string())


def record(table: str, measure: str, rounds: Any, part: str = "Result") -> None:
    """Print a timing or a size, and put it in timings.csv in place of the last one."""
    key = {"table": table, "measure": measure, "part": part}
    rows = pd.DataFrame(key | {"value": np.ravel(rounds), "commit": commit()})
    print(f"{measure}: {part}: {rows.value.median():,.3f}", flush=True)
    if (path := FOLDER / "timings.csv").exists():
        saved = pd.read_csv(path, dtype={"commit": str})
        same = (saved[list(key)] == pd.Series(key)).all(axis=1)
        place = same.idxmax() if same.any() else len(saved)
        rows = pd.concat([saved[:place], rows, saved[place:][~same[place:]]])
    rows.to_csv(path, index=False, float_format="%.4g")
