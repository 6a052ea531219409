"""What an update learns from."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from enndqn.heads import Heads
from enndqn.networks.sparse import Inputs, Sparse, take_rows
from enndqn.runtime.transfer import upload


@cache
def scalar(number: float) -> Tensor:
    return torch.tensor(number)


def to_inputs(vector: Any, pixels: Tensor | None) -> Inputs:
    """A network's flat input: the numbers, then the pixels scaled to [0, 1]."""
    if pixels is None or not pixels.shape[1]:
        return vector
    return torch.cat([vector, pixels / 255], dim=1)


class Batch(NamedTuple):
    """Short sequences of steps. The first three have each step's observations in turn.

    The properties give the first step of each sequence, as a transition.
    """

    vectors: Inputs  # [(steps + 1) × batch, inputs]
    pixels: Tensor | None  # uint8 [(steps + 1) × batch, pixels]
    masks: Tensor | None  # bool [(steps + 1) × batch, outputs]
    actions: Tensor  # [steps + 1, batch, heads]: −1 where the episode's record has ended
    rewards: Tensor  # [steps, batch]
    discounts: Tensor  # [steps, batch]: 0 at termination
    heads: Heads
    ceiling: Tensor = scalar(math.inf)  # []: the most that any state can be worth
    noise: Tensor | None = None  # [batch, index_dim]: c, for the reward's noise cᵀz
    share: Tensor | None = None  # [batch]: each row's part of the loss, where rows differ in that
    caution: Tensor | None = None  # [batch]: the strength of the pull towards each row's action

    @classmethod
    def labelled(cls, x: Tensor, labels: Tensor) -> "Batch":
        """Episodes of one step and one action, whose rewards are the labels."""
        actions, rewards = x.new_zeros(2, len(x), 1), labels[None].float()
        return cls(x.repeat(2, 1), None, None, actions, rewards, 0 * rewards, Heads(((1, False),)))

    @property
    def size(self) -> int:
        return self.rewards.shape[1]

    def inputs(self, first: int, last: int) -> Inputs:
        """Those of these steps, one after another."""
        rows = slice(first * self.size, (last + 1) * self.size)
        pixels = None if self.pixels is None else self.pixels[rows]
        return to_inputs(take_rows(self.vectors, rows), pixels)

    @property
    def x(self) -> Inputs:
        return self.inputs(0, 0)

    @property
    def action(self) -> Tensor:
        """For `select`: its number [batch], or else each output's part in it [batch, outputs]."""
        first = self.actions[0]
        return first[:, 0].long() if self.heads.is_one_choice else self.heads.weights(first)

    @property
    def reward(self) -> Tensor:
        return self.rewards[0]

    @property
    def discount(self) -> Tensor:
        return self.discounts[0]

    @property
    def next_x(self) -> Inputs:
        return self.inputs(1, 1)

    @property
    def next_legal(self) -> Tensor | None:
        return None if self.masks is None else self.masks[self.size : 2 * self.size]

    def tensors(self) -> list[Tensor]:
        first = [self.vectors] if isinstance(self.vectors, Tensor) else self.vectors
        return [*first, *(each for each in self[1:] if isinstance(each, Tensor))]

    def holding(self, take: Callable[[], Tensor]) -> "Batch":
        """With other tensors, in the order of `tensors`."""
        first = take() if isinstance(self.vectors, Tensor) else Sparse(take(), take())
        return Batch._make([first, *(take() if isinstance(x, Tensor) else x for x in self[1:])])

    def to(self, device: torch.device, **_: Any) -> "Batch":
        return self.holding(iter(upload(self.tensors(), device)).__next__)


def merge_repeats(x: Tensor, labels: Tensor) -> Batch:
    """The same loss from fewer rows: a bandit's replay is mostly a few arms, over and over.

    The result is padded to a whole quarter of the batch, because each size needs its own graph.
    """
    groups = defaultdict(list)
    for row, key in enumerate(
        zip(map(np.ndarray.tobytes, x.numpy()), labels.tolist(), strict=True)
    ):
        groups[key].append(row)
    padding = min(-len(groups) % math.ceil(len(x) / 4), len(x) - len(groups))
    kept = torch.tensor([rows[0] for rows in groups.values()] + [0] * padding)
    share = torch.tensor([len(rows) / len(x) for rows in groups.values()] + [0.0] * padding)
    return Batch.labelled(x[kept], labels[kept])._replace(share=share)
