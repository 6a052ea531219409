"""The `fit` command as a function."""

import os
import signal
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch.utils._pytree import tree_map_only

from enndqn.experiments.fit import run as command
from enndqn.settings.configs import as_flags


def fit(
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    on_evaluation: Callable[[dict[str, float]], object] | None = None,
) -> dict[str, Any]:
    """Train as the command does. Returns the run's summary, with its `folder`.

    Args:
        config: A file, or a shipped config's name.
        settings: By their flags' names, such as `{"env.id": "CartPole-v1"}`.
        on_evaluation: Gets each evaluation's figures. If it raises, the run is saved and ends, and
            the exception comes out of here.
    """
    plain = tree_map_only(
        (np.generic, np.ndarray), lambda each: each.tolist(), dict(settings or {})
    )
    plain = tree_map_only(os.PathLike, os.fspath, plain)
    flags = [] if config is None else [f"--config={os.fspath(config)}"]
    run = command.fit([*flags, *as_flags(plain)], on_evaluation)
    if run.ending.raised is not None:
        raise run.ending.raised
    if run.ending.signal:  # The run is saved, so now it has its usual effect.
        signal.raise_signal(run.ending.signal)
    return run.folder.read_summary() | {"folder": str(run.folder.path)}
