"""Process-wide settings under which small networks run fast, and runs repeat."""

import sys

import numpy as np
import torch


class TorchMode:
    """A context with few threads, denormal numbers flushed to zero, and deterministic cuDNN.

    Adam's moments for weights that get no gradient decay into denormals, on which many
    processors are far slower. cuDNN's usual gradients differ from run to run.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._before: list[tuple[int, bool, bool]] = []
        # Having freed one block this large, glibc keeps smaller ones for reuse. Otherwise it
        # returns the activations to the system after every update, and faults them in again.
        np.empty(31 * 2**20, np.uint8)

    def __enter__(self) -> None:
        flushes = sys.float_info.min / 2 == 0
        self._before.append((torch.get_num_threads(), flushes, torch.backends.cudnn.deterministic))
        self._set(self.threads, True, True)

    def __exit__(self, *_: object) -> None:
        self._set(*self._before.pop())

    @staticmethod
    def _set(threads: int, flush: bool, deterministic: bool) -> None:
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        torch.set_flush_denormal(flush)
        torch.backends.cudnn.deterministic = deterministic


def instruction_set() -> str:
    """What compiled code depends on. Homes are shared, and a virtual CPU's name says too little."""
    from llvmlite import binding

    return f"{binding.get_host_cpu_name()} {binding.get_host_cpu_features().flatten()}"
