"""An epistemic network that predicts standardised rewards."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Generator

from enndqn.bandit.encoder import Coded, Encoder
from enndqn.bandit.history import Log
from enndqn.bandit.posterior import DRAWS
from enndqn.bandit.settings import BanditSettings
from enndqn.envs.spaces import Spaces
from enndqn.errors import Diverged, UserError
from enndqn.heads import Heads
from enndqn.learning.learner import Learner
from enndqn.networks import Epinet
from enndqn.networks.priors import calibrate_priors
from enndqn.networks.sparse import Inputs, Sparse
from enndqn.replay.batch import Batch
from enndqn.runtime.seeds import derive

LABEL = 2.5  # the input of a label that is present
HEAD_SCALE = 0.2  # At full size, an epinet's first outputs would drown its prior.
# The penalty is λ·(least error + error) ÷ (delay + rewards), like a ridge for noise of that size.
LEAST_ERROR, L2_DELAY = 0.2, 3000  # Without the delay, the first features would vanish.
SIGNATURES = 1021  # noises, which the rows take in turn


class Network:
    """Its inputs are the standardised numbers, a slot for each label, and a constant.

    Each reward is an episode of one step, so the TD loss is its squared error.
    """

    def __init__(self, settings: BanditSettings, encoder: Encoder, outputs: int) -> None:
        self.settings, self._encoder = settings, encoder
        self._width = encoder.numbers + encoder.slots + 1
        spaces = Spaces.of(Box(-np.inf, np.inf, (self._width,)), Discrete(outputs))
        self.learner, self._heads = Learner(spaces, settings), Heads(spaces.choices.heads)
        self.enn = self.learner.enn
        if isinstance(self.enn, Epinet):
            self.enn.head.last.weight.data *= HEAD_SCALE
        self._generator = Generator().manual_seed(derive(settings.seed, "draws"))
        self.draw_indices()
        self._signatures = self._draw_signatures() if settings.noise else None
        self.error = 0.0  # the running mean of the squared error, up to 1

    def draw_indices(self) -> None:
        """DRAWS plain ones, and DRAWS groups to act under, which keep opposite pairs together."""
        z = self.enn.sample_index(self.settings.acting_indices * DRAWS, self._generator)
        self.groups = z.unflatten(0, (-1, DRAWS)).transpose(0, 1).contiguous().numpy()
        self.indices = self.enn.sample_index(DRAWS, self._generator).numpy()

    def _draw_signatures(self) -> np.ndarray:
        """Under index z, a row's reward has the noise cᵀz. These are the c."""
        if self.indices.ndim != 2 or self.indices.dtype.kind != "f":
            raise UserError("noise needs a network whose index is a normal vector. Set noise=0.")
        normal = torch.randn(SIGNATURES, self.indices.shape[1], generator=self._generator)
        return self.settings.noise * torch.nn.functional.normalize(normal).numpy()

    def _dense(self, rows: Coded) -> np.ndarray:
        numbers, x = self._encoder.numbers, np.zeros((len(rows.slots), self._width), np.float32)
        x[:, :numbers], x[:, -1] = self._encoder.standardised(rows.numbers), 1
        if rows.slots.size:
            row, place = (rows.slots >= 0).nonzero()
            x[row, numbers + rows.slots[row, place] % self._encoder.slots] = LABEL
        return x

    def _twice(self, rows: Coded) -> Inputs:
        """As a batch has them, for a step and its end. Sparse where that is quicker."""
        x = np.tile(self._dense(rows), (2, 1))
        if 3 * (self._encoder.numbers + rows.slots.shape[1] + 1) > self._width:
            return torch.from_numpy(x)
        row, column = np.divmod(found := np.flatnonzero(x != 0), self._width)
        place = np.arange(len(row)) - row.searchsorted(row)
        shape = len(x), 1 << int(place.max()).bit_length()  # Each shape may need its own graph.
        columns, values = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        columns[row, place], values[row, place] = column, x.take(found)
        return Sparse(torch.from_numpy(columns), torch.from_numpy(values))

    def calibrate(self, rows: Coded) -> None:
        x, z = map(torch.from_numpy, (self._dense(rows), self.indices))
        calibrate_priors(self.enn, x, z, lambda moments: moments)

    def learn(self, log: Log, held: int) -> None:
        """One update on rows with standardised rewards, drawn from `held` of them."""
        l2 = self.settings.l2 * (LEAST_ERROR + self.error) / (L2_DELAY + held)
        actions = torch.from_numpy(np.tile(log.outputs[:, None], (2, 1, 1)).astype(np.float32))
        rewards = torch.from_numpy(log.rewards[None].astype(np.float32))
        steps = actions, rewards, torch.zeros_like(rewards)
        batch = Batch(self._twice(log.inputs), None, None, *steps, self._heads)
        if self._signatures is not None:  # It follows the error, so noise brings more exploration.
            noise = self._signatures[log.serials % SIGNATURES] * self.error
            batch = batch._replace(noise=torch.from_numpy(noise))
        if not np.isfinite(loss := self.learner.update(batch, l2)):
            raise Diverged(f"The loss is {loss}")
        theta = self.learner.weights.online.detach().numpy()
        self.error += (min(loss - l2 * float(theta @ theta), 1.0) - self.error) / 50

    def samples(self, rows: Coded) -> np.ndarray:
        """[rows, DRAWS, outputs]."""
        return self.learner.backend.table(self._dense(rows), self.indices).swapaxes(0, 1)

    def optimistic(self, rows: Coded, draws: slice) -> np.ndarray:
        """The best under each group's indices: [rows, draws, outputs]."""
        z = self.groups[draws]
        flat = z.reshape(len(z) * z.shape[1], *z.shape[2:])
        values = self.learner.backend.table(self._dense(rows), flat)
        return values.reshape(*z.shape[:2], *values.shape[1:]).max(1).swapaxes(0, 1)

    @torch.no_grad()
    def take_over(self, old: "Network", rows: Coded) -> bool:
        """Copy a network that has fewer outputs. Returns whether their values survived."""
        saved, self.error = old.enn.state_dict(), old.error
        for name, tensor in self.enn.state_dict().items():
            tensor[tuple(map(slice, saved[name].shape))] = saved[name]
        if self.indices.shape != old.indices.shape:
            return False
        self.indices, self.groups, before = old.indices, old.groups, old.samples(rows)
        return np.allclose(self.samples(rows)[..., : before.shape[-1]], before, atol=1e-4)

    def state_dict(self) -> dict[str, Any]:
        return {
            "own": {name: vars(self)[name] for name in ("indices", "groups", "error")},
            "generator": self._generator.get_state(),
            "enn": dict(self.enn.state_dict()),
            "learner": self.learner.state_dict(),
            "learner_generator": self.learner.generator.get_state(),
            "optimiser": self.learner.optimiser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state["own"])
        self._generator.set_state(state["generator"])
        self.enn.load_state_dict(state["enn"])
        self.learner.load_state_dict(state["learner"])
        self.learner.generator.set_state(state["learner_generator"])
        self.learner.optimiser.load_state_dict(state["optimiser"])
