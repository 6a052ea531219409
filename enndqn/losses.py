"""What a network's outputs mean, and the loss for each meaning. Subclass one for your own.

A loss is a mean over indices and data, as in eq. 8.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import UserError
from enndqn.networks.sparse import Inputs
from enndqn.replay.batch import Batch, Labelled, merge_repeats
from enndqn.settings.groups import Group, setting
from enndqn.settings.parts import Blueprint, Kind, Part

__all__ = ["CrossEntropy", "Loss", "TemporalDifference", "select"]

Function: TypeAlias = Callable[[Inputs, Tensor], Tensor]  # f(x, z)


@dataclass(frozen=True)
class LossSettings(Group):
    loss: Any = setting("td", "td; cross_entropy, for bandits that pay 0 or 1; or your own Loss.")
    double_q: bool = setting(False, "Let the online network choose the target's action.")
    huber: bool = setting(False, "Huber's loss, with a threshold of 1, for the squared TD error.")


class Loss(Part, ABC):
    """By default the network reads an observation, and gives a value for each action."""

    settings = LossSettings()  # The agent puts its own here.
    tempered = False  # whether the prior and λ follow the environment's temperature
    refuses: tuple[str, ...] = ("double_q", "huber")  # settings that it would have to ignore

    @abstractmethod
    def loss(self, online: Function, target: Function, batch: Any, z: Tensor) -> Tensor:
        """One number. The networks map inputs and z to [indices, batch, outputs]."""

    def shape(self, spaces: Spaces) -> tuple[int, int]:
        """The network's numbers of inputs and outputs."""
        return spaces.size, spaces.actions

    def values(self, network: Function, observations: Tensor, z: Tensor) -> Tensor:
        """[batch, observation size] -> [indices, batch, actions]."""
        return network(observations, z)

    def stored(
        self, observation: Observation, action: int, reward: float, reached: Observation | None
    ) -> tuple[Observation, Observation | None]:
        """What the replay keeps of a step's two observations."""
        return observation, reached

    def compact(self, batch: Batch, indices: int) -> Batch | Labelled:
        """A batch with the same loss that is cheaper to learn from."""
        return batch

    @property
    def is_shipped(self) -> bool:
        """Only then may a fast path stand in for it."""
        return type(self) in (TemporalDifference, CrossEntropy) and "loss" not in vars(self)

    def identity(self) -> Any:
        """All that a shipped loss's graph depends on."""
        own = [each.name for each in fields(LossSettings)[1:]]
        return type(self).__name__, [getattr(self.settings, name) for name in own]

    def meaning(self) -> Blueprint | str:
        """What a policy needs of it: a shipped loss, if that reads the outputs in the same way."""
        for name, cls in [("td", TemporalDifference), ("cross_entropy", CrossEntropy)]:
            if (type(self).shape, type(self).values) == (cls.shape, cls.values):
                return name
        return LOSSES.describe(self)


class TemporalDifference(Loss):
    """The TD loss of section 2.4, each index against its own target."""

    refuses = ()

    def loss(self, online: Function, target: Function, batch: Batch, z: Tensor) -> Tensor:
        goal = self.targets(online, target, batch, z)
        return td_loss(online(batch.x, z), batch.action, goal, self.settings.huber)

    @torch.no_grad()
    def targets(self, online: Function, target: Function, batch: Batch, z: Tensor) -> Tensor:
        """What the values of the actions taken should be: [indices, batch]."""
        chooser = online(batch.next_x, z) if self.settings.double_q else None
        next_q = target(batch.next_x, z)
        return td_target(batch.reward, batch.discount, next_q, batch.next_legal, chooser)


class CrossEntropy(Loss):
    """Section 5. An observation has a row for each arm; the network maps one to two logits."""

    tempered = True
    refuses = (*Loss.refuses, "n_steps", "normalise_rewards", "normalise_observations")
    arms = 1

    def loss(
        self, online: Function, target: Function, batch: Batch | Labelled, z: Tensor
    ) -> Tensor:
        share = batch.share if isinstance(batch, Labelled) else None
        return cross_entropy(online(batch.x, z), batch.reward, share)

    def shape(self, spaces: Spaces) -> tuple[int, int]:
        self.arms = spaces.actions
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

    def stored(
        self, observation: Observation, action: int, reward: float, reached: Observation | None
    ) -> tuple[Observation, None]:
        """Only the arm that was pulled."""
        if reward not in (0, 1):
            raise UserError(f"model.loss cross_entropy needs rewards of 0 or 1, not {reward}.")
        arm = observation.vector.reshape(self.arms, -1)[action]
        return Observation(arm, observation.pixels, None), None

    def compact(self, batch: Batch, indices: int) -> Batch | Labelled:
        """With few indices, or on a GPU, finding the repeats would cost what it saves."""
        if self.is_shipped and indices >= 10 and isinstance(batch.x, Tensor) and batch.x.is_cpu:
            return merge_repeats(batch.x, batch.reward)
        return batch

    def identity(self) -> Any:
        return super().identity(), self.arms


LOSSES = Kind(
    "model.loss", Loss, __name__, {"td": "TemporalDifference", "cross_entropy": "CrossEntropy"}
)


def select(values: Tensor, choice: Tensor) -> Tensor:
    """values[..., choice]: [indices, batch, choices], [(indices,) batch] -> [indices, batch]."""
    # Unlike gather, this fuses with its neighbours when compiled, and so does its gradient.
    chosen = choice[..., None] == torch.arange(values.shape[-1], device=values.device)
    return torch.where(chosen, values, 0.0).sum(-1)


def td_target(
    reward: Tensor,
    discount: Tensor,
    next_q: Tensor,
    legal: Tensor | None = None,
    chooser: Tensor | None = None,
) -> Tensor:
    """r + γ·max over legal a' of f_target(s', z), for each index: [indices, batch].

    Args:
        reward: [batch].
        discount: γ, or 0 after termination: [batch].
        next_q: The target network at s': [indices, batch, actions].
        legal: The actions allowed at s': [batch, actions].
        chooser: For double Q, the values that pick a' in place of `next_q`.
    """
    ranking = next_q if chooser is None else chooser
    if legal is not None:
        ranking = ranking.masked_fill(~legal, -torch.inf)
    best = ranking.amax(-1) if chooser is None else select(next_q, ranking.argmax(-1))
    return reward + discount * best


def td_loss(q: Tensor, action: Tensor, target: Tensor, huber: bool = False) -> Tensor:
    """The quadratic TD loss of section 2.4, or Huber's with a threshold of 1."""
    taken = select(q, action)
    return (
        huber_loss(taken, target.detach()) if huber else (taken - target.detach()).square().mean()
    )


def cross_entropy(logits: Tensor, label: Tensor, share: Tensor | None = None) -> Tensor:
    """[indices, batch, classes], [batch], [batch] -> []. The shares sum to 1."""
    each = -select(logits.log_softmax(-1), label)
    return each.mean() if share is None else (each * share).sum(-1).mean()


def l2_penalty(weights: Tensor, strength: Tensor) -> Tensor:
    """ψ(θ) = λ‖θ‖² of eq. 7."""
    return strength * weights.square().sum()
