"""Preallocated storage for observations, which skips zeros while the data is mostly zeros."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.envs.spaces import Observation
from enndqn.networks.sparse import Inputs, Sparse, densify
from enndqn.replay.frames import NO_FRAME, Frames, frame_size
from enndqn.runtime import limits

SPARSE_RATIO = 8  # sparse storage lasts while at most one entry in this many is non-zero
CHUNK = 4096  # rows moved at a time, so that loading makes no second copy
TRANSITION_BYTES = 28  # what the ring keeps beside each observation
EMPTY = {"legal": True, "frames": NO_FRAME}  # a new row of each table, where that is not 0

Images = Sequence[tuple[int, int, int]]  # channels, height and width
Scale = Callable[[Inputs], Inputs]


class ObservationStore:
    """Rows of observations, in main memory."""

    def __init__(self, rows: int, width: int, images: Images) -> None:
        self.rows, self.width, self.pixels = rows, width, sum(map(math.prod, images))
        self._frames = Frames(frame_size(images) or 1, self._require_room_for_frames)
        self.slots = 0  # non-zero entries a row can hold, or `width` once dense
        self.tables: dict[str, np.ndarray] = {}

    @property
    def sparse(self) -> bool:
        return self.slots < self.width

    def reserve(self, observation: Observation) -> None:
        """Make room for rows like this one. The first call allocates."""
        if self.pixels and not self.tables:
            self._frames.check(observation.pixels)
        if not self.tables or self.sparse:
            needed = int(np.count_nonzero(observation.vector))
            if needed > self.slots or not self.tables:
                slots = 1 << max(needed - 1, 0).bit_length()
                dense = self.pixels or max(needed, 1) * SPARSE_RATIO > self.width
                self._allocate(self.width if dense else slots)
        if observation.legal is not None and "legal" not in self.tables:
            self.tables["legal"] = np.ones((self.rows, len(observation.legal)), bool)

    def write(self, row: int, observation: Observation) -> None:
        self.reserve(observation)
        (vector, pixels, legal), tables = observation, self.tables
        if self.sparse:
            (found,) = vector.nonzero()
            for name, entries in (("columns", found), ("values", vector[found])):
                tables[name][row, len(found) :], tables[name][row, : len(found)] = 0, entries
        else:
            tables["values"][row] = vector
        if self.pixels:
            numbers = self._frames.add(pixels)
            self._frames.release(tables["frames"][row].tolist())
            tables["frames"][row] = numbers
        if "legal" in tables:
            tables["legal"][row] = True if legal is None else legal

    def read(
        self, rows: np.ndarray, scale: Scale | None = None
    ) -> tuple[Inputs, Tensor | None, Tensor | None]:
        """Their vectors, pixels and masks."""
        taken = {name: table.take(rows, 0) for name, table in self.tables.items()}
        values = torch.from_numpy(taken["values"])
        x = Sparse(torch.from_numpy(taken["columns"]), values) if "columns" in taken else values
        return (
            x if scale is None else scale(x),
            torch.from_numpy(self._frames.take(taken["frames"])) if self.pixels else None,
            torch.from_numpy(taken["legal"]) if "legal" in taken else None,
        )

    def _allocate(self, slots: int) -> None:
        """Lay the tables out for `slots` entries a row, keeping what they hold."""
        layout: dict[str, tuple[int, Any]] = {"values": (slots, np.float32)}
        if self.pixels:
            layout["frames"] = (self.pixels // self._frames.size, np.int64)
        if slots < self.width:
            layout["columns"] = (slots, np.int64)
        row_bytes = sum(width * np.dtype(dtype).itemsize for width, dtype in layout.values())
        self._require_room(self.rows * (row_bytes + TRANSITION_BYTES))
        tables, self.slots = self.tables, slots
        if "columns" in tables and slots == self.width:
            parts = (torch.from_numpy(tables.pop(name)) for name in ("columns", "values"))
            tables["values"] = densify(Sparse(*parts), self.width).numpy()
        for name, (width, dtype) in layout.items():
            if name not in tables:
                tables[name] = np.full((self.rows, width), EMPTY.get(name, 0), dtype)
            elif extra := width - tables[name].shape[1]:
                tables[name] = np.pad(tables[name], [(0, 0), (0, extra)])

    def _require_room(self, size: float) -> None:
        fitting = math.floor(self.rows * limits.USABLE * limits.free_memory() / size)
        limits.require_memory(size, "The replay", f"Set model.replay_size below {fitting:,}.")

    def _require_room_for_frames(self, distinct: float) -> None:
        self._require_room(self.rows * self.pixels * distinct)

    def grow(self, rows: int) -> None:
        extra, self.rows = rows - self.rows, rows
        if self.tables and extra:
            row_bytes = sum(table[0].nbytes for table in self.tables.values())
            limits.require_memory(rows * row_bytes, "The replay with its logs", "Give it fewer.")
            self.tables = {
                name: np.pad(table, [(0, extra), (0, 0)], constant_values=EMPTY.get(name, 0))
                for name, table in self.tables.items()
            }

    def state_dict(self, rows: np.ndarray) -> dict[str, Any]:
        """`rows` ascend. With no gap among them, nothing is copied."""
        kept = slice(len(rows)) if len(rows) and rows[-1] == len(rows) - 1 else rows
        state: dict[str, Any] = {n: torch.from_numpy(each[kept]) for n, each in self.tables.items()}
        return state | {"pages": self._frames.state()} if "frames" in state else state

    def load_state_dict(self, state: dict[str, Any], kept: np.ndarray, rows: np.ndarray) -> None:
        """Put the saved rows that are `kept` into `rows`."""
        self.tables, self._frames = {}, Frames(self._frames.size, self._require_room_for_frames)
        if not state:  # saved before its first step
            return
        self._allocate(state["values"].shape[1])
        if "legal" in state:
            self.tables["legal"] = np.ones((self.rows, state["legal"].shape[1]), bool)
        for name in self.tables.keys() - {"frames"}:
            for start in range(0, len(rows), CHUNK):
                part = slice(start, start + CHUNK)
                self.tables[name][rows[part]] = state[name].numpy()[kept[part]]
        if not self.pixels:
            return
        if "pages" in state:
            pages, numbers = state["pages"], state["frames"].numpy()[kept]
        else:  # Format 1 has every row's own frames.
            count = self.pixels // self._frames.size
            pages, numbers = [state["pixels"]], kept[:, None] * count + np.arange(count)
        self.tables["frames"][rows] = self._frames.adopt(pages, numbers)
