"""A table in docs/results that gains a row as each run ends, so that no run is made twice."""

from pathlib import Path
from subprocess import PIPE, run
from typing import Any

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
    """The last of the `keys` is the seed."""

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
