import numpy as np
import pytest
import torch

from enndqn.experiments.testbed.problem import Problem
from enndqn.experiments.testbed.training import Training
from enndqn.networks import MLP
from enndqn.settings import configs
from tests.driving import NETS, PLAIN, cli, summary

SMALL = f"{PLAIN} --test_indices 100 --test_draws 100"


def test_the_true_classifier_scores_zero_and_a_coin_scores_its_missing_entropy():
    problem, z = Problem(input_dim=4, data_ratio=1000, temperature=0.1, seed=0), torch.empty(3, 0)

    def oracle(x, z):
        return torch.tensor(problem.classifier.logits(x.numpy())).expand(len(z), -1, -1)

    assert problem.score(oracle, z, draws=120) == pytest.approx((0, 0), abs=1e-9)
    p = problem.classifier.probability(problem.x.numpy())
    gap = np.log(2) + np.mean(p * np.log(p) + (1 - p) * np.log(1 - p))
    coin = problem.score(lambda x, z: torch.zeros(len(z), len(x), 2), z, draws=6000)
    assert coin == pytest.approx((gap, 10 * gap), rel=0.08)
    assert problem.labels.float().mean().item() == pytest.approx(p.mean(), abs=0.02)


@pytest.mark.parametrize(
    ("net", "l2", "steps"),
    [
        ("mlp", 0.1 / 1000, 1000),
        ("ensemble_plus", 0.1 / 1000 / 100, 1000),
        ("hypermodel", 0.1 / 1000, 2000),
        ("epinet", 0.2 * 0.001**0.7, 10_000),
    ],
)
def test_the_configs_follow_the_recipe(net, l2, steps):
    training = Training(**configs.read(f"testbed/{net}")["model"] | {"enn": MLP})
    problem = Problem(input_dim=2, data_ratio=1000, temperature=0.01, seed=0)
    assert (training.l2_for(problem), training.steps_for(problem)) == pytest.approx((l2, steps))


@pytest.mark.parametrize("net", NETS)
def test_every_shipped_config_runs(net):
    cli(f"testbed --config testbed/{net} {SMALL} --model.steps 3 --out run")
    assert summary("run")["enn"] == net
    assert 0 < summary("run")["kl_marginal"] < summary("run")["kl_joint"]


def test_more_data_lowers_the_kl_and_the_saved_config_repeats_a_run():
    for ratio in (1, 100):
        cli(
            f"testbed --config testbed/mlp {SMALL} --model.steps 200 "
            f"--data_ratio {ratio} --out {ratio}"
        )
    cli("testbed --config 1/config.yaml --out again")
    assert summary("100")["kl_joint"] < summary("1")["kl_joint"] / 3
    assert summary("again")["kl_joint"] == summary("1")["kl_joint"]
    with pytest.raises(SystemExit):
        cli("testbed --config 1/config.yaml --out 100")
    assert summary("100")["data_ratio"] == 100
