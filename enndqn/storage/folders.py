"""Where things that outlive a run are kept."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path


def cache_folder() -> Path:
    """Holds compiled updates and MNIST. Anything in it can be deleted."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "enndqn")  # Unlike Path's own, that does not raise for a user with no home.


def writable_cache(*parts: str) -> Path:
    """A folder in the cache or, if that cannot be written, one that lasts for this process."""
    folder = cache_folder().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return _scratch()
    return folder


@cache
def _scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="enndqn-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
