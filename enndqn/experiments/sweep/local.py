"""Warm worker processes on this machine."""

import multiprocessing
import os
import signal
from collections.abc import Generator
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from enndqn.experiments.sweep.job import ONE_THREAD, run_job
from enndqn.experiments.sweep.plan import Job
from enndqn.runtime.signals import to_handle


def run_locally(jobs: list[Job], workers: int) -> Generator[tuple[Job, str | None], None, None]:
    """Yields each job as it ends, with its failure if any.

    A process pool would lose every job when one worker dies. Here a new worker takes its place.
    """
    os.environ.update(ONE_THREAD)
    context, waiting = multiprocessing.get_context("spawn"), jobs[::-1]
    processes: dict[Any, Any] = {}  # by the pipe to each
    running: dict[Any, Job] = {}
    slots: dict[Any, int] = {}
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                pipe = next((each for each in processes if each not in running), None)
                if pipe is None:
                    pipe, far_end = context.Pipe()
                    slots[pipe] = min(set(range(workers)) - {slots[each] for each in processes})
                    slot = slots[pipe] if all(job.takes_any_gpu for job in jobs) else None
                    processes[pipe] = context.Process(target=_serve, args=(far_end, slot))
                    processes[pipe].start()
                    far_end.close()
                running[pipe] = waiting.pop()
                with suppress(OSError):  # a dead worker shows up below
                    pipe.send(running[pipe])
            ended: list[Any] = wait(list(running))
            for ready in ended:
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


def take_gpu(slot: int) -> None:
    """Hide all but one GPU from this process, before it first uses any, so that workers spread."""
    import torch

    if count := torch.cuda.device_count():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[slot % count]


def _serve(pipe: Any, slot: int | None) -> None:
    for number in set(to_handle()) - {signal.SIGTERM}:  # The sweep passes these on as SIGTERM.
        signal.signal(number, lambda *_: None)
    if slot is not None:
        take_gpu(slot)
    with suppress(EOFError, OSError):  # the sweep has ended
        while True:
            pipe.send(run_job(pipe.recv()))
