"""How Numba compiles the kernel, and where it keeps the result. The cache is never needed."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

from enndqn.runtime.cpu import instruction_set
from enndqn.storage.folders import writable_cache

log = logging.getLogger(__name__)

# Sums may be reordered, but NaN and infinity must survive to be reported.
_OPTIONS: Any = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
# A call would reach one copy of a helper in the process that compiles it, and another, which
# rounds differently, in those that load the cache. So helpers are inlined.
_NO_WRAPPERS: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # quicker to compile
helper: Any = numba.njit(forceinline=True, **_NO_WRAPPERS, **_OPTIONS)


def cache_folder() -> Path:
    """Numba watches only an entry's own file, so the name covers those of its helpers too."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return writable_cache(
        "kernel", hashlib.sha256(source + instruction_set().encode()).hexdigest()[:16]
    )


FOLDER = cache_folder()


class entry:
    """A compiled function that Python calls. A damaged cache is dropped and made again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.call: Callable[..., Any] = self._first_call

    def _compiled(self) -> Any:
        before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(FOLDER)  # type: ignore[attr-defined]
        try:
            return numba.njit(cache=True, **_OPTIONS)(self._function)
        finally:
            numba.config.CACHE_DIR = before  # type: ignore[attr-defined]

    def _first_call(self, *arguments: Any) -> Any:
        if not any(FOLDER.rglob(f"*{self._function.__name__}*")):
            _announce()
        signature = tuple(map(numba.typeof, arguments))
        try:
            (compiled := self._compiled()).compile(signature)
        except Exception:  # Unpickling can raise anything. A fault of our own is raised again.
            shutil.rmtree(FOLDER, ignore_errors=True)
            (compiled := numba.njit(**_OPTIONS)(self._function)).compile(signature)
        self.call = compiled
        return compiled(*arguments)


@cache
def _announce() -> None:
    log.info("Compiling the update, once for this machine (up to a minute).")
