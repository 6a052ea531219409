"""The cost of an update, for the paper's plots of performance against compute."""

import copy

import torch
from torch.utils.flop_counter import FlopCounterMode

from enndqn.learning.learner import Learner
from enndqn.replay.batch import Batch, Trail


def count_flops(learner: Learner, size: int, trail_steps: int = 1) -> int:
    """Floating-point operations in the loss and its gradient, by PyTorch's counter.

    It counts matrix products and convolutions, on dense inputs, as the plain path runs them.
    """
    weights = learner.weights
    online = weights.online.detach().clone().requires_grad_()
    x, zeros = online.new_zeros(size, weights.inputs), online.new_zeros(size)
    each = zeros.expand(trail_steps, -1)
    trail = Trail(
        zeros.long().expand(trail_steps + 1, -1), each, each, x.repeat(trail_steps, 1), None
    )
    batch = Batch(x, zeros.long(), zeros, zeros, x).with_trail(trail)
    z = learner.enn.sample_index(learner.settings.num_indices, torch.Generator()).to(online.device)
    # A copy of the loss, since a user's may count its calls.
    with FlopCounterMode(display=False) as counter:
        now, target = (weights.bind(each, weights.frozen) for each in (online, weights.target))
        copy.deepcopy(learner.loss).loss(now, target, batch, z).backward()
    return counter.get_total_flops()
