"""Seconds from typing a command to its help, or to the end of a run of one update."""

import statistics
import subprocess
import sys
import tempfile
import time

REPEATS = 3


def seconds(*arguments: str) -> str:
    times = []
    for _ in range(REPEATS + 1):
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, *arguments], cwd=scratch, check=True, capture_output=True
            )
            times.append(time.perf_counter() - start)
    later = times[1:]  # the first may compile
    return f"{statistics.median(later):.2f} ({min(later):.2f} to {max(later):.2f})"


if __name__ == "__main__":
    print("| command | seconds |\n|---|---|")
    print(f"| `--help` | {seconds('-m', 'enndqn', '--help')} |")
    print(f"| `fit --help` | {seconds('-m', 'enndqn', 'fit', '--help')} |")
    print(f"| `import lightning`, for scale | {seconds('-c', 'import lightning')} |", flush=True)
    for net in ("epinet", "hypermodel"):
        flags = [f"--config=bsuite/{net}", "--env.id=catch/0", "--trainer.max_steps=1"]
        print(
            f"| `fit` of one update, {net} | {seconds('-m', 'enndqn', 'fit', *flags)} |", flush=True
        )
