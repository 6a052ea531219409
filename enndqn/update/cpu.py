"""Process-wide settings that small networks need to run fast on a CPU."""

import numpy as np
import torch


class CpuMode:
    """Few threads, and denormal numbers flushed to zero.

    Adam's moments for weights that get no gradient decay into denormals, on which many
    processors are far slower.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._before: int | None = None

    def enter(self) -> None:
        self._before = torch.get_num_threads()
        torch.set_num_threads(self.threads)
        torch.set_flush_denormal(True)
        # Having freed one block this large, glibc keeps smaller ones for reuse. Otherwise it
        # returns the activations to the system after every update, and faults them in again.
        np.empty(31 * 2**20, np.uint8)

    def leave(self) -> None:
        if self._before is not None:
            torch.set_num_threads(self._before)
            torch.set_flush_denormal(False)
            self._before = None
