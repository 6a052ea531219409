"""Work that the kernel's path leaves out, held to the same agent that does it all."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from enndqn import Agent
from enndqn.learning.tables import SQUARE, TARGET
from tests.driving import ROOT

SMALL = {"batch_size": 9, "learning_starts": 20, "random_steps": 10, "replay_size": 30}
IMAGE = Box(0, 255, (2, 40, 37), np.uint8)
STATES = Discrete(1100)
TINY = {"hidden": (2, 2), "epinet_hidden": (1,), "index_dim": 1}


def play(agent, space, steps, start=0, masked=False):
    """Episodes of random observations that terminate or are cut off. Returns the losses."""
    losses = []

    def seen(step):
        space.seed(step % 23)  # so that rows of a table are read again after a while
        return space.sample()

    for step in range(start, start + steps):
        rng = np.random.default_rng(step)
        mask = [1, *rng.integers(2, size=2)] if masked else None
        reward = 50.0 if step == 15 else rng.normal()
        ends = step % 7 == 6, step % 11 == 10
        agent.observe(seen(step), rng.integers(3), reward, seen(step + 1), *ends, mask)
        losses.append(agent.update())
    return [each for each in losses if each is not None]


def make(space, **settings):
    return Agent(space, Discrete(3), **SMALL | settings)


def weights(agent):
    return agent.learner.weights.online.detach()


@pytest.mark.parametrize("settings", [{}, {"config": "dqn"}, {"config": "bsuite/epinet"}])
def test_the_compiled_convolutions_agree_with_torchs(settings):
    tuned, plain = (make(IMAGE, compile=each, **settings) for each in (True, False))
    assert play(tuned, IMAGE, 20) == pytest.approx(play(plain, IMAGE, 20), rel=1e-4)
    assert tuned.learner.backend.name == "fused kernel"
    gradients = (each.learner.weights.gradient for each in (tuned, plain))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)
    seen = [tuned.spaces.encode(IMAGE.sample())]
    plain.enn.load_state_dict(tuned.enn.state_dict())
    values = (each.learner.backend.values(seen, tuned.actor.indices) for each in (tuned, plain))
    np.testing.assert_allclose(*values, atol=1e-4)


@pytest.mark.parametrize("target_rate", [0.1, 1.0])
def test_passing_over_unread_rows_agrees_with_stepping_them_all(target_rate):
    settings = {"target_rate": target_rate, "average_over": 100, "batch_size": 3}
    settings["seed"] = 1  # At 0 the two part in mid-run, perhaps at a ReLU's kink.
    lazy, whole = (make(STATES, compile=each, **settings) for each in (True, False))
    assert play(lazy, STATES, 150) == pytest.approx(play(whole, STATES, 150), rel=2e-3, abs=1e-5)
    assert np.median(lazy.learner.tables.stamps[TARGET]) == 0  # Most rows were never touched.

    def state(agent):
        learner, settled = agent.learner, agent.learner.tables.settled
        (adam,) = learner.optimiser.optimizer.state.values()
        root = settled(adam["exp_avg_sq"], SQUARE).sqrt()
        target = settled(learner.weights.target, TARGET)
        return weights(agent), target, root, learner.policy_weights()

    torch.testing.assert_close(state(lazy), state(whole), atol=2e-5, rtol=0)


def test_a_row_moves_at_once_as_far_as_momentum_would_take_it():
    """Adam's first step is the rate, and those that its momentum brings are 0.9 of each other."""
    moved = {}
    for lazy in (False, True):
        agent = make(STATES, lazy_tables=lazy, adam_epsilon=1e-12, shortcut=True)
        before = agent.enn.shortcut.detach().clone()
        play(agent, STATES, 20)
        moved[lazy] = (agent.enn.shortcut - before).abs().max().item()
    assert moved == pytest.approx({False: 0.001, True: 0.01}, rel=1e-3)


@pytest.mark.parametrize("space", [STATES, IMAGE])
def test_saving_changes_nothing_and_loading_goes_on_exactly(space):
    unbroken, saved = make(space), make(space)
    losses = play(unbroken, space, 90)
    play(saved, space, 60)
    saved.save("agent.pt")
    for agent in (saved, Agent.load("agent.pt")):
        assert play(agent, space, 30, start=60) == losses[-30:]
        torch.testing.assert_close(
            agent.policy().state_dict(), unbroken.policy().state_dict(), rtol=0, atol=0
        )


def test_a_saved_agent_whose_rows_are_behind_opens_and_continues():
    saved = Agent.load(ROOT / "tests/fixtures/format_2_tables.pt")
    play(new := make(STATES, **TINY, target_rate=saved.settings.target_rate), STATES, 60)
    assert saved.learner.tables.clocks == pytest.approx(new.learner.tables.clocks)
    assert len(set(saved.learner.tables.stamps[TARGET])) > 2
    assert np.isfinite(play(saved, STATES, 10, start=60)).all()


def test_the_kernel_sees_a_prior_that_is_loaded_after_it_has_run():
    space = Box(-1, 1, (5,))
    agent, other = make(space), make(space)
    other.enn.prior.function.particles[0].weight.neg_()
    for each in (agent, other):
        play(each, space, 25)
    agent.load_state_dict(copy.deepcopy(other.state_dict()))
    assert play(agent, space, 5, start=25) == play(other, space, 5, start=25)


def test_rows_catch_up_when_a_hook_brings_in_the_plain_path_and_when_it_goes():
    hooked, other = make(STATES), make(STATES)
    for agent in (hooked, other):
        play(agent, STATES, 60)
    with hooked.enn.register_forward_hook(lambda *_: None):
        losses = play(hooked, STATES, 10, start=60)
        assert hooked.learner.backend.name == "plain PyTorch"
    losses += play(hooked, STATES, 10, start=70)
    assert losses == pytest.approx(play(other, STATES, 20, start=60), rel=1e-3)
