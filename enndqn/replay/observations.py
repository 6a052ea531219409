"""Preallocated storage for observations, which skips zeros while the data is mostly zeros."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from enndqn.envs.spaces import Observation
from enndqn.networks.sparse import Inputs, Sparse, densify
from enndqn.replay.frames import NO_FRAME, Frames, frame_size
from enndqn.runtime import limits

log = logging.getLogger(__name__)

SPARSE_RATIO = 8  # sparse storage lasts while at most one entry in this many is non-zero
CHUNK = 4096  # rows moved at a time, so that loading makes no second copy
TRANSITION_BYTES = 28  # what the ring keeps beside each observation
EMPTY = {"legal": True, "frames": NO_FRAME}  # a new row of each table, where that is not 0

Images = Sequence[tuple[int, int, int]]  # channels, height and width


def to_inputs(vector: Tensor, pixels: Tensor) -> Tensor:
    """A network's flat input: the numbers, then the pixels scaled to [0, 1]."""
    return torch.cat([vector, pixels / 255], dim=1) if pixels.shape[1] else vector


class ObservationStore:
    """Rows of observations: on the device if they fit there and have no images."""

    def __init__(self, rows: int, width: int, images: Images, device: torch.device) -> None:
        self.rows, self.width, self.device = rows, width, device
        self.pixels = sum(map(math.prod, images))
        self._frames = Frames(frame_size(images) or 1, self._require_room_for_frames)
        self.slots = 0  # non-zero entries a row can hold, or `width` once dense
        self.tables: dict[str, Tensor] = {}
        self.arrays: dict[str, np.ndarray] = {}  # quicker views of tables in main memory
        self.serials = np.zeros(0, np.int64)  # with images: a new number for each content of a row
        self._serial = 0
        self._home, self._on_cpu = device, device.type == "cpu"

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
            self._add_table("legal", len(observation.legal), torch.bool)

    def write(self, row: int, observation: Observation) -> None:
        self.reserve(observation)
        vector, pixels, legal = observation
        entries = {"values": vector}
        if self.pixels:
            entries["frames"] = np.array(self._frames.add(pixels))
            self._frames.release(self.arrays["frames"][row].tolist())
            self.serials[row] = self._serial = self._serial + 1
        elif self.sparse:
            found = vector.nonzero()[0]
            entries = {"columns": found, "values": vector[found]}
            if len(found) < self.slots:
                entries = {
                    name: np.append(each, np.zeros(self.slots - len(found), each.dtype))
                    for name, each in entries.items()
                }
        if "legal" in self.tables:
            entries["legal"] = np.ones(1, bool) if legal is None else legal
        for name, entry in entries.items():
            if self.arrays:
                self.arrays[name][row] = entry
            else:
                self.tables[name][row] = torch.from_numpy(entry)

    def inputs(self, rows: np.ndarray) -> Inputs:
        if self.sparse:
            return Sparse(self._take("columns", rows), self._take("values", rows))
        # Copied into torch's memory, because a product's rounding can depend on its alignment.
        values = self._take("values", rows).clone()
        if not self.pixels:
            return values
        return to_inputs(values, self.deliver(self.images(rows)))

    def images(self, rows: np.ndarray) -> np.ndarray:
        return self._frames.take(self.arrays["frames"][rows])

    def legal(self, rows: np.ndarray) -> Tensor | None:
        return self._take("legal", rows) if "legal" in self.tables else None

    def deliver(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array) if self._on_cpu else torch.from_numpy(array).to(self.device)

    def _take(self, name: str, rows: np.ndarray) -> Tensor:
        if self.arrays:
            return self.deliver(self.arrays[name].take(rows, 0))
        return self.tables[name][self.deliver(rows)]

    def _allocate(self, slots: int) -> None:
        """Lay the tables out for `slots` entries a row, keeping what they hold."""
        layout = {"values": (slots, torch.float32)}
        if self.pixels:
            layout["frames"] = (self.pixels // self._frames.size, torch.int64)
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
                self._add_table(name, width, dtype)
            elif extra := width - old[name].shape[1]:
                self.tables[name] = torch.nn.functional.pad(old[name], (0, extra))
        self._view()

    def _add_table(self, name: str, width: int, dtype: torch.dtype) -> None:
        shape, value = (self.rows, width), EMPTY.get(name, 0)
        self.tables[name] = torch.full(shape, value, dtype=dtype, device=self._home)
        self._view()

    def _view(self) -> None:
        self.arrays = {name: table.numpy() for name, table in self.tables.items() if table.is_cpu}
        if self.pixels:
            self._serial += 1
            self.serials = np.full(self.rows, self._serial)

    def _where_it_fits(self, size: int) -> torch.device:
        on_gpu = self.device.type == "cuda" and not self.pixels
        if on_gpu and size < torch.cuda.mem_get_info(self.device)[0] / 2:
            return self.device
        self._require_room(size)
        if on_gpu:
            log.warning(
                "The replay (%.1f GB) stays in main memory: the GPU is too small.", size / 1e9
            )
        return torch.device("cpu")

    def _require_room(self, size: float) -> None:
        fitting = math.floor(self.rows * limits.USABLE * limits.free_memory() / size)
        limits.require_memory(size, "The replay", f"Set model.replay_size below {fitting:,}.")

    def _require_room_for_frames(self, distinct: float) -> None:
        self._require_room(self.rows * self.pixels * distinct)

    def resize(self, rows: int) -> None:
        """Keeps the first rows."""
        extra, self.rows = rows - self.rows, rows
        if self.tables and extra:
            row_bytes = sum(table[0].nbytes for table in self.tables.values())
            limits.require_memory(rows * row_bytes, "The replay with its logs", "Give it fewer.")
            pad = torch.nn.functional.pad
            self.tables = {
                n: pad(t, (0, 0, 0, extra), value=EMPTY.get(n, 0)) for n, t in self.tables.items()
            }
            self._view()

    def state_dict(self, rows: np.ndarray) -> dict[str, Any]:
        """`rows` ascend. With no gap among them, nothing in main memory is copied."""
        no_gap = len(rows) and rows[-1] == len(rows) - 1
        state: dict[str, Any] = {
            # A slice of a tensor would be saved with all of its storage.
            name: torch.from_numpy(table[: len(rows)].cpu().numpy())
            if no_gap
            else table[torch.from_numpy(rows)].cpu()
            for name, table in self.tables.items()
        }
        return state | {"pages": self._frames.state()} if "frames" in state else state

    def load_state_dict(self, state: dict[str, Any], kept: np.ndarray, rows: np.ndarray) -> None:
        """Put the saved rows that are `kept` into `rows`."""
        self.tables, self.arrays = {}, {}
        self._frames = Frames(self._frames.size, self._require_room_for_frames)
        if not state:  # saved before its first step
            return
        self._allocate(state["values"].shape[1])
        if "legal" in state:
            self._add_table("legal", state["legal"].shape[1], torch.bool)
        for name in self.tables.keys() - {"frames"}:
            for start in range(0, len(rows), CHUNK):
                part = slice(start, start + CHUNK)
                own = state[name][torch.from_numpy(kept[part])].to(self._home)
                self.tables[name][torch.from_numpy(rows[part])] = own
        if not self.pixels:
            return
        if "pages" in state:
            pages, numbers = state["pages"], state["frames"].numpy()[kept]
        else:  # Format 1 has every row's own frames.
            count = self.pixels // self._frames.size
            pages, numbers = [state["pixels"]], kept[:, None] * count + np.arange(count)
        self.arrays["frames"][rows] = self._frames.adopt(pages, numbers)
