"""Where things that outlive a run are kept."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """Holds compiled updates and MNIST. Anything in it can be deleted."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "enndqn"
