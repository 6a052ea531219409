"""The cores and memory that this process may use, which can be far less than the machine has."""

import gc
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from enndqn.errors import UserError

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
USABLE = 0.8  # of the free memory, for any one thing


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [count or 1]
    for folder in _cgroups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # absent, or "max"
                quota, period = (int(n) for name in names for n in _words(folder / name))
                quotas += [math.ceil(quota / period)] * (quota > 0)
    return min(quotas)


def free_memory() -> int:
    """In bytes."""
    free = [psutil.virtual_memory().available]
    for folder in _cgroups("memory"):
        for name, in_use in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with suppress(OSError, ValueError):  # Cached files do not count: they can be dropped.
                limit, stat = int(_words(folder / name)[0]), _words(folder / "memory.stat")
                free.append(limit - int(stat[stat.index(in_use) + 1]))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            free.append(limit - process.memory_info().vms)
    return min(free)


def require_memory(size: float, what: str, mend: str) -> None:
    if size > 1e8:
        gc.collect()  # An earlier run in this process lies in a cycle, with its replay.
    if size > 1e7 and size > USABLE * (free := free_memory()):
        raise UserError(
            f"{what} would take {size / 1e9:,.1f} GB, which is over {USABLE:.0%} of the "
            f"{free / 1e9:,.1f} GB that is free. {mend}"
        )


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's control groups and their ancestors, in either version of the interface."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []:
        _, controllers, own = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(own.lstrip("/"))
            yield from (CGROUPS / controllers / each for each in (relative, *relative.parents))


def _words(path: Path) -> list[str]:
    return path.read_text().split()
