"""Brings each input to the size that the network and its prior are made for, as the data comes."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from enndqn.envs.spaces import Observation
from enndqn.networks.sparse import Inputs, Sparse, densify
from enndqn.runtime.ranks import ALONE, Ranks

SPREAD = 3.0  # Larger inputs let a small network learn sharp changes in value sooner.
GAIN = 0.5  # for one standard deviation, before the logarithm
UNREAD = 1e-30  # the gain of an input that has been constant so far
INPUT_LIMIT = 3.0  # times the largest usual input. Past it, inputs approach twice that.
OUTLIERS = 0.02  # the share at each end of a sample that gives way to the next value
FOLLOWS = 8.0  # The scale follows the sample with a lag of 1 / FOLLOWS of all its steps.
# NumPy would convert a Python float at every call, which takes as long as the arithmetic.
_SPREAD, _ONE, _HUGE = (np.array(each, np.float32) for each in (SPREAD, 1, 1e30))


def is_due(before: int, steps: int) -> bool:
    """For a new fit: whenever the steps have grown by 4%, or by 4,096."""
    grown = int(16 * math.log2(before or 1)) != int(16 * math.log2(steps or 1))
    return grown or before >> 12 != steps >> 12


class ObservationScale(nn.Module):
    """Standardises the first `width` inputs. It changes ever more slowly, and so does the prior."""

    mean: Tensor
    gain: Tensor  # 0 for an input that passes as it is
    steps: Tensor  # behind it. With infinitely many, it is fixed.
    limit: Tensor  # only where outliers are borne

    def __init__(self, width: int, bear_outliers: bool = False) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("gain", torch.zeros(width))
        self.register_buffer("steps", torch.tensor(0.0))
        if bear_outliers:
            self.register_buffer("limit", torch.tensor(math.inf))
        self._refresh()
        self.register_load_state_dict_post_hook(ObservationScale._refresh)

    def fit(self, x: Inputs, numbers: Tensor, new_steps: int = 1, ranks: Ranks = ALONE) -> None:
        """Move towards a sample in main memory. Only the inputs that are `numbers` may change."""
        self.steps += new_steps
        if (rate := min(FOLLOWS * new_steps / self.steps.cpu().item(), 1.0)) == 0:
            return
        width, values = len(self.mean), x if isinstance(x, Tensor) else x.values
        beyond_flags = (values != 0) & (values.abs() != 1)
        if isinstance(x, Sparse):
            beyond_flags = torch.bincount(x.columns[beyond_flags], minlength=width)[None]
        seen = ranks.maximum(beyond_flags.any(0)[:width].float()) > 0
        (columns,) = (numbers & (seen | (self.gain.cpu() > 0))).nonzero().T
        if len(columns):
            self._approach(columns, *_moments(_columns_of(x, columns, width), ranks), rate)
        if hasattr(self, "limit"):
            self._limit = math.inf
            scaled = self.of_inputs(x if isinstance(x, Sparse) else x[:, :width])
            sizes = (scaled if isinstance(scaled, Tensor) else scaled.values).abs()
            usual = _trimmed(nn.functional.pad(sizes, (0, 1), value=1).amax(1, keepdim=True)).max()
            self.limit.copy_(INPUT_LIMIT * ranks.maximum(usual))
            self._refresh()

    def _approach(self, columns: Tensor, mean: Tensor, deviation: Tensor, rate: float) -> None:
        old_mean, old_gain = (each.cpu()[columns].double() for each in (self.mean, self.gain))
        varies, was_read = deviation > 1e-6 * mean.abs(), old_gain > 2 * UNREAD
        gain = torch.where(varies, (GAIN / deviation).clamp(max=1e30), UNREAD)
        share = torch.where(was_read, rate * varies.double(), 1.0)
        self.mean[columns] = old_mean.lerp(mean, share).float().to(self.mean.device)
        self.gain[columns] = (old_gain ** (1 - share) * gain**share).float().to(self.gain.device)
        self._refresh()

    def _refresh(self, *_: object) -> None:
        self._limit = float(getattr(self, "limit", math.inf))
        self._arrays = mean, gain = self.mean.cpu().numpy().copy(), self.gain.cpu().numpy().copy()
        # A memory's summary and any flags may be most of the inputs, and pass as they are.
        (columns,) = gain.nonzero()
        self._scaled, self.standardises = (columns, mean[columns], gain[columns]), len(columns) > 0

    def forward(self, x: Tensor) -> Tensor:
        """[..., inputs], as an export can trace it."""
        width = len(self.mean)
        if self.standardises:
            standard = (x[..., :width] - self.mean) * self.gain
            tamed = SPREAD * standard.sign() * (1 + standard.abs().clip(max=1e30)).log()
            numbers = torch.where(self.gain > 0, tamed, x[..., :width])
            x = torch.cat([numbers, x[..., width:]], dim=-1) if x.shape[-1] > width else numbers
        return x if self._limit == math.inf else _squeezed(torch, x, self._limit)

    def of_observation(self, observation: Observation) -> Observation:
        vector = self._of_array(observation.vector)
        return observation if vector is observation.vector else observation._replace(vector=vector)

    def of_inputs(self, x: Inputs) -> Inputs:
        """`forward` for the replay's vectors, which are in main memory and may be sparse."""
        if isinstance(x, Tensor):
            return torch.from_numpy(self._of_array(x.numpy()))
        (mean, gain), columns, values = self._arrays, x.columns.numpy(), x.values.numpy()
        if not self.standardises:
            return Sparse(x.columns, torch.from_numpy(self._within_limit(values)))
        # Each centred input gets a slot for what 0 becomes, and a stored value adds the rest.
        zero, (centred,) = self._of_array(0 * mean), (mean * gain).nonzero()
        tamed = _standardised(values, mean[columns], gains := gain[columns])
        values = self._within_limit(np.where(gains > 0, tamed, values))
        values -= zero[columns]
        slots = zip((centred, zero[centred]), (columns, values), strict=True)
        parts = (np.hstack([np.tile(first, (len(rest), 1)), rest]) for first, rest in slots)
        return Sparse(*map(torch.from_numpy, parts))

    def _of_array(self, x: np.ndarray) -> np.ndarray:
        if self.standardises:
            (columns, mean, gain), x = self._scaled, x.copy()
            x[..., columns] = _standardised(x[..., columns], mean, gain)
        return self._within_limit(x)

    def _within_limit(self, x: np.ndarray) -> np.ndarray:
        if self._limit < math.inf and x.size and abs(x.item(abs(x).argmax())) > self._limit:
            x, beyond = x.copy(), np.flatnonzero(abs(x) > self._limit)  # a few, as a rule
            x.put(beyond, _squeezed(np, x.take(beyond), self._limit))
        return x


def _columns_of(x: Inputs, columns: Tensor, width: int) -> Tensor:
    if isinstance(x, Tensor):
        return x[:, columns].double()
    places = torch.full((width,), len(columns)).index_put_((columns,), torch.arange(len(columns)))
    return densify(Sparse(places[x.columns], x.values), len(columns) + 1)[:, :-1].double()


def _moments(x: Tensor, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """An input that is mostly 0 keeps its 0, and is scaled by the size of its other values."""
    x, present = _trimmed(x), ranks.average((x != 0).double().mean(0))
    mean = ranks.average(x.mean(0)) * (present > 0.5)
    square = ranks.average((x - mean).square().mean(0))
    return mean, torch.where(present > 0.5, square, square / present.clamp(min=1e-9)).sqrt()


def _trimmed(x: Tensor) -> Tensor:
    """Each column without its extremes, unless they are all that varies."""
    count = min(math.ceil(OUTLIERS * len(x)), (len(x) - 1) // 2)
    low, high = torch.from_numpy(
        np.partition(x.numpy(), [count, -1 - count], 0)[[count, -1 - count]]
    )
    return torch.where(low < high, x.clamp(low, high), x)


def _squeezed(library: Any, x: Any, limit: float) -> Any:
    """Within twice the limit, in an order that is kept."""
    size = abs(x)
    outer = limit * (2 - limit / size.clip(min=limit))
    return library.where(size > limit, library.where(x < 0, -outer, outer), x)


def _standardised(x: np.ndarray, mean: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """As in `forward`. The logarithm tames states far from those seen so far."""
    standard = (x - mean) * gain
    size = np.log(_ONE + np.minimum(abs(standard), _HUGE))  # NumPy's log1p is not vectorised.
    return np.copysign(_SPREAD * size, standard)
