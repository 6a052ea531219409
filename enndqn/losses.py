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
    cut_gap: float = setting(
        0.0, "Cut an n-step return at an action that falls this far short of the best; 0 never."
    )
    advantage: float = setting(
        0.0, "Lower a target by this share of its action's shortfall.", 0, 0.95
    )
    cap_values: bool = setting(False, "While every reward is negative, no state is worth over 0.")


class Loss(Part, ABC):
    """By default the network reads an observation, and gives a value for each action."""

    settings = LossSettings()  # The agent puts its own here.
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
        settings, trail = self.settings, batch.as_trail()
        chooser = online(trail.next_x, z) if settings.double_q else None
        next_q = target(trail.next_x, z)
        best = best_value(next_q, trail.next_legal, chooser)
        shape = trail.reward.shape  # steps, batch
        next_q, best = next_q.unflatten(1, shape), best.unflatten(1, shape)
        worth = _at_most(best[:, -1], batch.ceiling)  # of the next state
        for step in range(shape[0], 0, -1) if batch.trail else ():
            # A small gap is noise, which the max would turn into value at every step. A large one
            # is this index's hope in another action. Among costs, that noise is the only hope.
            value, action = best[:, step - 1], trail.action[step]
            taken = select(next_q[:, step - 1], action)
            follows = (action >= 0) & (value > 0) & (value - taken < settings.cut_gap * (1 + value))
            if step < shape[0]:
                taken = trail.reward[step] + trail.discount[step] * worth
            else:  # The action's own value, before advantage learning widened its gap.
                taken = taken + settings.advantage * (value - taken)
            worth = _at_most(torch.where(follows, taken, value), batch.ceiling)
        goal = batch.reward + batch.discount * worth
        if batch.signature is not None:
            goal = goal + z @ batch.signature.T
        if not settings.advantage:
            return goal
        q = target(batch.x, z)  # Advantage learning (Bellemare et al., 2016) widens the gaps.
        return goal - settings.advantage * (best_value(q, batch.legal) - select(q, batch.action))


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


def best_value(q: Tensor, legal: Tensor | None = None, chooser: Tensor | None = None) -> Tensor:
    """The max over legal actions, for each index: [indices, batch, actions] -> [indices, batch].

    Args:
        legal: [batch, actions].
        chooser: For double Q, the values that pick the action in place of `q`.
    """
    ranking = q if chooser is None else chooser
    if legal is not None:
        ranking = ranking.masked_fill(~legal, -torch.inf)
    return ranking.amax(-1) if chooser is None else select(q, ranking.argmax(-1))


def _at_most(values: Tensor, ceiling: Tensor | None) -> Tensor:
    return values if ceiling is None else values.minimum(ceiling)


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
