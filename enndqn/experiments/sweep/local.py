"""Warm worker processes on this machine."""

import multiprocessing
import os
import signal
from collections.abc import Generator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from enndqn.experiments.sweep.job import ONE_THREAD, run_job
from enndqn.experiments.sweep.plan import Job


def run_locally(jobs: list[Job], workers: int) -> Generator[tuple[Job, str | None], None, None]:
    """Yields each job as it ends, with its failure if any.

    A process pool would lose every job when one worker dies. Here a new worker takes its place.
    """
    os.environ.update(ONE_THREAD)
    context, waiting = multiprocessing.get_context("spawn"), jobs[::-1]
    processes: dict[Any, Any] = {}  # by the pipe to each
    running: dict[Any, Job] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pipe = next((each for each in processes if each not in running), None)
                if pipe is None:
                    pipe, far_end = context.Pipe()
                    processes[pipe] = context.Process(target=_serve, args=(far_end,))
                    processes[pipe].start()
                    far_end.close()
                running[pipe] = waiting.pop()
                with suppress(OSError):  # a dead worker shows up below
                    pipe.send(running[pipe])
            for ready in wait(list(running)):
                assert isinstance(ready, Connection)
                try:
                    failure = ready.recv()
                except (EOFError, OSError):
                    dead = processes.pop(ready)
                    dead.join()
                    failure = f"Its worker died with exit code {dead.exitcode}."
                yield running.pop(ready), failure
    finally:
        for pipe, process in processes.items():
            if pipe in running:
                process.terminate()  # a fit saves on SIGTERM
            pipe.close()
        for process in processes.values():
            process.join()


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep passes Ctrl-C on as SIGTERM
    with suppress(EOFError, OSError):  # the sweep has ended
        while True:
            pipe.send(run_job(pipe.recv()))
