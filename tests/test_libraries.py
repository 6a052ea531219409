"""Behaviour of our dependencies that the code leans on, and that no other test would single out."""

import lightning
import numpy as np
import pytest
import torch

from enndqn.checkpoints import pack, unpack


class Counting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.events = torch.nn.Parameter(torch.zeros(1)), []

    def training_step(self, batch):
        self.events.append("step")
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


class Unsized:
    def __init__(self, events):
        self.events = events

    def __iter__(self):
        while True:
            self.events.append("sample")
            yield torch.zeros(1)


class Sized(Unsized):
    def __len__(self):
        return 10**12


@pytest.mark.parametrize(
    ("stream", "start"), [(Sized, ["sample", "step"]), (Unsized, ["sample", "sample"])]
)
def test_lightning_fetches_ahead_only_from_a_stream_with_no_length(stream, start):
    module = Counting()
    lightning.Trainer(max_steps=2, barebones=True, accelerator="cpu").fit(
        module, stream(module.events)
    )
    assert module.events[:2] == start


def test_numpy_values_load_as_data_only_once_packed():
    state = {"array": np.arange(3, dtype=np.uint32), "nested": [(np.float32(0.1), np.int64(2))]}
    torch.save(state, "raw.pt")
    with pytest.raises(Exception, match="Weights only load failed"):
        torch.load("raw.pt", weights_only=True)
    torch.save(pack(state), "packed.pt")
    assert repr(unpack(torch.load("packed.pt", weights_only=True))) == repr(state)
