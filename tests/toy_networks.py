"""Networks, losses, rules and callbacks such as a user might write."""

import torch
from lightning.pytorch import Callback
from torch import nn

from enndqn.exploration import Exploration
from enndqn.losses import TemporalDifference
from enndqn.networks import ENN


class Linear(ENN):
    def __init__(self, inputs, outputs, generator, index_dim: int = 2):
        super().__init__()
        shape = (index_dim + 1, inputs, outputs)
        self.weight = nn.Parameter(0.1 * torch.randn(shape, generator=generator))

    def sample_index(self, n, generator=None):
        return torch.randn(n, len(self.weight) - 1, generator=generator)

    def forward(self, x, z):
        return x @ (self.weight[0] + torch.tensordot(z, self.weight[1:], 1))


class Branching(Linear):
    def forward(self, x, z):
        return super().forward(x if x.sum() > 0 else -x, z)


class Features(nn.Sequential):
    def __init__(self, inputs: int = 3):
        super().__init__(nn.Flatten(), nn.Linear(inputs, 16), nn.Dropout(0.5), nn.Tanh())


class Counting:
    calls = 0

    def state_dict(self):
        return {"calls": self.calls}


class Counted(Counting, TemporalDifference):
    def loss(self, *arguments):
        self.calls += 1
        return super().loss(*arguments) / self.calls


class Restless(Counting, Exploration):
    def scores(self, values, rng):
        self.calls += 1
        return values[0] + rng.normal(size=values.shape[1]) * (self.calls % 3)


class SaveEachRank(Callback):
    def on_train_end(self, trainer, module):
        torch.save(module.state_dict(), f"rank{trainer.global_rank}.pt")


class Known(ENN):
    """The actions are worth x, 0 and z, where z is −1 for three indices in four, or else 3."""

    def __init__(self, inputs, outputs, generator):
        super().__init__()
        self.one = torch.nn.Parameter(torch.ones(1))

    def sample_index(self, n, generator=None):
        return torch.where(torch.arange(n) % 4 == 3, 3.0, -1.0)

    def forward(self, x, z):
        return torch.stack(torch.broadcast_tensors(x[:, 0] * self.one, 0 * x[:, 0], z[:, None]), -1)
