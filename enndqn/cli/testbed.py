"""The `testbed` command."""

import json

from enndqn.experiments.testbed.run import testbed


def main(arguments: list[str]) -> None:
    folder = testbed(arguments)
    print(f"Results are in {folder.summary}.\n{json.dumps(folder.read_summary())}")
