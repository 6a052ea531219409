"""The signals that ask a run to save and stop."""

import signal

# A closed terminal sends SIGHUP, and Slurm can warn with SIGUSR1. Windows has neither.
STOPPING = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1")
    if hasattr(signal, name)
]


def to_handle() -> list[signal.Signals]:
    """Those, less SIGHUP under `nohup`."""
    ignored = [each for each in STOPPING if signal.getsignal(each) == signal.SIG_IGN]
    return [each for each in STOPPING if not (each.name == "SIGHUP" and each in ignored)]
