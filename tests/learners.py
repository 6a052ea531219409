"""Learners and made-up batches, for holding one backend to another."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

from enndqn.agent.settings import Settings
from enndqn.envs.spaces import Spaces
from enndqn.heads import Heads
from enndqn.learning.backends import compiler
from enndqn.learning.learner import Learner
from enndqn.networks.priors import priors_of
from enndqn.networks.sparse import Sparse
from enndqn.replay.batch import Batch

INPUTS, SIZE = 31, 37  # neither is a multiple of a vector's width
PLAIN, GRAPH, KERNEL = "plain PyTorch", "compiled graph", "fused kernel"
SEEN = Dict(a=Box(0, 1, (2,)), grid=Box(0, 1, (4, 3, 2)), z=Box(0, 1, (5,)))


def learner(enn, loss="td", actions=3, hooks=None, **settings):
    usual = {"enn": enn, "loss": loss, "num_indices": 7, "target_period": 2}
    space = (
        (Box(0, 1, (1, INPUTS)), Discrete(1))
        if loss == "cross_entropy"
        else (SEEN, Discrete(actions))
    )
    made = Learner(Spaces.of(*space), Settings(**usual | settings))
    for prior in priors_of(made.enn):
        prior.shift.fill_(0.3)
        prior.gain.fill_(1.7)
    made.hooks = hooks
    return made


def jolt(*learners):
    """Or biases and shortcuts would be 0, and the target would be the online network."""
    for each in learners:
        generator, weights = torch.Generator().manual_seed(1), each.weights
        for vector in (weights.online.detach(), weights.target):
            vector += torch.randn(len(vector), generator=generator) / 10


def batch(
    seed,
    steps=1,
    sparse=False,
    masked=False,
    actions=3,
    heads=None,
    size=SIZE,
    noise=0,
    cautious=False,
):
    torch.manual_seed(seed)
    heads, rows = Heads(heads or ((actions, False),)), (steps + 1) * size
    values = torch.randn(rows, 2 if sparse else INPUTS)
    values[::3] = torch.eye(values.shape[1])[0]  # the shortcut reads only one-hot rows
    x = Sparse(torch.randint(INPUTS, (rows, 2)), values) if sparse else values
    taken, legal = [], []
    for levels, continuous in heads.sizes:
        shape = steps + 1, size
        taken.append(
            torch.rand(shape) * (levels - 1) if continuous else torch.randint(levels, shape)
        )
        legal.append((torch.rand(rows, levels) < 0.5) | continuous)
        legal[-1][range(rows), torch.randint(levels, (rows,))] = True
    taken = torch.stack(taken, -1).float()
    taken[1:][torch.rand(steps, size) < 0.3] = -1
    rewards, discounts = torch.rand(2, steps, size).round()
    masks, ceiling = torch.cat(legal, 1) if masked else None, torch.tensor(1.5)
    noise = torch.randn(size, noise) if noise else None
    made = Batch(x, None, masks, taken, rewards, 0.9 * discounts, heads, ceiling, noise)
    return made._replace(caution=torch.rand(size)) if cautious else made


def interpreted(function, example, identity):
    """Runs the traced graph as it is, which leaves out only the C++ compiler's part."""
    traced = compiler._trace(function, example)
    return torch.no_grad()(lambda tensors: traced(*tensors))


def assert_agree(plain, other, name, l2=0.0, updates=5, **data):
    for step in range(updates):
        example = batch(step, **data)
        assert other.update(example, l2) == pytest.approx(plain.update(example, l2), rel=1e-4)
    assert (plain.backend.name, other.backend.name) == (PLAIN, name)
    torch.testing.assert_close(other.weights.online, plain.weights.online, atol=5e-5, rtol=0)
    # Adam's step hides the size of a gradient, but its moments do not.
    states = (each.optimiser.optimizer.state_dict()["state"] for each in (other, plain))
    torch.testing.assert_close(*states, atol=1e-5, rtol=1e-3)
    x, z = np.float32(np.random.default_rng(0).random((150, INPUTS))), plain.enn.sample_index(3)
    tables = (each.backend.table(x, z.numpy()) for each in (plain, other))
    np.testing.assert_allclose(*tables, atol=2e-3)
