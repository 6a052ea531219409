"""What the command line lets through to the terminal."""

import logging
import sys
import warnings


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr, flush=True)


def quieten() -> None:
    """Show this package's notices, and hide Lightning's tips. Call after importing Lightning."""
    own = logging.getLogger("enndqn")
    own.handlers, own.propagate = [_Stderr()], False
    own.setLevel(logging.INFO)
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "GPU available but not used",
        "The `srun` command is available",
        r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's use of torch
    ):
        warnings.filterwarnings("ignore", message)
