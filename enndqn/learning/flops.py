"""The cost of an update, for the paper's plots of performance against compute."""

import copy

import torch
from torch.utils.flop_counter import FlopCounterMode

from enndqn.heads import Heads
from enndqn.learning import update
from enndqn.learning.learner import Learner
from enndqn.replay.batch import Batch


def count_flops(learner: Learner, size: int, steps: int = 1) -> int:
    """Floating-point operations in the loss and its gradient, by PyTorch's counter.

    It counts matrix products and convolutions, on dense inputs, as the plain backend runs them.
    """
    weights, zeros = learner.weights, learner.weights.target.new_zeros
    heads = Heads(learner.spaces.choices.heads)
    x, actions = zeros((steps + 1) * size, weights.inputs), zeros(steps + 1, size, len(heads.sizes))
    batch = Batch(x, None, None, actions, zeros(steps, size), zeros(steps, size), heads, zeros(()))
    z = learner.enn.sample_index(learner.settings.num_indices, torch.Generator()).to(x.device)
    loss = copy.deepcopy(learner.loss)  # since a user's may count its calls
    with FlopCounterMode(display=False) as counter:
        update.gradient(weights.bind, loss, weights.online, weights.target, batch, z, 0)
    return counter.get_total_flops()
