"""A CSV file of numbers that grows by a row at a time, and by a column when a row brings one."""

from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from enndqn.storage import files


class Table:
    def __init__(self, path: Path, columns: list[str] | None = None) -> None:
        """With `columns`, the file exists from now on. Otherwise it does from its first row."""
        self.path = path
        self._file: TextIO | None = None
        self._columns: list[str] = []
        if path.exists():
            with path.open(encoding="utf-8") as file:
                self._columns = file.readline().strip().split(",")
        self.add_columns(columns or [])

    def has(self, column: str) -> bool:
        return column in self._columns

    def add_columns(self, names: list[str], earlier: str = "") -> None:
        """`earlier` is their value in the rows so far."""
        if new := [name for name in names if name not in self._columns]:
            self.close()
            rows = self.path.read_text("utf-8").splitlines()[1:] if self._columns else []
            self._columns += new
            lines = [",".join(self._columns), *(row + f",{earlier}" * len(new) for row in rows)]
            files.write(self.path, "".join(f"{line}\n" for line in lines))

    def append(self, row: Mapping[str, float | None]) -> None:
        self.add_columns(list(row))
        cells = (
            "" if (value := row.get(name)) is None else f"{value:.12g}" for name in self._columns
        )
        try:
            self._file = self._file or self.path.open("a", 1, "utf-8", newline="")
            self._file.write(",".join(cells) + "\n")
        except OSError as error:
            raise files.naming(error, self.path) from error

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()
