"""What a network's outputs mean, and the loss for each meaning. Subclass one for your own.

A loss is a mean over indices and data, as in eq. 8.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import torch
from torch import Tensor

from enndqn import returns
from enndqn.envs.actions import Choice
from enndqn.envs.spaces import Observation, Spaces
from enndqn.errors import UserError
from enndqn.networks.sparse import Inputs
from enndqn.replay.batch import Batch, merge_repeats
from enndqn.settings.groups import Group, setting
from enndqn.settings.parts import Blueprint, Kind, Part

__all__ = ["CrossEntropy", "Loss", "TemporalDifference", "select"]

Function: TypeAlias = Callable[[Inputs, Tensor], Tensor]  # f(x, z)


@dataclass(frozen=True)
class LossSettings(Group):
    loss: Any = setting("td", "td; cross_entropy, for bandits that pay 0 or 1; or your own Loss.")
    double_q: bool = setting(False, "Let the online network choose the target's action.")
    huber: bool = setting(False, "Huber's loss, with a threshold of 1, for the squared TD error.")
    cut_gap: float = setting(
        0.0, "Cut an n-step return at an action that falls this far short of the best; 0 never."
    )
    advantage: float = setting(
        0.0, "Lower a target by this share of its action's shortfall.", 0, 0.95
    )
    advantage_limit: float = setting(0.0, "The most of it that counts, for each entry; 0 all.")
    cap_values: bool = setting(False, "While every reward is negative, no state is worth over 0.")


class Loss(Part, ABC):
    """By default the network reads an observation, and gives a value for each action."""

    settings = LossSettings()  # The learner puts the run's here.
    tempered = False  # whether the prior and λ follow the environment's temperature
    # Settings that it would have to ignore.
    refuses: tuple[str, ...] = tuple(each.name for each in fields(LossSettings)[1:])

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
        self, observation: Observation, action: Choice, reward: float, reached: Observation | None
    ) -> tuple[Observation, Observation | None]:
        """What the replay keeps of a step's two observations."""
        return observation, reached

    def compact(self, batch: Batch, indices: int) -> Batch:
        """A batch with the same loss that is cheaper for a CPU to learn from."""
        return batch

    @property
    def is_shipped(self) -> bool:
        """Only then may a fast backend stand in for it."""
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
        targets = self.targets(online, target, batch, z)
        error = batch.heads.value(online(batch.x, z), batch.actions[0]) - targets
        return returns.td_loss(error, self.settings.huber)[0].mean()

    @torch.no_grad()
    def targets(self, online: Function, target: Function, batch: Batch, z: Tensor) -> Tensor:
        """What the values of the actions taken should be: [indices, batch]."""
        settings, heads, steps = self.settings, batch.heads, len(batch.rewards)
        later, by_step = batch.inputs(1, steps), (-1, batch.size)
        legal: Any = [None] * (steps + 1)
        if batch.masks is not None:
            legal = batch.masks.unflatten(0, by_step)
        first = online(batch.x, z) if settings.advantage else None
        q = [first, *target(later, z).unflatten(1, by_step).unbind(1)]  # [z, batch, outputs]
        choosers: list[Any] = q
        if settings.double_q:
            choosers = [first, *online(later, z).unflatten(1, by_step).unbind(1)]
        best: list[Any] = [None] * len(q)
        taken = best.copy()
        for step, values in enumerate(q):
            if values is not None:
                chosen, best[step] = heads.greedy(choosers[step], legal[step])
                best[step] = heads.value(values, chosen) if settings.double_q else best[step]
                taken[step] = heads.value(values, batch.actions[step])
        record = best, taken, batch.actions[..., 0], batch.rewards, batch.discounts
        spread = None if first is None else heads.spread(first, best[0], legal[0])
        widening = settings.advantage, settings.advantage_limit * len(heads.sizes), spread
        targets = returns.td_target(*record, steps, settings.cut_gap, *widening, batch.ceiling)
        return targets if batch.noise is None else targets + z @ batch.noise.T


class CrossEntropy(Loss):
    """Section 5. An observation has a row for each arm; the network maps one to two logits."""

    tempered = True
    refuses = (*Loss.refuses, "n_steps", "normalise_rewards", "normalise_observations")
    arms = 1

    def loss(self, online: Function, target: Function, batch: Batch, z: Tensor) -> Tensor:
        losses = -select(online(batch.x, z).log_softmax(-1), batch.reward)
        return losses.mean() if batch.share is None else (losses * batch.share).sum(-1).mean()

    def shape(self, spaces: Spaces) -> tuple[int, int]:
        self.arms = spaces.actions
        rows = spaces.natural_shape[:-1]
        if spaces.images or rows != (self.arms,) or not spaces.choices.joint:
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
        self, observation: Observation, action: Choice, reward: float, reached: Observation | None
    ) -> tuple[Observation, None]:
        """Only the arm that was pulled."""
        if reward not in (0, 1):
            raise UserError(f"model.loss cross_entropy needs rewards of 0 or 1, not {reward}.")
        arm = observation.vector.reshape(self.arms, -1)[action]
        return Observation(arm, observation.pixels, None), None

    def compact(self, batch: Batch, indices: int) -> Batch:
        """With few indices, finding the repeats would cost what it saves."""
        if self.is_shipped and indices >= 10 and isinstance(batch.x, Tensor):
            return merge_repeats(batch.x, batch.reward)
        return batch

    def identity(self) -> Any:
        return super().identity(), self.arms


LOSSES = Kind(
    "model.loss", Loss, __name__, {"td": "TemporalDifference", "cross_entropy": "CrossEntropy"}
)


def select(values: Tensor, choice: Tensor) -> Tensor:
    """values[..., choice]: [indices, batch, choices], [(indices,) batch] -> [indices, batch].

    A choice may also be each value's weight, as floats [batch, choices].
    """
    if choice.is_floating_point() and choice.shape == values.shape[1:] and choice.ndim == 2:
        return (values * choice).sum(-1)
    # Unlike gather, this fuses with its neighbours when compiled, and so does its gradient.
    chosen = choice[..., None] == torch.arange(values.shape[-1], device=values.device)
    return torch.where(chosen, values, 0.0).sum(-1)
