"""Preallocated storage for observations, which skips zeros while the data is mostly zeros."""

import logging
import math
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from enndqn.envs.spaces import Observation
from enndqn.errors import UserError
from enndqn.sparse import Inputs, Sparse, densify

log = logging.getLogger(__name__)

SPARSE_RATIO = 8  # sparse storage lasts while at most one entry in this many is non-zero
TRANSITION_BYTES = 24  # what the ring keeps beside each observation


def to_inputs(vector: Tensor, pixels: Tensor) -> Tensor:
    """A network's flat input: the numbers, then the pixels scaled to [0, 1]."""
    return torch.cat([vector, pixels / 255], dim=1) if pixels.shape[1] else vector


class ObservationStore:
    """Rows of observations, on the device where they fit and otherwise in main memory."""

    def __init__(self, rows: int, width: int, pixels: int, device: torch.device) -> None:
        self.rows, self.width, self.pixels, self.device = rows, width, pixels, device
        self.slots = 0  # non-zero entries a row can hold, or `width` once dense
        self.tables: dict[str, Tensor] = {}
        self._home = device

    @property
    def sparse(self) -> bool:
        return self.slots < self.width

    def reserve(self, observation: Observation) -> None:
        """Make room for rows like this one. The first call allocates."""
        if not self.tables or self.sparse:
            needed = int(np.count_nonzero(observation.vector))
            if needed > self.slots or not self.tables:
                slots = 1 << max(needed - 1, 0).bit_length()
                dense = self.pixels or slots * SPARSE_RATIO > self.width
                self._allocate(self.width if dense else slots)
        if observation.legal is not None and "legal" not in self.tables:
            self._add_legal(len(observation.legal))

    def write(self, row: int, observation: Observation) -> None:
        self.reserve(observation)
        vector, pixels, legal = observation
        if self.sparse:
            found = vector.nonzero()[0]
            columns, values = np.zeros(self.slots, np.int64), np.zeros(self.slots, np.float32)
            columns[: len(found)], values[: len(found)] = found, vector[found]
            self.tables["columns"][row] = torch.from_numpy(columns)
            vector = values
        self.tables["values"][row] = torch.from_numpy(vector)
        if self.pixels:
            self.tables["pixels"][row] = torch.from_numpy(pixels)
        if "legal" in self.tables:
            self.tables["legal"][row] = True if legal is None else torch.from_numpy(legal)

    def inputs(self, rows: np.ndarray) -> Inputs:
        if self.sparse:
            return Sparse(*self._take(rows, "columns", "values"))
        if self.pixels:
            return to_inputs(*self._take(rows, "values", "pixels"))
        return self._take(rows, "values")[0]

    def legal(self, rows: np.ndarray) -> Tensor | None:
        return self._take(rows, "legal")[0] if "legal" in self.tables else None

    def _take(self, rows: np.ndarray, *names: str) -> list[Tensor]:
        index = torch.as_tensor(rows, device=self._home)
        taken = [self.tables[name].index_select(0, index) for name in names]
        return taken if self._home == self.device else [each.to(self.device) for each in taken]

    def _allocate(self, slots: int) -> None:
        """Lay the tables out for `slots` entries a row, keeping what they hold."""
        layout = {"values": (slots, torch.float32), "pixels": (self.pixels, torch.uint8)}
        if slots < self.width:
            layout["columns"] = (slots, torch.int64)
        row_bytes = sum(width * dtype.itemsize for width, dtype in layout.values())
        self._home = self._where_it_fits(self.rows * (row_bytes + TRANSITION_BYTES))
        old = {name: table.to(self._home) for name, table in self.tables.items()}
        if "columns" in old and slots == self.width:
            old["values"] = densify(Sparse(old.pop("columns"), old["values"]), self.width)
        self.tables, self.slots = old, slots
        for name, (width, dtype) in layout.items():
            if name not in old:
                self.tables[name] = torch.zeros(self.rows, width, dtype=dtype, device=self._home)
            elif extra := width - old[name].shape[1]:
                self.tables[name] = torch.nn.functional.pad(old[name], (0, extra))

    def _add_legal(self, actions: int) -> None:
        self.tables["legal"] = torch.ones(self.rows, actions, dtype=torch.bool, device=self._home)

    def _where_it_fits(self, size: int) -> torch.device:
        if self.device.type == "cuda" and size < torch.cuda.mem_get_info(self.device)[0] / 2:
            return self.device
        free = psutil.virtual_memory().available
        if size > free:
            raise UserError(
                f"The replay would take {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of memory "
                f"is free. Set model.replay_size below {math.floor(self.rows * free / size):,}."
            )
        if self.device.type == "cuda":
            log.warning(
                "The replay (%.1f GB) stays in main memory: the GPU is too small.", size / 1e9
            )
        return torch.device("cpu")

    def state_dict(self, rows: np.ndarray) -> dict[str, Any]:
        index = torch.from_numpy(rows)
        return {name: table.cpu()[index] for name, table in self.tables.items()}

    def load_state_dict(self, state: dict[str, Tensor], rows: np.ndarray) -> None:
        """Put the last of the saved observations into `rows`."""
        self.tables = {}
        self._allocate(state["values"].shape[1])
        if "legal" in state:
            self._add_legal(state["legal"].shape[1])
        for name, saved in state.items():
            self.tables[name][torch.from_numpy(rows)] = saved[len(saved) - len(rows) :].to(
                self._home
            )
