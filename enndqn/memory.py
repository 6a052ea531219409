"""Fixed summaries of an episode's past, which the network reads before the observation."""

from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from enndqn.envs.actions import Choice
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import UserError
from enndqn.heads import Heads

# A timeline of the signal: the observation, the last action, the last reward, and 1 at an episode's
# start. Each stage moves this share of the way to the one before it, so the last two blur.
RATES = (1.0, 1.0, 1.0, 1 / 4, 1 / 32)
CHANNELS = 16  # for the observation, and for the action. More are folded onto these.
FIRST_CHANNELS = 48  # for the episode's first observation
FINEST = 0.01  # Changes larger than this are read by their logarithm.
GAIN, START_GAIN = 0.2, 0.6  # A change of 1 comes to about 1. The start has no noise to fit.


def _folding(size: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Which inputs each channel sums, and their signs: [terms, channels]."""
    if size <= most:
        return np.arange(size)[None], np.ones((1, size), np.float32)
    rng, slots = np.random.RandomState(0), -(-size // most) * most  # NumPy keeps this stream fixed.
    order = rng.permutation(slots)
    signs = rng.choice([-1, 1], slots) * (order < size)
    return (order % size).reshape(-1, most), signs.astype(np.float32).reshape(-1, most)


class Memory(nn.Module):
    """Nothing here is trained or fitted, so a summary never goes out of date in the replay.

    A state is a vector: the first observation, and then each stage, from the oldest. `begin`,
    `advance` and `summary` take NumPy's arrays, or a batch of tensors that an export can trace.
    """

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        first, now = (_folding(spaces.size, most) for most in (FIRST_CHANNELS, CHANNELS))
        self._heads = Heads(spaces.choices.heads)
        self.entries = len(self._heads.sizes)
        order, signs = _folding(spaces.actions, CHANNELS)
        codes = np.zeros((spaces.actions, order.shape[1]), np.float32)
        np.add.at(codes, (order, np.arange(order.shape[1])), signs)
        self._first, self._seen = first[0].shape[1], now[0].shape[1]
        self._stage = self._seen + codes.shape[1] + 2
        rates = np.repeat(np.array(RATES[::-1], np.float32), self._stage)
        gains = np.array([GAIN] * (self._stage - 1) + [START_GAIN], np.float32)
        gains = np.concatenate([*[gains] * len(RATES), gains[self._seen :]])
        self._arrays = {"codes": codes, "rates": rates, "rests": 1 - rates, "gains": gains}
        names = ("first_order", "first_signs", "now_order", "now_signs")
        self._arrays |= zip(names, first + now, strict=True)
        for name, array in self._arrays.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)
        self.state_size = self._first + self._stage + len(rates)
        self.size = self._first + len(gains)  # of a summary
        # Its first entries, which depend on more than the last few steps.
        self.lasting = self._first + self._stage * sum(rate < 1 for rate in RATES)

    def _tools(self, like: Any) -> tuple[ModuleType, Any]:
        return (torch, self._buffers) if isinstance(like, Tensor) else (np, self._arrays)

    def _fold(self, x: Any, part: str) -> Any:
        _, own = self._tools(x)
        order = own[f"{part}_order"]
        return x if len(order) == 1 else (x[..., order] * own[f"{part}_signs"]).sum(-2)

    def begin(self, x: Any) -> Any:
        """As if x had always been seen, with no action and no reward."""
        library, own = self._tools(x)
        first, seen = self._fold(x, "first"), self._fold(x, "now")
        zero = seen[..., :1] * 0
        nothing = zero + library.zeros_like(own["codes"][0])
        stage = [seen, nothing, zero]
        return library.concat([first, *[*stage, zero] * len(RATES), *stage, zero + 1], axis=-1)

    def advance(self, state: Any, action: Any, reward: Any, x: Any) -> Any:
        """The state once the action has earned the reward [..., 1] and led to x."""
        library, own = self._tools(x)
        first, stages = state[..., : self._first], state[..., self._first :]
        older = (
            own["rates"] * stages[..., self._stage :] + own["rests"] * stages[..., : -self._stage]
        )
        now = [self._fold(x, "now"), self._code(action, own["codes"]), reward, reward * 0]
        return library.concat([first, older, *now], axis=-1)

    def _code(self, action: Any, codes: Any) -> Any:
        if self._heads.is_one_choice:
            return codes[action]
        weights = self._heads.weights(torch.as_tensor(action)) * self.entries**0.5
        return (weights if isinstance(codes, Tensor) else weights.numpy()) @ codes

    def summary(self, state: Any) -> Any:
        """The first observation; each stage less the one behind it; and the last step.

        Stages of a smooth signal are nearly equal. Their differences show its speed.
        """
        library, own = self._tools(state)
        first, stages = state[..., : self._first], state[..., self._first :]
        older, newer = stages[..., : -self._stage], stages[..., self._stage :]
        changes = library.concat([newer - older, stages[..., self._seen - self._stage :]], axis=-1)
        recent = own["gains"] * _tamed(library, changes / FINEST)
        return library.concat([_tamed(library, first), recent], axis=-1)

    def at_first(self, observation: Observation) -> np.ndarray:
        return self.begin(_flat(observation))

    def after(self, state: Any, action: Choice, reward: float, reached: Observation) -> np.ndarray:
        return self.advance(state, action, np.array([reward], np.float32), _flat(reached))

    def check_batch(self, rows: int, state: Tensor, reward: Tensor) -> None:
        width = self.entries + self.state_size
        if state.shape != (rows, width) or reward.shape != (rows,):
            raise UserError(
                f"For {rows} observations, state must be ({rows}, {width}) and reward ({rows},), "
                f"not {tuple(state.shape)} and {tuple(reward.shape)}."
            )
        if not torch.compiler.is_compiling() and not reward.isfinite().all():
            raise UserError("A reward is NaN or infinite.")

    def after_batch(self, x: Tensor, state: Tensor, reward: Tensor) -> Tensor:
        """From states as a user holds them: the last action's entries plus 1, and then ours."""
        action = (state[:, : self.entries] - 1).clamp(min=0)
        action = action[:, 0].long() if self._heads.is_one_choice else action
        moved = self.advance(state[:, self.entries :], action, reward[:, None], x)
        return torch.where(state[:, :1] > 0, moved, self.begin(x))


def _tamed(library: ModuleType, x: Any) -> Any:
    return library.sign(x) * library.log1p(abs(x).clip(max=1e6))


def _flat(observation: Observation) -> np.ndarray:
    """As the network's inputs are, before any scaling."""
    vector, pixels, _ = observation
    return np.concatenate([vector, pixels / np.float32(255)]) if len(pixels) else vector
