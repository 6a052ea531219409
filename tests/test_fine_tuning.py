"""A new run that starts from a trained network."""

import numpy as np
import pytest
import torch

import enndqn
from enndqn import UserError
from tests.driving import QUICK, assert_same_run, fit, resume, snapshot, summary

SOURCE = "--init_from source/checkpoints/last.ckpt"


@pytest.fixture
def source():
    line = "--env.id Toy/Walk-v0 --env.kwargs '{longest: 5}' --model.enn.prior_scale 0.5"
    return fit("source", f"{QUICK} {line} --trainer.max_steps 60").agent


@pytest.mark.parametrize("file", ["source/checkpoints/last.ckpt", "policy.pt"])
def test_it_starts_with_the_policys_values_and_a_new_count(source, file):
    source.policy().save("policy.pt")
    before = snapshot("source")
    still = "--trainer.max_steps 0"
    run = fit("new", f"--init_from {file} --env.kwargs '{{at: 3}}' {still}")
    assert run.collector.recipe.kwargs == {"longest": 5, "at": 3}
    ours, theirs = (each.policy().q_values([1, 30]) for each in (run.agent, source))
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
    assert source.scale.standardises and torch.equal(run.agent.scale.gain, source.scale.gain)
    fit("later", f"--init_from {file} --trainer.max_steps 25")
    assert summary("later")["updates"] == 25
    assert snapshot("source") == before


@pytest.mark.parametrize("keep", [False, True])
def test_keeping_the_replay_is_a_choice(source, keep):
    agent = fit("new", f"{SOURCE} --keep_replay {keep} --trainer.max_steps 5").agent
    kept = len(agent.replay.held().reward) - summary("new")["env_steps"]
    assert kept == keep * len(source.replay.held().reward)


def test_it_resumes_exactly_on_its_own(source):
    fit("whole", f"{SOURCE} --trainer.max_steps 50")
    fit("halves", f"{SOURCE} --trainer.max_steps 20")
    resume("source", "--trainer.max_steps 70")
    resume("halves", "--trainer.max_steps 50")
    assert_same_run("whole", "halves")


def test_what_does_not_fit_is_refused_and_the_source_stands(source):
    enndqn.load("source/checkpoints/last.ckpt").save("policy.pt")
    before = snapshot("source")
    for folder, line, message in [
        ("a", f"{SOURCE} --env.id Toy/Cue-v0", "same spaces"),
        ("b", f"{SOURCE} --model.enn.index_dim 3", "model.enn.*init_from"),
        ("c", "--init_from policy.pt --keep_replay true", "only a policy"),
        ("d", "--keep_replay true", "needs init_from"),
        ("source", SOURCE, "source"),
    ]:
        with pytest.raises(UserError, match=message):
            fit(folder, f"{line} --trainer.max_steps 1")
    assert snapshot("source") == before
