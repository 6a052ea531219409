"""A policy's uncertainty, and its evaluation on other tasks."""

import json

import gymnasium
import numpy as np
import pytest
import torch

import enndqn
from enndqn import Agent, UserError
from tests.driving import QUICK, SMALL, cli, fit
from tests.toy_envs import Cue, Scripted, Walk
from tests.toy_networks import Known


def known(actions=None, **settings):
    spaces = gymnasium.spaces.Box(-9, 9, (1,)), actions or gymnasium.spaces.Discrete(3, start=5)
    agent = Agent(*spaces, **{"enn": Known, "advantage": 0.0} | settings)
    for reward in (10, 0) * 2:
        agent.observe([0], 5, reward, [0], True, False)  # so that the unit is 10
    return agent.policy()


def test_a_prediction_by_hand():
    guess = known().predict([[1], [4], [4]], [[1, 1, 1], [1, 1, 1], [0, 1, 0]])
    assert guess.action.tolist() == [5, 5, 6]
    assert guess.agreement.tolist() == [0.75, 1, 1]
    np.testing.assert_allclose(guess.mean[:2], [[10, 0, 0], [40, 0, 0]], atol=1e-5)
    np.testing.assert_allclose(guess.std[0], [0, 0, 10 * 3**0.5], atol=1e-4)


def test_values_come_without_the_gaps_that_advantage_learning_adds():
    assert known(advantage=0.5, advantage_limit=0).predict([[4]]).mean.tolist() == [[40, 20, 20]]
    assert known(advantage=0.5, advantage_limit=1).predict([[4]]).mean[0] == pytest.approx(
        [40, 5, 5]
    )


def test_a_continuous_entrys_gaps_are_restored_alike():
    """Under z = 3 the levels are 6, 0 and 3: gaps of 6 and 3, and a spread of 3."""
    policy = known(gymnasium.spaces.Box(4, 6, ()), advantage=0.5, advantage_limit=1)
    assert policy.q_values([6])[3] == pytest.approx([60, 5, 35])
    # Under z = −1 they are −1.5, 0 and −1, and the peak is 1/80 above the middle.
    gaps, spread = np.array([1.5, 0, 1]) + 1 / 80, 2.5 / 3 + 1 / 80
    policy.gaps["limit"] = spread / 2
    counted = np.minimum(gaps, spread) / 2
    assert policy.q_values([-1.5])[0] == pytest.approx(10 * ([-1.5, 0, -1] + counted / 2), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1],), r"must be \(batch, 1\)"),
        (([[np.nan]],), "NaN"),
        (([[1]], [[0, 0, 0]]), "allows no action"),
        (([[1], [2]], [[1, 1, 1]]), "2 observations, and 1 masks"),
    ],
)
def test_a_bad_batch_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        known().predict(*arguments)


def test_a_list_of_dicts_is_a_batch():
    env = Cue("dict")
    policy = Agent(env.observation_space, env.action_space).policy()
    seen = [env.reset(seed=seed)[0] for seed in range(6)]
    assert policy.predict(seen).action.tolist() == [policy.act(each) for each in seen]


@pytest.mark.parametrize("runtime", ["torch", pytest.param("onnx", marks=pytest.mark.slow)])
def test_an_export_predicts_the_same_for_any_batch(runtime):
    policy = fit("run", f"{QUICK} --env.id Toy/Walk-v0 --trainer.max_steps 20").agent.policy()
    x, mask = torch.rand(7, 2) * 100, torch.tensor([[1, 1]] * 5 + [[0, 1], [1, 0]])
    shapes = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}] * 2}
    if runtime == "torch":
        export = torch.export.export(policy.predictor(), (x[:2], mask[:2]), **shapes).module()
    else:
        export = torch.onnx.export(policy.predictor(), (x[:2], mask[:2]), **shapes, verbose=False)
    torch.testing.assert_close(tuple(export(x, mask)), tuple(policy.predict(x, mask)))


def test_evaluate_reports_an_episodes_own_figures():
    env = Scripted(info=lambda self: {"is_success": self.cue == 1, "episode": {"cost": 3}})
    policy = Agent(env.observation_space, env.action_space, **SMALL).policy()
    env.pay = lambda action: float(env.cue)
    figures = enndqn.evaluate(policy, env, episodes=30)
    assert 0 < figures["mean_return"] == figures["is_success"] < 1 and figures["mean_cost"] == 3
    with pytest.raises(UserError, match="does not fit"):
        enndqn.evaluate(policy, Walk())


def test_the_command_tries_a_changed_task_as_python_does(capsys):
    fit("run", f"{QUICK} --env.id Toy/Walk-v0 --trainer.max_steps 200")
    policy, printed = enndqn.load("run/checkpoints/last.ckpt"), []
    for change in ("", "--env.kwargs '{longest: 3}'"):
        cli(f"evaluate --ckpt_path run/checkpoints/last.ckpt {change}")
        printed.append(json.loads(capsys.readouterr().out.splitlines()[-1]))
    assert printed[0] == enndqn.evaluate(policy) and printed[0]["mean_return"] > 2
    assert printed[1] == enndqn.evaluate(policy, Walk(longest=3)) | {"env": "Toy/Walk-v0"}
