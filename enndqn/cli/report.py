"""The `report` command."""

from pathlib import Path

from enndqn.errors import UserError
from enndqn.experiments.report.contents import report


def main(arguments: list[str]) -> None:
    if len(arguments) != 1:
        raise UserError("Name one folder of runs: python -m enndqn report DIR.")
    print(f"The report is at {report(Path(arguments[0]).expanduser())}.")
