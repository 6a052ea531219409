"""What an update learns from."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from enndqn.networks.sparse import Inputs, first_rows


class Trail(NamedTuple):
    """The steps that were taken from a batch's states onwards. The first is the batch's own."""

    action: Tensor  # [steps + 1, batch]: −1 once the episode, or its record, has ended
    reward: Tensor  # [steps, batch]
    discount: Tensor  # [steps, batch]
    next_x: Inputs  # [steps × batch, inputs]
    next_legal: Tensor | None  # [steps × batch, actions]


class Batch(NamedTuple):
    """Transitions of one step or more."""

    x: Inputs  # [batch, inputs]
    action: Tensor  # [batch]
    reward: Tensor  # [batch]: the discounted sum over the steps
    discount: Tensor  # [batch]: γ to the number of steps, or 0 after termination
    next_x: Inputs  # [batch, inputs]
    next_legal: Tensor | None = None  # [batch, actions]
    legal: Tensor | None = None  # [batch, actions]
    trail: Trail | None = None  # where the loss decides how many steps to take
    ceiling: Tensor | None = None  # []: the most that any state can be worth
    signature: Tensor | None = None  # [batch, index_dim]: c, for the reward's noise cᵀz

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.x, Tensor)

    def as_trail(self) -> Trail:
        if self.trail is not None:
            return self.trail
        action, reward, discount = self.action[None], self.reward[None], self.discount[None]
        return Trail(
            pad(action, (0, 0, 0, 1), value=-1), reward, discount, self.next_x, self.next_legal
        )

    def with_trail(self, trail: Trail) -> "Batch":
        size, legal = len(self.action), trail.next_legal
        return self._replace(
            reward=trail.reward[0],
            next_x=first_rows(trail.next_x, size),
            next_legal=None if legal is None else legal[:size],
            trail=trail,
        )

    def scaled(
        self, inputs: Callable[[Inputs], Inputs], rewards: Callable[[Tensor], Tensor]
    ) -> "Batch":
        own: Any = self.trail or self
        own = own._replace(reward=rewards(own.reward), next_x=inputs(own.next_x))
        return (self.with_trail(own) if self.trail else own)._replace(x=inputs(self.x))


class Labelled(NamedTuple):
    """Inputs with outcomes of 0 or 1."""

    x: Inputs  # [batch, inputs]
    reward: Tensor  # [batch]
    share: Tensor | None = None  # [batch]: each row's part of the loss, where rows differ in that

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.x, Tensor)


def merge_repeats(x: Tensor, reward: Tensor) -> Labelled:
    """The same loss from fewer rows: a bandit's replay is mostly a few arms, over and over.

    The result is padded to a whole quarter of the batch, because each size needs its own graph.
    """
    groups = defaultdict(list)
    for row, key in enumerate(
        zip(map(np.ndarray.tobytes, x.numpy()), reward.tolist(), strict=True)
    ):
        groups[key].append(row)
    padding = min(-len(groups) % math.ceil(len(x) / 4), len(x) - len(groups))
    kept = torch.tensor([rows[0] for rows in groups.values()] + [0] * padding)
    share = torch.tensor([len(rows) / len(x) for rows in groups.values()] + [0.0] * padding)
    return Labelled(x[kept], reward[kept], share)
