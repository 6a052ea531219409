"""Process-wide settings that small networks need to run fast on a CPU."""

import sys

import numpy as np
import torch


class CpuMode:
    """A context with few threads, and denormal numbers flushed to zero.

    Adam's moments for weights that get no gradient decay into denormals, on which many
    processors are far slower.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._before: list[tuple[int, bool]] = []
        # Having freed one block this large, glibc keeps smaller ones for reuse. Otherwise it
        # returns the activations to the system after every update, and faults them in again.
        np.empty(31 * 2**20, np.uint8)

    def __enter__(self) -> None:
        self._before.append((torch.get_num_threads(), sys.float_info.min / 2 == 0))
        self._set(self.threads, True)

    def __exit__(self, *_: object) -> None:
        self._set(*self._before.pop())

    @staticmethod
    def _set(threads: int, flush: bool) -> None:
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        torch.set_flush_denormal(flush)


def instruction_set() -> str:
    """What compiled code depends on. Homes are shared, and a virtual CPU's name says too little."""
    from llvmlite import binding

    return f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"
