"""The paper's losses as pure functions. Each is a mean over indices and data, as in eq. 8."""

import torch
from torch import Tensor
from torch.nn.functional import huber_loss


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
