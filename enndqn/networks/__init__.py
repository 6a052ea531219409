"""The ENN interface and the six networks of the paper's Table 1."""

from enndqn.networks.base import ENN
from enndqn.networks.dropout import Dropout
from enndqn.networks.ensemble import Ensemble, EnsemblePlus
from enndqn.networks.epinet import Epinet
from enndqn.networks.hypermodel import Hypermodel
from enndqn.networks.mlp import MLP
from enndqn.networks.torso import WithTorso

__all__ = [
    "ENN",
    "MLP",
    "Dropout",
    "Ensemble",
    "EnsemblePlus",
    "Epinet",
    "Hypermodel",
    "WithTorso",
]
