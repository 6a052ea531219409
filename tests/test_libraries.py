"""Behaviour of our dependencies that the code leans on, and that no other test would single out."""

import numpy as np
import pytest
import torch

from enndqn.storage.checkpoints import pack, unpack


def test_numpy_values_load_as_data_only_once_packed():
    state = {"array": np.arange(3, dtype=np.uint32), "nested": [(np.float32(0.1), np.int64(2))]}
    torch.save(state, "raw.pt")
    with pytest.raises(Exception, match="Weights only load failed"):
        torch.load("raw.pt", weights_only=True)
    torch.save(pack(state), "packed.pt")
    assert repr(unpack(torch.load("packed.pt", weights_only=True))) == repr(state)
