"""Fixed summaries of an episode's past, which the network reads before the observation."""

import os
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from enndqn.envs.spaces import Observation, Spaces

E = lambda k, d: eval(os.environ.get(k, d))
# A timeline of the signal: the observation, the last action and the last reward. Each stage moves
# this share of the way to the one before it, so the first three are exact and the rest blur.
RATES = E("RATES", "(1.0, 1.0, 1.0, 1 / 4, 1 / 32)")
CHANNELS = 16  # for the observation, and for the action. More are folded onto these.
FIRST_CHANNELS = 48  # for the episode's first observation
FINEST = E("FINEST", "0.01")  # Changes larger than this are read by their logarithm.
GAIN = E("GAIN", "0.2")
OBS = ACT = REW = AGE = 0.2
FIRST = E("FIRST", "1.0")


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

    A state is a vector: the first observation, and then each stage of the timeline. The methods
    take NumPy's arrays, or a batch of tensors in a form that an export can trace.
    """

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        first, now = (_folding(spaces.size, most) for most in (FIRST_CHANNELS, CHANNELS))
        order, signs = _folding(spaces.actions, CHANNELS)
        codes = np.zeros((spaces.actions, order.shape[1]), np.float32)
        np.add.at(codes, (order, np.arange(order.shape[1])), signs)
        self._first, self._seen = first[0].shape[1], now[0].shape[1]
        self._stage = self._seen + codes.shape[1] + 2
        rates = np.repeat(np.float32(RATES), self._stage)
        names = ("first_order", "first_signs", "order", "signs", "codes", "rates", "rests")
        self._arrays = dict(zip(names, (*first, *now, codes, rates, 1 - rates), strict=True))
        for name, array in self._arrays.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)
        self.state_size = self._first + self._stage + len(rates)
        g = np.float32([OBS] * self._seen + [ACT] * codes.shape[1] + [REW, AGE])
        self.gains = np.concatenate([g[self._seen :], *[g] * len(RATES)])
        self.size = self.state_size - self._seen  # of a summary

    def _tools(self, like: Any) -> tuple[ModuleType, Any]:
        return (torch, self._buffers) if isinstance(like, Tensor) else (np, self._arrays)

    def begin(self, x: Any) -> Any:
        """As if x had always been seen, with no action and no reward."""
        library, own = self._tools(x)
        first = (x[..., own["first_order"]] * own["first_signs"]).sum(-2)
        seen = (x[..., own["order"]] * own["signs"]).sum(-2)
        zero = seen[..., :1] * 0
        nothing = zero + library.zeros_like(own["codes"][0])
        stage = [seen, nothing, zero]
        return library.concat([first, *stage, zero + 1, *[*stage, zero] * len(RATES)], axis=-1)

    def advance(self, state: Any, action: Any, reward: Any, x: Any) -> Any:
        """The state once the action has earned the reward [..., 1] and led to x."""
        library, own = self._tools(x)
        first, stages = state[..., : self._first], state[..., self._first :]
        seen = (x[..., own["order"]] * own["signs"]).sum(-2)
        later = (
            own["rates"] * stages[..., : -self._stage] + own["rests"] * stages[..., self._stage :]
        )
        return library.concat(
            [first, seen, own["codes"][action], reward, reward * 0, later], axis=-1
        )

    def summary(self, state: Any) -> Any:
        """The first observation, the last action and reward, and each stage less the next.

        Stages of a smooth signal are nearly equal. Their differences show its speed.
        """
        library, _ = self._tools(state)
        first, stages = state[..., : self._first], state[..., self._first :]
        changes = stages[..., : -self._stage] - stages[..., self._stage :]
        recent = library.concat([stages[..., self._seen : self._stage], changes], axis=-1)
        return library.concat(
            [FIRST * _tamed(library, first), self.gains * _tamed(library, recent / FINEST)], axis=-1
        )


def _tamed(library: ModuleType, x: Any) -> Any:
    return library.sign(x) * library.log1p(abs(x).clip(max=1e6))


def flat(observation: Observation) -> np.ndarray:
    """As the network's inputs are, before any scaling."""
    vector, pixels, _ = observation
    return np.concatenate([vector, pixels / np.float32(255)]) if len(pixels) else vector


class Trace:
    """The memory of one episode in progress. With no `Memory`, observations pass as they are."""

    def __init__(self, memory: Memory | None) -> None:
        self._memory = memory
        self._at: Observation | None = None  # the latest observation
        self._state = self._vector = np.zeros(0, np.float32)  # there, and with its summary

    def recall(self, observation: Observation) -> Observation:
        """With its summary. Any observation but the latest is read as an episode's first."""
        return self._look(observation)[1] if self._memory else observation

    def _look(self, observation: Observation) -> tuple[np.ndarray, Observation]:
        assert self._memory is not None
        if observation is self._at or observation.is_like(self._at):
            return self._state, Observation(self._vector, *observation[1:])
        state = self._memory.begin(flat(observation))
        return state, Observation(self._with_summary(state, observation), *observation[1:])

    def _with_summary(self, state: np.ndarray, observation: Observation) -> np.ndarray:
        assert self._memory is not None
        return np.concatenate([self._memory.summary(state), observation.vector])

    def step(
        self, observation: Observation, action: int, reward: float, reached: Observation | None
    ) -> tuple[Observation, Observation | None]:
        """Move on. Returns both observations with their summaries."""
        if self._memory is None:
            return observation, reached
        state, before = self._look(observation)
        self._at = reached
        if reached is None:
            return before, None
        self._state = self._memory.advance(state, action, np.float32([reward]), flat(reached))
        self._vector = self._with_summary(self._state, reached)
        return before, Observation(self._vector, *reached[1:])

    def forget(self) -> None:
        self._at = None

    def state_dict(self) -> dict[str, Any]:
        return {"at": self._at and tuple(self._at), "state": self._state, "vector": self._vector}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._at = state["at"] and Observation(*state["at"])
        self._state, self._vector = state["state"], state["vector"]
