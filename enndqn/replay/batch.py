"""What an update learns from."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from enndqn.networks.sparse import Inputs


class Batch(NamedTuple):
    """Transitions of one step or more."""

    x: Inputs  # [batch, inputs]
    action: Tensor  # [batch]
    reward: Tensor  # [batch]: the discounted sum over the steps
    discount: Tensor  # [batch]: γ to the number of steps, or 0 after termination
    next_x: Inputs  # [batch, inputs]
    next_legal: Tensor | None = None  # [batch, actions]


class Labelled(NamedTuple):
    """Inputs with outcomes of 0 or 1."""

    x: Inputs  # [batch, inputs]
    reward: Tensor  # [batch]
    share: Tensor | None = None  # [batch]: each row's part of the loss, where rows differ in that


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
