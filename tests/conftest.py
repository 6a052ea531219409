import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from tests import toy_envs  # noqa: F401  registers the Toy/ ids

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_configure(config):
    """Compiled graphs outlive a test run, without going into the user's own cache."""
    os.environ["XDG_CACHE_HOME"] = str(config.cache.mkdir("enndqn"))
    os.environ["OMP_NUM_THREADS"] = "1"
    os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
    # Ray stays on loopback, and sends no usage report.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    paths = config.rootpath, *map(Path, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    # For tests.toy_envs in other processes.
    os.environ["PYTHONPATH"] = os.pathsep.join(str(each.absolute()) for each in paths)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def mnist_dir(tmp_path_factory):
    """Thirty made-up digits in MNIST's format. Pixel 0 is 200, and pixel 1 is the label."""
    folder, rng = tmp_path_factory.mktemp("mnist"), np.random.default_rng(0)
    labels = np.arange(30, dtype=np.uint8) % 10
    images = rng.integers(256, size=(30, 28, 28), dtype=np.uint8)
    images[:, 0, 0], images[:, 0, 1] = 200, labels
    for part in ("train", "t10k"):
        contents = {
            "images-idx3": struct.pack(">IIII", 2051, 30, 28, 28) + images.tobytes(),
            "labels-idx1": struct.pack(">II", 2049, 30) + labels.tobytes(),
        }
        for kind, content in contents.items():
            (folder / f"{part}-{kind}-ubyte.gz").write_bytes(gzip.compress(content))
    return str(folder)
