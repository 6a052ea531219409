"""The `sweep` command."""

import shlex
import signal
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from jsonargparse import ArgumentParser
from tqdm import tqdm

from enndqn.errors import UserError, require_between
from enndqn.experiments.sweep.cluster import run_on_ray
from enndqn.experiments.sweep.local import run_locally
from enndqn.experiments.sweep.plan import Sweep
from enndqn.runtime.limits import cores
from enndqn.runtime.signals import to_handle
from enndqn.settings import flags
from enndqn.storage.runs import RunFolder


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="enndqn sweep", exit_on_error=False, allow_abbrev=False)
    parser.add_class_arguments(Sweep, as_group=False)
    parser.add_argument("--workers", type=int | None)
    parser.add_argument("--ray_address", type=str | None)
    parser.add_argument("--out", type=str | None)
    return parser


def main(arguments: list[str]) -> None:
    options = flags.parse(make_parser(), flags.expand(arguments, "sweep")).as_dict()
    workers, address, named = (options.pop(key) for key in ("workers", "ray_address", "out"))
    require_between("workers", 1 if workers is None else workers, 1)
    out = Path(named).expanduser() if named else RunFolder.new("sweep").path
    jobs = Sweep(**options).jobs(out)
    to_do = [job for job in jobs if not job.is_done()]
    out.mkdir(parents=True, exist_ok=True)
    print(f"{len(jobs):,} runs in {out}: {len(jobs) - len(to_do):,} finished before.", flush=True)

    results = (
        run_on_ray(to_do, address, workers) if address else run_locally(to_do, workers or cores())
    )
    failures: dict[str, list[Path]] = defaultdict(list)
    # SIGINT too: a script's background job inherits it ignored, but its runs would still stop.
    before = {number: signal.signal(number, signal.default_int_handler) for number in to_handle()}
    try:
        with closing(results):
            for job, failure in tqdm(results, total=len(to_do), unit="run", smoothing=0):
                if failure is not None:
                    failures[failure].append(job.folder)
    except KeyboardInterrupt:
        print(
            f"Stopped. The same command with --out {shlex.quote(str(out))} goes on.",
            file=sys.stderr,
        )
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

    failed = sum(map(len, failures.values()))
    print(f"{len(jobs) - failed:,} of {len(jobs):,} runs are finished.")
    print(f"For their figures: python -m enndqn report {shlex.quote(str(out))}")
    if failures:
        lines = ["\n".join([*map(str, folders), f"  {text}"]) for text, folders in failures.items()]
        raise UserError(
            "\n".join([f"{failed:,} failed, and the same command tries them again.", *lines])
        )
