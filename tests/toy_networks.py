"""Networks and callbacks such as a user might write."""

import torch
from lightning.pytorch import Callback
from torch import nn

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


class SaveEachRank(Callback):
    def on_train_end(self, trainer, agent):
        torch.save(agent.state_dict(), f"rank{trainer.global_rank}.pt")
