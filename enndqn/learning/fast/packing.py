"""A batch as the kernel reads it, made from a `Batch` or straight from the replay."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy import float32
from numpy import ndarray as Array
from torch import Tensor

from enndqn.learning.fast.jit import entry
from enndqn.learning.fast.products import Inputs
from enndqn.learning.fast.td import Trail
from enndqn.learning.scaling import ObservationScale
from enndqn.networks.sparse import Sparse, densify
from enndqn.replay.batch import Batch
from enndqn.replay.ring import NO_SUCCESSOR, Replay

DENSE = np.zeros((0, 0), np.int64)  # as the columns of inputs that have none
ALL_LEGAL = np.zeros((0, 0), bool)
NOTHING = np.zeros((0, 0), np.float32)


class Packed(NamedTuple):
    states: Inputs  # the batch's own, and then those of each later step
    legal: Array  # of the same states
    trail: Trail
    ceiling: float
    signature: Array = NOTHING
    rows: Array | None = None  # of the states in the replay
    images: Array = NOTHING  # of the same states, where `states` holds only the rest

    @property
    def is_sparse(self) -> bool:
        return len(self.states[0]) > 0

    @property
    def x(self) -> Tensor | Sparse:
        """As in a `Batch`, but for any images."""
        columns, values = (torch.from_numpy(each[: self.trail[1].shape[1]]) for each in self.states)
        return Sparse(columns, values) if self.is_sparse else values


def from_batch(batch: Batch, inputs: int, actions: int) -> Packed:
    steps, size = batch.trail or batch, len(batch.action)
    now, later = batch.x, steps.next_x
    if isinstance(now, Sparse) and isinstance(later, Sparse):
        columns, values = (np.concatenate(pair) for pair in zip(now, later, strict=True))
    else:
        columns, values = DENSE, np.concatenate([densify(now, inputs), densify(later, inputs)])
    legal = ALL_LEGAL
    if batch.legal is not None or steps.next_legal is not None:
        legal = np.ones((len(values), actions), bool)
        legal[:size] = True if batch.legal is None else batch.legal.numpy()
        legal[size:] = True if steps.next_legal is None else steps.next_legal.numpy()
    action, reward, discount = (
        each.numpy().reshape(-1, size) for each in (steps.action, steps.reward, steps.discount)
    )
    return Packed(
        (columns, values),
        legal,
        (action, reward, discount),
        math.inf if batch.ceiling is None else batch.ceiling.item(),
        NOTHING if batch.signature is None else batch.signature.numpy(),
    )


def from_replay(replay: Replay, scale: ObservationScale, unit: float, ceiling: float) -> Packed:
    """The same numbers as `Algorithm.sample` gives, with no tensor made."""
    steps, arrays, limit = replay.transitions, replay.observations.arrays, replay.outlier_limit
    first, count = replay.draw(), replay.trail_steps
    rows, action = np.empty((2, count + 1, len(first)), np.int64)
    reward, discount = np.empty((2, count, len(first)), np.float32)
    rows[0] = first
    _walk.call(
        *(rows, action, reward, discount),
        *(steps.successor, steps.action, steps.reward, steps.discount),
        *(math.inf if limit is None else limit, unit),
    )
    rows = rows.ravel()
    columns = arrays["columns"].take(rows, 0) if "columns" in arrays else DENSE
    legal = arrays["legal"].take(rows, 0) if "legal" in arrays else ALL_LEGAL
    states = columns, scale.of_array(arrays["values"].take(rows, 0))
    trail = action if count > 1 else action[:1], reward, discount
    return Packed(states, legal, trail, ceiling, NOTHING, rows)


@entry
def _walk(
    rows: Array,
    action: Array,
    reward: Array,
    discount: Array,
    successors: Array,
    actions: Array,
    rewards: Array,
    discounts: Array,
    limit: float,
    unit: float,
) -> None:
    """Fills the later `rows` from the first ones, and a trail, as `Replay.batch` does."""
    most = float32(limit)
    for step in range(len(rows)):
        for b in range(rows.shape[1]):
            before = rows[step - 1, b] if step else NO_SUCCESSOR
            row = successors[before] if step else rows[0, b]
            rows[step, b] = row = before if row == NO_SUCCESSOR else row
            has_ended = row == before or successors[row] == NO_SUCCESSOR
            action[step, b] = -1 if has_ended else actions[row]
            if step < len(reward):
                reward[step, b] = min(max(rewards[row], -most), most) / float32(unit)
                discount[step, b] = discounts[row]
