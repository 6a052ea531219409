"""How a network's outputs give the values of actions.

An action is an array with an entry for each head, and its value is the mean of the heads' values
(Seyde et al., 2023). A head has an output for each of its levels, and its entry is a level's
number. A continuous head's entry may lie between levels, where the value follows the parabola
through levels 0 to 2, 2 to 4, and so on.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

FINE = 64  # entries from one level to the next, among which an exploring agent chooses
COARSE = 4  # and a logged entry's rivals, at midpoints so that an even logger pulls nowhere
# Of the shortfall's gradient, on a discrete entry's best value. In full, each step would seem to
# earn the margin. With none, a best entry that the logs lack would stay the best. A continuous
# entry needs it all, or its peak strays from the logs and the values grow without end.
BEST_SHARE = 0.2


def level_weight(entry: Any, level: Any, continuous: Any) -> Any:
    """A level's part in the value at an entry. The kernel runs this too."""
    distance = torch.abs(entry - level)
    if not continuous:
        return torch.where(distance < 0.5, 1.0, 0.0)
    middle = torch.where(distance < 1, 1 - distance * distance, 0.0)  # Lagrange's polynomials
    end = torch.where(distance < 2, (1 - distance) * (2 - distance) * 0.5, 0.0)
    return end + level % 2 * (middle - end)


def parabola_peak(left: Any, middle: Any, right: Any) -> tuple[Any, Any]:
    """Where in [−1, 1] the parabola through these is highest, and how high. The kernel's too."""
    slope, bend = (right - left) * 0.5, 2 * middle - left - right
    peak = torch.where(torch.abs(slope) < bend, slope / bend, torch.where(slope > 0, 1.0, -1.0))
    return peak, middle + peak * (slope - 0.5 * bend * peak)


@cache
def _between_levels(levels: int) -> np.ndarray:
    """Each level's part in the values at FINE entries for each level: [levels, entries]."""
    entries = torch.arange((levels - 1) * FINE + 1) / FINE
    return level_weight(entries, torch.arange(levels)[:, None], True).numpy()


@dataclass(frozen=True)
class Heads:
    sizes: tuple[tuple[int, bool], ...]  # each head's levels, and whether it is continuous

    @cached_property
    def table(self) -> np.ndarray:
        return np.array(self.sizes, np.int64)

    @cached_property
    def is_one_choice(self) -> bool:
        return len(self.sizes) == 1 and not self.sizes[0][1]

    @cached_property
    def _runs(self) -> list[tuple[slice, slice, int, bool]]:
        """Like heads side by side: their entries, their outputs, and their size."""
        runs, entry, output = [], 0, 0
        for (levels, continuous), run in groupby(self.sizes):
            count = len(list(run))
            spans = slice(entry, entry + count), slice(output, output + count * levels)
            runs.append((*spans, levels, continuous))
            entry, output = spans[0].stop, spans[1].stop
        return runs

    def weights(self, actions: Tensor) -> Tensor:
        """Each output's part in an action's value: [..., heads] -> [..., outputs]."""
        parts = (
            level_weight(
                actions[..., entries, None], torch.arange(levels, device=actions.device), kind
            )
            for entries, _, levels, kind in self._runs
        )
        return torch.cat([each.flatten(-2) for each in parts], -1) / len(self.sizes)

    def shortfall(self, q: Tensor, actions: Tensor, legal: Tensor | None) -> Tensor:
        """How far each entry is from leading its rivals by a margin, on average: [..., batch].

        The margin is 1, or for a continuous entry the squared distance in half ranges.
        """
        parts, (best, _) = [], self.greedy(q.detach(), legal)
        for entries, outputs, count, continuous in self._runs:
            own, taken = q[..., outputs].unflatten(-1, (-1, count)), actions[..., entries, None]
            levels = rivals = torch.arange(count, device=q.device)
            if not continuous:
                top = level_weight(best[..., entries, None], levels, continuous)
                own = own - (1 - BEST_SHARE) * top * (own - own.detach())
            value = (own * level_weight(taken, levels, continuous)).sum(-1, keepdim=True)
            if continuous:
                rivals = torch.arange(0.5, (count - 1) * COARSE, device=q.device) / COARSE
                own = own @ level_weight(rivals, levels[:, None], True)
            elif legal is not None:
                own = own.masked_fill(~legal[..., outputs].unflatten(-1, (-1, count)), -torch.inf)
            margin = (2 * (rivals - taken) / (count - 1)) ** 2 if continuous else rivals != taken
            parts.append((own + margin - value).relu().mean(-1))
        return torch.cat(parts, -1).mean(-1)

    def value(self, q: Tensor, actions: Tensor) -> Tensor:
        """[..., outputs], [..., heads] -> [...]."""
        return (q * self.weights(actions)).sum(-1)

    def greedy(self, q: Tensor, legal: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The best legal action and its value: [..., outputs] -> [..., heads], [...]."""
        actions, values = self._peaks(q, legal)
        return actions, values.mean(-1)

    def spread(self, q: Tensor, best: Tensor, legal: Tensor | None) -> Tensor:
        """From the legal levels' mean value up to the `best` [...]; 0 with no continuous entry."""
        if not any(continuous for _, continuous in self.sizes):
            return torch.zeros_like(best)
        if legal is None:
            return best - q.mean(-1)
        return best - (q * legal).sum(-1) / legal.sum(-1)

    def candidates(self, q: np.ndarray, legal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each index's best action and their mean's, for acting, where NumPy is far quicker.

        [indices, outputs] -> the actions [indices + 1, heads], their values [indices, indices + 1].
        """
        rows, actions = np.concatenate([q, q.sum(0, keepdims=True)]), []
        total = np.zeros((len(q), len(rows)), np.float32)
        for _, outputs, levels, continuous in self._runs:
            own = rows[:, outputs].reshape(len(rows), -1, levels)
            if continuous:
                own = own @ _between_levels(levels)
            elif legal is not None:
                own = np.where(legal[outputs].reshape(-1, levels), own, -np.inf)
            best = own.argmax(-1)
            total += own[:-1, np.arange(own.shape[1]), best].sum(-1)
            actions.append(best / FINE if continuous else best)
        return np.concatenate(actions, 1, dtype=np.float32), total / len(self.sizes)

    def level_values(self, q: Tensor, legal: Tensor | None = None) -> Tensor:
        """For each level, the value of the action that takes it and is otherwise the best."""
        if len(self.sizes) == 1:
            return q
        _, best = self._peaks(q, legal)
        own = best[..., np.repeat(np.arange(len(self.sizes)), self.table[:, 0])]
        return best.mean(-1, keepdim=True) + (q - own) / len(self.sizes)

    def agreement(self, actions: Tensor, others: Tensor) -> Tensor:
        """The share of entries that are equal, or if continuous within a tenth of their range."""
        near = [(levels - 1) / 10 if continuous else 0.0 for levels, continuous in self.sizes]
        return ((actions - others).abs() <= actions.new_tensor(near)).float().mean(-1)

    def _peaks(self, q: Tensor, legal: Tensor | None) -> tuple[Tensor, Tensor]:
        actions, values = [], []
        for _, outputs, levels, continuous in self._runs:
            own = q[..., outputs]
            if legal is not None and not continuous:
                own = own.masked_fill(~legal[..., outputs], -torch.inf)
            own = own.unflatten(-1, (-1, levels))
            if continuous:
                peaks, own = parabola_peak(own[..., :-2:2], own[..., 1::2], own[..., 2::2])
            best = own.argmax(-1, keepdim=True)
            actions.append(2 * best + 1 + peaks.gather(-1, best) if continuous else best.float())
            values.append(own.amax(-1))
        return torch.cat(actions, -2)[..., 0], torch.cat(values, -1)
