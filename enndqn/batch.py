"""What an update learns from."""

from typing import NamedTuple

from torch import Tensor

from enndqn.sparse import Inputs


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
