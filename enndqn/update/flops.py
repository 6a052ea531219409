"""The cost of an update, for the paper's plots of performance against compute."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from enndqn.batch import Batch
from enndqn.update.learner import Learner


def count_flops(learner: Learner) -> int:
    """Floating-point operations in the loss and its gradient, by PyTorch's counter.

    It counts matrix products and convolutions, on dense inputs, as the plain path runs them.
    """
    weights, size = learner.weights, learner.settings.batch_size
    online = weights.online.detach().clone().requires_grad_()
    x, zeros = online.new_zeros(size, weights.inputs), online.new_zeros(size)
    batch = Batch(x, zeros.long(), zeros, zeros, x)
    z = learner.enn.sample_index(learner.settings.num_indices, torch.Generator()).to(online.device)
    with FlopCounterMode(display=False) as counter:
        learner.path.loss(online, weights.target, weights.frozen, batch, z, None).backward()
    return counter.get_total_flops()
