"""An epistemic network that predicts rewards, with its replay and learner."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Generator, Tensor

from enndqn.bandit.settings import BanditSettings
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import Diverged, UserError
from enndqn.heads import Heads
from enndqn.learning.learner import Learner
from enndqn.networks import Epinet
from enndqn.networks.priors import calibrate_priors
from enndqn.networks.sparse import densify
from enndqn.replay.ring import Replay
from enndqn.runtime.seeds import derive

NO_PIXELS = np.zeros(0, np.uint8)
DRAWS = 64  # Choices come from these until the next reward, so their chances are exact.
MOST_UPDATES = 20_000  # for one batch of rewards
HEAD_SCALE = 0.2  # At full size, an epinet's first outputs would drown its prior.
# The penalty is λ·(least error + error) ÷ (delay + rewards), like a ridge for noise of that size.
LEAST_ERROR, L2_DELAY = 0.2, 3000  # Without the delay, the first features would vanish.


class RewardModel:
    """Each reward is an episode of one step, so the TD loss is its squared error."""

    def __init__(self, settings: BanditSettings, inputs: int, outputs: int) -> None:
        self.settings, self.inputs, self.outputs, self.count = settings, inputs, outputs, 0
        spaces = Spaces.of(Box(-np.inf, np.inf, (inputs,)), Discrete(outputs))
        self.learner = Learner(spaces, settings)
        self.enn, heads = self.learner.enn, Heads(spaces.choices.heads)
        if isinstance(self.enn, Epinet):
            self.enn.head.last.weight.data *= HEAD_SCALE
            self.learner.weights.target.copy_(self.learner.weights.online.detach())
        self.generator = Generator().manual_seed(derive(settings.seed, "draws"))
        self.replay = Replay(settings, inputs, [], heads, 1, derive(settings.seed, "replay"))
        self._draw_indices()
        self.signatures = self._signatures() if settings.noise else None
        self.error = 0.0  # the running mean of the squared error, up to 1
        self.rewards = {"low": 0.0, "high": 0.0, "mean": 0.0, "unit": 1.0, "until": 0}

    def _draw_indices(self) -> None:
        """[DRAWS, acting_indices, ...]. Opposite pairs stay in one draw."""
        z = self.enn.sample_index(self.settings.acting_indices * DRAWS, self.generator)
        self.indices = z.unflatten(0, (-1, DRAWS)).transpose(0, 1).contiguous()

    def _signatures(self) -> Tensor:
        """Under index z, a row's reward has the noise cᵀz. This is each row's c."""
        if self.indices.ndim != 3 or not self.indices.is_floating_point():
            raise UserError("noise needs a network whose index is a normal vector. Set noise=0.")
        shape = self.replay.rows, self.indices.shape[2]
        directions = torch.nn.functional.normalize(torch.randn(shape, generator=self.generator))
        return self.settings.noise * directions

    def add(self, x: np.ndarray, outputs: np.ndarray, rewards: np.ndarray) -> None:
        for row, output, reward in zip(x, outputs.tolist(), rewards.tolist(), strict=True):
            self.replay.add(0, Observation(row, NO_PIXELS, None), output, reward, None)
        self.count += len(x)

    def rewrite(self, numbers: np.ndarray) -> None:
        """Replace the first inputs of the rows so far, whose scale has changed."""
        if self.count:
            x = densify(self.replay.inputs(self.replay.newest(self.count)), self.inputs).numpy()
            x[:, : numbers.shape[1]] = numbers
            for row, vector in enumerate(x):
                self.replay.observations.write(row, Observation(vector, NO_PIXELS, None))

    def calibrate(self) -> None:
        x = self.learner.weights.readable(self.replay.inputs(self.replay.newest(256)))
        calibrate_priors(self.enn, x, self.indices[:, 0], lambda moments: moments)

    def train(self, new_rows: int) -> None:
        if self.count >= self.rewards["until"]:
            self._scale_rewards()
        low, high, mean, unit, _ = self.rewards.values()
        held = min(self.count, self.replay.rows)
        l2 = self.settings.l2 * (LEAST_ERROR + self.error) / (L2_DELAY + held)
        for _ in range(min(new_rows * self.settings.updates, MOST_UPDATES)):
            batch = self.replay.batch(rows := self.replay.draw())
            rewards = torch.from_numpy((batch.rewards.numpy().clip(low, high) - mean) / unit)
            batch = batch._replace(rewards=rewards, noise=self._noise(rows))
            if not np.isfinite(loss := self.learner.update(batch, l2)):
                raise Diverged(f"The loss is {loss}")
            theta = self.learner.weights.online.detach().numpy()
            self.error += (min(loss - l2 * float(theta @ theta), 1.0) - self.error) / 50
        self._draw_indices()

    def _noise(self, rows: np.ndarray) -> Tensor | None:
        """It follows what the network cannot fit, so noisy rewards get more exploration."""
        if self.signatures is None:
            return None
        return torch.from_numpy(self.signatures.numpy()[rows] * self.error)

    def _scale_rewards(self) -> None:
        """Standardise them, with a limit on a lone one that is far from all the others."""
        rewards = np.sort(self.replay.held().reward).astype(float)
        low, high = rewards[[0, -1]]
        if len(rewards) > 20 and (span := rewards[-2] - rewards[1]):
            low, high = max(low, rewards[1] - span), min(high, rewards[-2] + span)
        rewards = rewards.clip(low, high)
        self.rewards = {
            "low": float(low),
            "high": float(high),
            "mean": float(np.float32(rewards.mean())),
            "unit": float(np.float32(rewards.std())) if high > low else 1.0,
            "until": self.count + len(rewards) // 64 + 1,
        }

    def values(self, x: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """[rows, inputs], [rows, draws] -> [rows, draws, outputs], at each draw's best index."""
        z, table = self.indices.numpy(), self.learner.backend.table
        if draws.size == 1:
            return table(x, z[draws.item()]).max(0)[None]
        values = np.empty((*draws.shape, self.outputs), np.float32)
        for draw in np.unique(draws):
            where = (draws == draw).nonzero()
            values[where] = table(x[where[0]], z[draw]).max(0)
        return values

    def state_dict(self) -> dict[str, Any]:
        return {
            "own": {
                name: getattr(self, name)
                for name in ("count", "indices", "signatures", "error", "rewards")
            },
            "generator": self.generator.get_state(),
            "enn": dict(self.enn.state_dict()),
            "replay": self.replay.state_dict(),
            "learner": self.learner.state_dict(),
            "learner_generator": self.learner.generator.get_state(),
            "optimiser": self.learner.optimiser.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state["own"])
        self.generator.set_state(state["generator"])
        self.enn.load_state_dict(state["enn"])
        self.replay.load_state_dict(state["replay"])
        self.learner.load_state_dict(state["learner"])
        self.learner.generator.set_state(state["learner_generator"])
        self.learner.optimiser.load_state_dict(state["optimiser"])
