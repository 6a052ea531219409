"""A classification problem whose true label distribution is known."""

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from enndqn.envs.generative import RandomClassifier
from enndqn.errors import require_between
from enndqn.metrics import JointKL, MarginalKL
from enndqn.networks import ENN

TAU = 10
CHUNK = 50  # draws scored at a time, which bounds the memory of 1,000 indices


class Problem:
    """The seed alone picks the classifier, its training data and its test draws."""

    def __init__(self, input_dim: int, data_ratio: int, temperature: float, seed: int) -> None:
        require_between("data_ratio", data_ratio, 1)
        require_between("input_dim", input_dim, 1)
        require_between("input_dim² × data_ratio", input_dim**2 * data_ratio, 1, 10**9)
        self.input_dim, self.data_ratio, self.temperature = input_dim, data_ratio, temperature
        classifier, data, self._test_seed = np.random.SeedSequence(seed).spawn(3)
        self.classifier = RandomClassifier(
            input_dim, temperature, np.random.default_rng(classifier)
        )
        rng = np.random.default_rng(data)
        x = rng.standard_normal((input_dim * data_ratio, input_dim), np.float32)
        self.x, self.labels = torch.from_numpy(x), _labels(self.classifier.logits(x), rng)

    @torch.no_grad()
    def score(self, enn: ENN, z: Tensor, draws: int) -> tuple[float, float]:
        """Marginal and joint KL. A draw fills τ slots from two anchors, with replacement."""
        rng = np.random.default_rng(self._test_seed)
        marginal, joint = MarginalKL(), JointKL()
        for start in range(0, draws, CHUNK):
            count = min(CHUNK, draws - start)
            anchors = rng.standard_normal((2 * count, self.input_dim), np.float32)
            slots = 2 * np.arange(count)[:, None] + rng.integers(2, size=(count, TAU))
            true_logits = self.classifier.logits(anchors)[slots]  # [draws, τ, 2]
            logits = enn(torch.tensor(anchors), z)[:, slots]  # [indices, draws, τ, 2]
            truth, labels = torch.from_numpy(true_logits), _labels(true_logits, rng)
            joint.update(logits, truth, labels)
            marginal.update(logits[:, :, 0], truth[:, 0], labels[:, 0])
        return marginal.compute().item(), joint.compute().item()


def _labels(logits: np.ndarray, rng: np.random.Generator) -> Tensor:
    chance = expit(logits[..., 1] - logits[..., 0])
    return torch.from_numpy((rng.random(chance.shape) < chance).astype(np.int64))
