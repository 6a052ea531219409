"""What `make test-gpu` runs. With TEST_DEVICE=cpu, it checks these tests without a GPU."""

import os
import time

import gymnasium
import numpy as np
import pytest
import torch

import enndqn
from enndqn.runtime.console import quieten
from tests.driving import (
    NETS,
    PLAIN,
    QUICK,
    SMALL,
    assert_same_run,
    checkpoint,
    episodes,
    fit,
    python,
    resume,
    train,
)
from tests.toy_envs import Walk
from tests.toy_networks import Features

DEVICE = os.environ.get("TEST_DEVICE", "cuda")
ON_DEVICE = f"--trainer.accelerator {DEVICE}"
CONFIGS = ["recommended", *(f"bsuite/{net}" for net in NETS)]
PIXELS = "--env.id Toy/Cue-v0 --env.kwargs '{kind: pixels}' --model.read_grids false"

pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="needs a GPU"
)
needs_two = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")


@pytest.mark.parametrize("config", CONFIGS)
def test_it_learns_catch_and_a_step_is_timed(config, capsys):
    fit("run", f"--config {config} --env.id catch/0 --env.max_episodes 50 {ON_DEVICE}")
    start = time.perf_counter()
    run = resume("run", f"--env.max_episodes 500 {ON_DEVICE}")
    step = (time.perf_counter() - start) / (450 * 9)
    with capsys.disabled():
        print(f"\n{config}: {step * 1e3:.2f} ms a step ({run.agent.learner.backend.name})")
    assert DEVICE == "cpu" or run.agent.learner.backend.name == "compiled graph"
    # With no exploration, the MLP may give up on a column. Random play gets −0.6.
    assert episodes("run")["return"][-100:].mean() > (0.3 if config.endswith("mlp") else 0.7)


@pytest.mark.parametrize(
    "task",
    [
        *(f"--config {config} --env.id catch/0" for config in CONFIGS),
        PIXELS,
        "--env.id Toy/Doors-v0 --model.memory true",
    ],
)
def test_it_resumes_exactly_and_agrees_with_the_cpu(task):
    task += " --trainer.max_steps"
    fit("unbroken", f"{task} 20 {ON_DEVICE}")
    fit("broken", f"{task} 7 {ON_DEVICE}")
    resume("broken", f"--trainer.max_steps 20 {ON_DEVICE}")
    assert_same_run("unbroken", "broken")
    fit("cpu", f"{task} 20 {PLAIN}")
    weights = (checkpoint(folder)["state_dict"] for folder in ("cpu", "unbroken"))
    torch.testing.assert_close(*weights, atol=5e-3, rtol=0)


def test_a_run_moves_between_the_cpu_and_the_device(capsys):
    quieten()
    fit("run", f"--env.id catch/0 --env.max_episodes 20 {PLAIN}")
    resume("run", f"--env.max_episodes 30 {ON_DEVICE}")
    resume("run", "--env.max_episodes 40")
    assert capsys.readouterr().err.count("resuming on") == 2 * (DEVICE != "cpu")
    assert list(episodes("run").step) == list(range(9, 361, 9))


def test_after_a_fit_the_agent_is_on_one_device_and_goes_on_learning():
    agent = train(enndqn.ENNDQN(**SMALL), accelerator=DEVICE).lightning_module.agent
    before = agent.enn.base[0].weight.clone()
    assert np.isfinite(agent.update())
    assert agent.device == before.device and not agent.enn.base[0].weight.equal(before)


def learns_in_a_loop(**settings):
    env = gymnasium.make("Toy/Cue-v0")
    agent = enndqn.Agent(env.observation_space, env.action_space, **settings)
    for seed in range(500):
        seen = env.reset(seed=seed)[0]
        action = agent.act(seen)
        agent.observe(seen, action, env.step(action)[1], seen, True, False)
        agent.update()
    return enndqn.evaluate(agent.policy(), env)["mean_return"] == 1


def test_a_loop_learns_with_a_torso_that_is_already_on_the_device():
    assert learns_in_a_loop(device=DEVICE, torso=Features().to(DEVICE))


@needs_two
def test_a_loop_learns_on_the_second_gpu():
    assert learns_in_a_loop(device="cuda:1")


def test_training_goes_on_after_a_failed_capture():
    task = f"--model.enn tests.toy_networks.Branching {ON_DEVICE} --trainer.max_steps 9"
    learner = fit("run", f"{QUICK} {task}").agent.learner
    assert (learner.backend.name, learner.updates) == ("plain PyTorch", 9)
    assert enndqn.Agent(Walk.observation_space, Walk.action_space, device=DEVICE).act([0, 0]) < 2


@needs_two
def test_two_gpus_share_weights():
    ranks = "--trainer.devices 2 --trainer.strategy ddp --env.max_episodes 60"
    done = python(f"-m enndqn fit {ranks} --trainer.callbacks tests.toy_networks.SaveEachRank")
    assert done.returncode == 0, done.stderr
    first, second = (torch.load(f"rank{rank}.pt", map_location="cpu") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
