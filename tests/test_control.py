"""Continuous actions, and many discrete ones at once, in every part of the product."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import enndqn
from tests.driving import NETS, PLAIN, QUICK, assert_same_run, cli, episodes, fit, resume, summary
from tests.toy_envs import Cockpit, Dials

COCKPIT = f"--env.id Toy/Cockpit-v0 {QUICK}"
STATES = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)


def mean_error(policy, env):
    """As a share of the dials' range."""
    return abs(policy.predict(STATES).action - env.best(STATES)).mean() / 4


@pytest.mark.parametrize(
    ("kwargs", "steps"),
    [
        ({"dials": 3, "coupling": 0.7}, 12_000),
        pytest.param({"dials": 30}, 7000, marks=pytest.mark.slow),
    ],
)
def test_it_finds_inner_optima_that_depend_on_the_state(kwargs, steps):
    run = fit("run", f'--env.id Toy/Dials-v0 --env.kwargs "{kwargs}" --env.max_steps {steps}')
    assert mean_error(run.agent.policy(), Dials(**kwargs)) < 0.03  # The middle gets 0.13.


def test_it_learns_a_mixed_action_within_its_masks_and_knows_its_value():
    policy = fit("run", "--env.id Toy/Cockpit-v0 --env.max_steps 6000").agent.policy()
    assert enndqn.evaluate(policy)["mean_return"] > 5.9  # of 6
    masks = np.array([[1, 0, 1], [1, 1, 0], [0, 1, 1]])
    guess = policy.predict(np.arange(3), np.hstack([masks, [[1, 1, 0, 1]] * 3]))
    assert guess.action["gear"].tolist() == [1, 2, 3]
    assert guess.mean.shape == guess.std.shape == (3,) and (guess.agreement > 0.7).all()


@pytest.mark.slow
@pytest.mark.parametrize("net", NETS)
def test_each_network_learns_them(net):
    enn = f"--model.enn {net}" + " --model.enn.members 4" * net.startswith("ensemble")
    fit("run", f"--env.id Toy/Dials-v0 {enn} {QUICK} {PLAIN} --env.max_steps 700")
    assert mean_error(enndqn.load("run/checkpoints/last.ckpt"), Dials()) < 0.1


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--model.exploration ucb",
        "--model.exploration ids --model.double_q true",
        "--model.memory true --env.num_envs 2",
        f"--config dqn {PLAIN}",
    ],
)
def test_a_resumed_run_is_the_same_run(flags):
    fit("whole", f"{flags} {COCKPIT} --env.max_steps 120")
    fit("parts", f"{flags} {COCKPIT} --env.max_steps 70")
    resume("parts", "--env.max_steps 120")
    assert_same_run("whole", "parts")
    assert summary("parts")["env_steps"] == 120


def test_it_learns_from_logs_whose_actions_lie_between_levels():
    env, rng = Dials(), np.random.default_rng(0)
    seen, actions = rng.uniform(-1, 1, (1000, 2)), rng.uniform(2, 6, (1000, 2))
    rewards, ends = -np.square(actions - env.best(seen)).mean(1), np.ones(1000, bool)
    agent = enndqn.Agent(env.observation_space, env.action_space)
    steps = {"observations": seen, "actions": actions, "rewards": rewards}
    agent.add_transitions(**steps, next_observations=seen, terminations=ends, truncations=~ends)
    for _ in range(2000):
        agent.update()
    assert mean_error(agent.policy(), env) < 0.03


def test_a_file_of_logs_has_an_array_for_each_part_of_an_action():
    parts = {"gear": [1, 3], "hands.0": [[[0.5, 3]], [[-1, 1]]], "hands.1": [[0, 1], [1, 1]]}
    steps = dict.fromkeys(["observations", "next_observations", "rewards", "truncations"], (0, 0))
    np.savez(
        "logs.npz", **steps, terminations=[1, 1], **{f"actions.{k}": x for k, x in parts.items()}
    )
    agent = fit("run", f"{COCKPIT} --data logs.npz --trainer.max_steps 0").agent
    assert agent.replay.held().action[-2:].tolist() == [[0, 0.75, 2, 0, 1], [2, 0, 1, 1, 1]]


@pytest.mark.parametrize("memory", [False, True])
@pytest.mark.parametrize("runtime", ["torch", pytest.param("onnx", marks=pytest.mark.slow)])
def test_an_export_predicts_the_same_for_any_batch(runtime, memory):
    policy = fit("run", f"{COCKPIT} --model.memory {memory} --env.max_steps 40").agent.policy()
    inputs = [torch.arange(5) % 3, torch.tensor([[1, 0, 1, 1, 1, 0, 1]] * 5)]
    if memory:
        inputs += [policy(*inputs, policy.initial_state(5), torch.zeros(5))[1], torch.ones(5)]
    shapes = {"dynamic_shapes": [{0: torch.export.Dim.DYNAMIC}] * len(inputs)}
    example = tuple(each[:2] for each in inputs)
    if runtime == "torch":
        export = torch.export.export(policy.predictor(), example, **shapes).module()
    else:
        export = torch.onnx.export(policy.predictor(), example, **shapes, verbose=False)
    for ours, theirs in zip(export(*inputs), tree_leaves(policy.predict(*inputs)), strict=True):
        assert ours.dtype == theirs.dtype
        torch.testing.assert_close(ours.float(), theirs.float())  # the network's own precision


def test_a_batchs_state_remembers_an_action_as_act_does():
    env = Cockpit()
    policy = fit("run", f"{COCKPIT} --model.memory true --env.max_steps 150").agent.policy()
    (seen, info), state, reward = env.reset(seed=0), policy.initial_state(), 0.0
    for _ in range(3):
        guess, state = policy.predict([seen], [info["action_mask"]], state, [reward])
        action = policy.act(seen, info["action_mask"])
        np.testing.assert_allclose(guess.action["hands"][0][0], action["hands"][0], atol=1e-3)
        seen, reward, *_, info = env.step(action)
        policy.observe(action, reward)


def test_a_report_takes_such_a_run():
    fit("run", f"{COCKPIT} --env.max_steps 60")
    cli("report run")
    assert "Cockpit" in Path("run/report/index.html").read_text()


@pytest.mark.parametrize(
    ("task", "length"),
    [("--env.id Hopper-v5", None), ("--config dm_control --env.id dm_control/cheetah-run-v0", 500)],
)
def test_mujocos_tasks_need_only_their_ids_and_resume_exactly(task, length):
    fit("whole", f"{task} {QUICK} --env.max_steps 520")
    fit("parts", f"{task} {QUICK} --env.max_steps 45")
    resume("parts", "--env.max_steps 520")
    assert_same_run("whole", "parts")
    assert length in (None, episodes("whole").step[0])


@pytest.mark.slow
def test_it_swings_a_pendulum_up():
    policy = fit("run", "--env.id Pendulum-v1 --env.max_steps 8000").agent.policy()
    assert enndqn.evaluate(policy)["mean_return"] > -250  # Random actions get −1,200.
