"""Seconds from typing a command to its help, or to the end of a run of one update."""

import subprocess
import sys
import tempfile
import time

from benchmarks.scores import record

REPEATS = 3


def seconds(*arguments: str) -> list[float]:
    times = []
    for _ in range(REPEATS + 1):
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments], cwd=scratch, check=True, capture_output=True
            )
            times.append(time.perf_counter() - start)
    return times[1:]  # The first may compile.


if __name__ == "__main__":
    fit = "-m", "enndqn", "fit", "--env.id=CartPole-v1", "--trainer.max_steps=1"
    for name, arguments in {
        "`--help`": ("-m", "enndqn", "--help"),
        "`fit` of one update": fit,
        "`import lightning`, for scale": ("-c", "import lightning"),
    }.items():
        record("startup", name, seconds(*arguments), "Seconds")
