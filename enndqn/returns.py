"""The TD target and its loss. The same lines run on tensors, and on the kernel's vectors."""

from typing import Any

import torch


def td_target(
    best: Any,
    taken: Any,
    actions: Any,
    rewards: Any,
    discounts: Any,
    steps: int,
    cut_gap: float,
    advantage: float,
    limit: float,
    spread: Any,
    ceiling: Any,
) -> Any:
    """r + γ·max Q of section 2.4, over several steps while the actions are near the best.

    The first five are indexed by the step. `best` and `taken` are the values of the best action and
    of the one taken: the online network's at step 0, and then the target's. An action below 0 means
    that none was taken.
    """
    value = best[steps]  # of the next state
    for step in range(steps - 1, 0, -1):
        value = rewards[step] + discounts[step] * torch.where(value > ceiling, ceiling, value)
        # A small gap is noise, which the max would turn into value at every step. A large one is
        # this index's optimism about another action.
        near = best[step] - taken[step] < cut_gap * (1 + torch.abs(best[step]))
        value = torch.where((actions[step] >= 0) & near, value, best[step])
    target = rewards[0] + discounts[0] * torch.where(value > ceiling, ceiling, value)
    if advantage:  # Advantage learning (Bellemare et al., 2016) widens the gaps.
        target = target - advantage * counted_gap(best[0] - taken[0], spread, limit)
    return target


def counted_gap(gap: Any, spread: Any, limit: float) -> Any:
    """A large gap needs no widening, and one that feeds on itself diverges. A limit of 0 is none.

    Gaps within a state's `spread` shrink alike: clipped, they would bend a continuous entry's
    parabola, and hold its peak where it is.
    """
    if not limit:
        return gap
    size = torch.where(gap > spread, gap, spread)
    return torch.where(size > limit, limit * (gap / size), gap)


def td_loss(error: Any, huber: bool) -> tuple[Any, Any]:
    """The squared error, or Huber's loss with a threshold of 1; and its derivative."""
    if not huber:
        return error * error, 2 * error
    slope = torch.where(error > 1, 1, torch.where(error < -1, -1, error))
    return slope * (error - slope / 2), slope
