"""From a batch's values under many indices to its actions, and how sure they are."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from enndqn.envs.actions import Actions
from enndqn.heads import Heads
from enndqn.learning.reward_scale import Units
from enndqn.returns import counted_gap


class Prediction(NamedTuple):
    """Where the actions are too many to list, `mean` and `std` are the chosen one's: [batch]."""

    action: Any  # [batch, *shape]
    mean: Any  # [batch, actions]: of the values over indices, in the rewards' units
    std: Any  # [batch, actions]
    agreement: Any  # [batch]: the share of indices that choose `action`, entry by entry


class Widening(NamedTuple):
    """What advantage learning has done to the gaps between the best action and the others."""

    share: float
    limit: float  # for each entry; 0 if none

    def undone(
        self, values: Tensor, q: Tensor, legal: Tensor | None, best: Tensor, heads: Heads
    ) -> Tensor:
        """Some actions' values [..., actions], given all the outputs and the best value [...]."""
        if not self.share:
            return values
        gaps, spread = best[..., None] - values, heads.spread(q, best, legal)[..., None]
        return values + self.share * counted_gap(gaps, spread, self.limit * len(heads.sizes))


class Decisions(nn.Module):
    """An export can trace all of this. Values are [indices, batch, outputs]."""

    def __init__(self, choices: Actions) -> None:
        super().__init__()
        self._choices, self.heads = choices, Heads(choices.heads)
        for name, array in choices.arrays.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)

    def best(self, q: Tensor, legal: Tensor | None) -> Tensor:
        """On the mean over indices: [batch, heads]."""
        return self.heads.greedy(q.mean(0), legal)[0]

    def actions(self, chosen: Tensor) -> Any:
        """As the environment takes them."""
        return self._choices.values(
            self._buffers,
            chosen[:, 0].long() if self._choices.joint else chosen,
            lambda part, leaf: part.to(getattr(torch, leaf.dtype)),
        )

    def table(self, q: Tensor, legal: Tensor | None, widening: Widening) -> Tensor:
        """Each level's value."""
        best = self.heads.greedy(q, legal)[1]
        return widening.undone(self.heads.level_values(q, legal), q, legal, best, self.heads)

    def predict(
        self, q: Tensor, legal: Tensor | None, chosen: Tensor, widening: Widening, units: Units
    ) -> Prediction:
        own, best = self.heads.greedy(q, legal)
        if self._choices.joint:
            values = widening.undone(q, q, legal, best, self.heads)
        else:
            values = self.heads.value(q, chosen)[..., None]
            values = widening.undone(values, q, legal, best, self.heads)[..., 0]
        spread = (values - values.mean(0)).square().mean(0).sqrt() * units.unit
        agreement = self.heads.agreement(own, chosen).mean(0)
        return Prediction(self.actions(chosen), units.restored(values.mean(0)), spread, agreement)


def in_blocks(block: Callable[[slice], Any], rows: int, size: int) -> Any:
    """What `block` gives for all the rows, computed for `size` of them at a time."""
    if torch.compiler.is_compiling() or rows <= size:
        return block(slice(None))
    # Filled in place, since small results kept between large temporaries fragment the heap.
    whole = tree_map(lambda each: each.new_empty(rows, *each.shape[1:]), block(slice(1)))
    for start in range(0, rows, size):
        part = slice(start, start + size)
        for out, result in zip(tree_leaves(whole), tree_leaves(block(part)), strict=True):
            out[part] = result
    return whole
