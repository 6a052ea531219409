"""How Numba compiles the kernel, and where it keeps the result. The cache is never needed."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import register_jitable

from enndqn import heads, returns
from enndqn.learning import update
from enndqn.runtime.cpu import instruction_set
from enndqn.storage.folders import writable_cache

log = logging.getLogger(__name__)

# Without fastmath, the process that compiles rounds as those that load the cache do.
_OPTIONS: Any = {"error_model": "numpy"}
_INNER: Any = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
allocating: Any = numba.njit(**_INNER)
_UNCOUNTED: Any = _INNER | {"_nrt": False}  # counts no references to its arrays
helper: Any = numba.njit(**_UNCOUNTED)
inlined: Any = numba.njit(forceinline=True, **_UNCOUNTED)

# The arithmetic that is written once, for tensors and for the kernel's vectors.
SHARED = (
    *(returns.td_target, returns.counted_gap, returns.td_loss),
    *(update.adam, heads.level_weight, heads.parabola_peak),
)
for function in SHARED:
    register_jitable(forceinline=True, **_OPTIONS)(function)


def cache_folder() -> Path:
    """Numba watches only an entry's own file, so the name covers those of its helpers too."""
    paths = {*Path(__file__).parent.glob("*.py"), *(Path(f.__code__.co_filename) for f in SHARED)}
    source = b"".join(path.read_bytes() for path in sorted(paths)) + instruction_set().encode()
    return writable_cache("kernel", hashlib.sha256(source).hexdigest()[:16])


FOLDER = cache_folder()


class entry:
    """A compiled function that Python calls. A damaged cache is passed over and made again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.call: Callable[..., Any] = self._first_call

    def _first_call(self, *arguments: Any) -> Any:
        folder, config = FOLDER / self._function.__name__, vars(numba.config)
        if not any(folder.rglob("*.nbc")):
            _announce()
        before, config["CACHE_DIR"] = config["CACHE_DIR"], str(folder)
        try:
            compiled = numba.njit(cache=True, **_OPTIONS)(self._function)
        finally:
            config["CACHE_DIR"] = before
        signature = tuple(map(numba.typeof, arguments))
        try:
            compiled.compile(signature)
        except numba.core.errors.NumbaError:
            raise
        except Exception:  # Unpickling can raise anything.
            shutil.rmtree(folder, ignore_errors=True)
            compiled = numba.njit(**_OPTIONS)(self._function)
        self.call = compiled
        return compiled(*arguments)


@cache
def _announce() -> None:
    log.info("Compiling the update, once for this machine (up to a minute).")
