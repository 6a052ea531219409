"""What the network's outputs mean: action values (section 6) or a reward's logits (section 5)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from enndqn import losses
from enndqn.batch import Batch, Labelled
from enndqn.envs.spaces import Spaces
from enndqn.errors import UserError
from enndqn.sparse import Inputs

Function: TypeAlias = Callable[[Inputs, Tensor], Tensor]  # f(x, z)


@dataclass(frozen=True)
class TemporalDifference:
    """The network reads an observation and gives a value for each action."""

    double_q: bool = False
    huber: bool = False

    def shape(self, spaces: Spaces) -> tuple[int, int]:
        """The network's numbers of inputs and outputs."""
        return spaces.size, spaces.actions

    def values(self, network: Function, observations: Tensor, z: Tensor) -> Tensor:
        """[batch, observation size] -> [indices, batch, actions]."""
        return network(observations, z)

    def loss(
        self, online: Function, target: Function, batch: Batch | Labelled, z: Tensor
    ) -> Tensor:
        assert isinstance(batch, Batch)
        with torch.no_grad():
            chooser = online(batch.next_x, z) if self.double_q else None
            next_q = target(batch.next_x, z)
            goal = losses.td_target(batch.reward, batch.discount, next_q, batch.next_legal, chooser)
        return losses.td_loss(online(batch.x, z), batch.action, goal, self.huber)


@dataclass(frozen=True)
class CrossEntropy:
    """An observation has a row for each arm. The network reads one and gives two logits."""

    arms: int = 1

    def shape(self, spaces: Spaces) -> tuple[int, int]:
        if spaces.images or len(spaces.natural_shape) != 2 or spaces.natural_shape[0] != self.arms:
            raise UserError(
                "model.loss cross_entropy needs observations of shape [actions, features], as in "
                "enndqn/NeuralBandit-v0. Use td for this environment."
            )
        return spaces.natural_shape[1], 2

    def values(self, network: Function, observations: Tensor, z: Tensor) -> Tensor:
        """Each arm's log-odds of reward. As probabilities, hundreds of arms would round to 1."""
        logits = network(observations.unflatten(1, (self.arms, -1)).flatten(0, 1), z)
        return (logits[..., 1] - logits[..., 0]).unflatten(1, (-1, self.arms))

    def loss(
        self, online: Function, target: Function, batch: Batch | Labelled, z: Tensor
    ) -> Tensor:
        share = batch.share if isinstance(batch, Labelled) else None
        return losses.cross_entropy(online(batch.x, z), batch.reward, share)


Objective: TypeAlias = TemporalDifference | CrossEntropy


def objective_for(
    loss: str, spaces: Spaces, double_q: bool = False, huber: bool = False
) -> Objective:
    return TemporalDifference(double_q, huber) if loss == "td" else CrossEntropy(spaces.actions)
