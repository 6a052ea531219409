"""Objects that each live in a process. None outlives its parent, and one that dies is named."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from gymnasium.vector.utils import CloudpickleWrapper

from enndqn.envs.contract import seed_globals
from enndqn.errors import UserError
from enndqn.runtime.signals import STOPPING

CLOSING_SECONDS = 2.0  # for the workers to close their environments, before they are killed


class Workers:
    def __init__(self, makers: Sequence[Callable[[], Any]], seeds: Sequence[int]) -> None:
        self._pipes: list[Any] = []
        self._processes: list[Any] = []
        for make, seed in zip(makers, seeds, strict=True):
            pipe, far_end = multiprocessing.Pipe()
            arguments = (CloudpickleWrapper(make), seed, far_end)
            process = multiprocessing.Process(target=_serve, args=arguments, daemon=True)
            process.start()
            far_end.close()
            self._pipes.append(pipe)
            self._processes.append(process)

    def call(self, method: str, each: Sequence[Any] | None) -> list[Any]:
        for copy, pipe in enumerate(self._pipes):
            with suppress(OSError):  # A dead worker shows up below.
                pipe.send((method, () if each is None else (each[copy],)))
        return [self._receive(copy) for copy in range(len(self._pipes))]

    def _receive(self, copy: int) -> Any:
        pipe, sentinels = self._pipes[copy], [each.sentinel for each in self._processes]
        ready = wait([pipe, *sentinels])  # Any of them may die while this one is busy.
        if pipe in ready:
            with suppress(EOFError, OSError):
                result, error = pipe.recv()
                if error is None:
                    return result
                raise UserError(error)
        else:
            copy = sentinels.index(ready[0])
        self._processes[copy].join(CLOSING_SECONDS)
        raise UserError(
            f"The process of the environment's copy {copy} (counting from 0) died with exit code "
            f"{self._processes[copy].exitcode}."
        )

    def close(self) -> None:
        for pipe in self._pipes:
            with suppress(OSError):
                pipe.send(("close", ()))
        deadline = time.monotonic() + CLOSING_SECONDS
        for pipe, process in zip(self._pipes, self._processes, strict=True):
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()
            pipe.close()


def _serve(make: Callable[[], Any], seed: int, pipe: Any) -> None:
    for number in STOPPING:  # A signal to the whole group must leave the copy alive to be saved.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    seed_globals(seed)  # A fork inherits its parent's generators.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    served, method = None, ""
    reply: tuple[Any, str | None]  # a result, or what went wrong
    with suppress(EOFError, OSError):
        while method != "close":
            method, arguments = pipe.recv()
            try:
                served = served or make()
                reply = getattr(served, method)(*arguments), None
            except Exception as error:
                reply = None, str(error) if isinstance(error, UserError) else traceback.format_exc()
            pipe.send(reply)


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
