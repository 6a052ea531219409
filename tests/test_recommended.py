"""The recommended agent, and each of its ingredients on a case worked by hand."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import enndqn
from enndqn.agent.health import Health
from enndqn.envs import spaces
from enndqn.experiments.fit.arguments import Arguments
from enndqn.learning.reward_scale import RewardScale
from enndqn.networks import Epinet
from enndqn.networks.sparse import Sparse
from enndqn.runtime.console import quieten
from tests.driving import PLAIN, QUICK, ROOT, episodes, fit, summary, train


def test_settings_are_a_config_and_what_the_user_gives():
    Path("recommended").write_text("model: {discount: 0.1}")
    Path("mine.yaml").write_text("model: {discount: 0.5, enn: epinet}")
    Path("old.yaml").write_text("base: paper\nmodel: {clip_rewards: true}")

    def given(line):
        return Arguments(line.split()).settings()["model"]

    bare, paper = given(""), given("--config bsuite/epinet")
    Path("recommended").unlink()
    assert bare == given("--config recommended") == given("--model.enn Epinet")
    assert given("--config mine.yaml") == bare | {"discount": 0.5}
    assert given("--model.enn mlp") == bare | {"enn": given("--config bsuite/mlp")["enn"]}
    assert given("--config old.yaml") == paper != bare
    assert given("--model.batch_size 7 --config bsuite/epinet") == paper | {"batch_size": 7}
    spaces = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    for made, expected in [
        (enndqn.Agent(*spaces), bare),
        (enndqn.Agent(*spaces, enn="epinet"), bare),
        (enndqn.ENNDQN(), bare),
        (enndqn.ENNDQN(Epinet), bare),
        (enndqn.ENNDQN.recommended(), bare),
        (enndqn.ENNDQN(config="bsuite/epinet"), paper),
    ]:
        assert made.settings.to_data() == expected | {"seed": 0}


@pytest.mark.parametrize(
    ("rewards", "unit"),
    [
        ([], 1),
        ([0, 0], 1),
        ([0, -0.001], 1),  # costs, with the goal still to find
        ([0, -0.001, 0.1], 0.1),
        ([-1e-17, -0.04, -0.04], 1),  # 0, but for rounding
        ([-1e-5, -0.04, -0.04], 0.04),
        ([0, -30], 30),
        ([-0.002, -0.001], 0.002),
        ([2, -5, 3], 5),
    ],
)
def test_the_unit_of_rewards(rewards, unit):
    scale = RewardScale()
    for reward in rewards:
        scale.observe(reward)
    assert scale.units.unit == unit


def after_random_steps(rewards, length=1000, **settings):
    """The actions take turns, and each has one reward. Episodes end after `length` steps."""
    spaces = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(len(rewards))
    agent, x = enndqn.Agent(*spaces, **settings), np.ones(1, np.float32)
    for step in range(100):
        action = step % len(rewards)
        agent.observe(x, action, rewards[action], x, (step + 1) % length == 0, False)
    return agent


@pytest.mark.parametrize(
    ("rewards", "length", "gain"),
    [
        ([0, -0.04], 1000, 4),  # 0.02 a step, for 100 steps, twice
        ([-1e-17, -0.04], 1000, 4),
        ([0, -0.04], 50, 4 / 2.98),  # Short episodes cost less.
        ([0, -30], 1000, 10),  # the most
        ([0, -0.001], 1000, 1),  # The prior outweighs these as it is.
        ([-0.02, -0.04], 1000, 1),  # Nothing is free.
        ([0, -1, -1, 0.1], 1000, 1),  # Something pays.
    ],
)
def test_the_prior_outweighs_the_cost_of_moving(rewards, length, gain):
    ours, plain = (after_random_steps(rewards, length, outweigh_costs=on) for on in (True, False))
    ratio = ours.enn.prior.gain / plain.enn.prior.gain
    assert ratio.item() == pytest.approx(gain, rel=1e-4)


@pytest.mark.parametrize("rewards", [[-1, -1, -1, 0], [-1, 0, 0, 0]], ids=["none free", "no price"])
def test_costs_that_come_and_go_leave_the_prior_alone(rewards):
    agent = enndqn.Agent(gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2))
    for step in range(100):
        agent.observe(0, step % 2, rewards[step % 4], 0, False, False)
    assert agent.scales.rewards.prior_gain == 1


def test_an_enlarged_prior_is_saved():
    after_random_steps([0, -0.04]).save("agent.pt")
    for changes in ({}, {"clip_rewards": True}):
        loaded = enndqn.Agent.load("agent.pt", **changes)
        assert loaded.scales.rewards.prior_gain == pytest.approx(4, rel=1e-4)


@pytest.mark.slow
def test_it_pays_for_fuel_to_reach_a_goal_that_it_has_not_seen():
    fit("run", "--env.id MountainCarContinuous-v0 --trainer.max_steps 15000")
    assert episodes("run")["return"][-5:].mean() > 80  # Standing still gets 0.


@pytest.mark.parametrize("path", ["", PLAIN])
def test_scaling_the_rewards_changes_no_action_and_scales_the_values(path):
    task = f"--env.id bsuite/bandit_scale-v0 --env.max_episodes 200 {QUICK} {path}"
    sizes = (2**-10, 2**10)  # powers of two, which round alike
    for size in sizes:
        fit(size, f"{task} --env.kwargs '{{reward_scale: {size}}}'")
    small, large = (episodes(str(size)).regret for size in sizes)
    assert small.equals(large)
    assert small[-50:].mean() < small[:10].mean() / 2
    for size in sizes:
        values = enndqn.load(f"{size}/checkpoints/last.ckpt").q_values([[1.0]]).mean(0)
        assert values.max() / size == pytest.approx(1, abs=0.2)


class Magnified(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation * 1024


class Shrunk(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation / 1024


def test_tiny_and_huge_units_of_observations_give_the_same_run():
    task = f"--env.id CartPole-v1 {QUICK} --trainer.max_steps 200"
    fit("shrunk", f"{task} --env.wrappers [{__name__}.Shrunk]")
    fit("magnified", f"{task} --env.wrappers [{__name__}.Magnified]")
    assert episodes("shrunk").equals(episodes("magnified"))
    observation = np.array([0.1, -0.2, 0.03, 0.4], np.float32)
    tiny, huge = (enndqn.load(f"{n}/checkpoints/last.ckpt") for n in ("shrunk", "magnified"))
    assert (tiny.q_values(observation / 1024) == huge.q_values(observation * 1024)).all()


def test_a_users_torso_gets_observations_as_they_are():
    torso = f"--model.torso torch.nn.Identity {PLAIN}"
    task = f"--env.id CartPole-v1 --env.wrappers [{__name__}.Magnified] --trainer.max_steps 1"
    assert not fit("run", f"{task} {QUICK} {torso}").agent.scale.standardises


def test_indices_on_the_sphere_come_in_opposite_pairs():
    z = Epinet(1, 2, index_dim=4, sphere=True).sample_index(5)
    torch.testing.assert_close(z.norm(dim=1), torch.full((5,), 2.0))
    assert z[3:].equal(-z[:2])


@pytest.mark.parametrize("sparse", [False, True])
def test_the_shortcut_is_a_table_for_one_hot_inputs_alone(sparse):
    enn, z = Epinet(2, 1, index_dim=1, shortcut=True), torch.tensor([[2.0]])
    x = torch.tensor([[1.0, 0], [0, 1], [0, 0], [2, 0], [1, 1], [0.5, 0.5], [2, -1]])
    x = Sparse(torch.tensor([[0, 1]] * 7), x) if sparse else x
    before = enn(x, z)
    enn.shortcut.data = torch.tensor([[3.0], [5.0]])
    assert (enn(x, z) - before).flatten().tolist() == pytest.approx([6, 10, 0, 0, 0, 0, 0])


def test_the_policy_has_the_averaged_weights_and_training_does_not():
    task = f"--env.id CartPole-v1 {QUICK} --trainer.max_steps 300"
    averaged, last = (fit(n, f"{task} --model.average_over {n}").agent for n in (100, 0))
    assert episodes("100").equals(episodes("0"))
    enndqn.load("100/checkpoints/last.ckpt").save("policy.pt")
    for policy, weights in [
        (averaged.policy(), averaged.learner.weights.average),
        (enndqn.load("policy.pt"), averaged.learner.weights.average),
        (last.policy(), averaged.learner.weights.online),
    ]:
        flat = torch.cat(
            [policy.enn.get_parameter(n).flatten() for n in last.learner.weights.shapes]
        )
        assert flat.equal(weights)
    assert not averaged.learner.weights.average.equal(averaged.learner.weights.online)


@pytest.mark.parametrize("id", ["deep_sea/5", "deep_sea_stochastic/0"])
def test_it_solves_deep_sea(id):
    fit("run", f"--env.id {id} --env.max_episodes 600 --env.stop_when_solved true")
    assert summary("run")["solved_episode"] < 600


@pytest.mark.parametrize(
    "outlier",
    [
        "at: 55, observation: 1e6",
        "at: 205, observation: 1e6",
        "at: 55, observation: 1e9, unit: 100",
        "at: 55, reward: 1e4",
        "at: 205, reward: -1e4",
    ],
)
def test_one_outlier_does_not_ruin_a_run(outlier):
    fit("run", f"--env.id Toy/Chain-v0 --env.kwargs '{{{outlier}}}' --env.max_episodes 150")
    assert episodes("run")["return"][-20:].mean() > 9  # Random play gets 5.


def test_rewards_too_small_for_float32_are_named_and_break_nothing(capsys):
    quieten()
    task = "--env.id bsuite/bandit_scale-v0 --env.kwargs '{reward_scale: 1e-40}'"
    fit("run", f"{task} {QUICK} --trainer.max_steps 1000")
    assert "are 0 in float32" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("id", "least"),
    [("CliffWalking-v1", -17), pytest.param("MiniGrid-Empty-5x5-v0", 0.9, marks=pytest.mark.slow)],
)
def test_it_finds_its_way_where_it_could_go_in_circles(id, least):
    policy = fit(
        "run", f"--env.id {id} --model.enn epinet --trainer.max_steps 10000"
    ).agent.policy()
    assert enndqn.evaluate(policy, episodes=1, max_episode_steps=100)["mean_return"] >= least


@pytest.mark.slow
def test_values_beyond_what_the_rewards_allow_are_named_during_the_run(capsys):
    quieten()
    task = "--env.id CliffWalking-v1 --trainer.max_steps 3000"
    fit("sound", f"{task} --trainer.max_steps 1000")
    fit("deep", "--env.id bsuite/deep_sea-v0 --env.kwargs '{size: 100}' --trainer.max_steps 2000")
    assert "allow only" not in capsys.readouterr().err
    fit("circling", f"{task} --config bsuite/epinet --model.enn.prior_scale 3")
    assert capsys.readouterr().err.count("but the rewards so far allow only -100 to 0") == 1


def test_an_exploding_loss_and_an_endless_episode_are_each_named_once(capsys):
    quieten()
    health = Health(copies=1)
    for step, loss in [(5000, 2), (9999, 1999)]:
        health.add_loss(1000 * loss)
        health.check_loss(step)
        health.check_episodes(step)
    assert capsys.readouterr().err == ""
    for step in (10_000, 11_000):
        health.add_loss(1000 * 2001)
        health.check_loss(step)
        health.check_episodes(step)
    first, second = capsys.readouterr().err.splitlines()
    assert "grown from 2 to 2e+03. Lower model.learning_rate" in first
    assert "No episode has ended in 10,000 steps" in second


@pytest.mark.parametrize(("limit", "other"), [(0, -1), (0.8, -0.4)])
def test_a_policys_values_are_the_true_ones_despite_advantage_learning(limit, other):
    widened = f"--model.advantage 0.5 --model.advantage_limit {limit}"
    task = "--env.id Toy/Cue-v0 --trainer.max_steps 800 --model.epsilon 0.5"
    agent = fit("run", f"{task} {widened}").agent
    learned = agent.enn(torch.eye(3)[:1], agent.policy().indices).mean(0)[0]
    assert learned.tolist() == pytest.approx([1, other, other], abs=0.15)
    assert agent.policy().q_values(np.eye(3)[:1]).mean(0) == pytest.approx([1, 0, 0], abs=0.1)


def test_minigrid_needs_only_its_id_and_its_view_is_read_as_codes(capsys):
    quieten()
    spaces._say_once.cache_clear()
    agent = fit("run", "--env.id MiniGrid-Empty-5x5-v0 --trainer.max_steps 2").agent
    assert capsys.readouterr().err.count("The text at mission is left out") == 1
    assert (agent.learner.backend.name, agent.spaces.size) == ("fused kernel", 4 + 7 * 7 * 3)
    assert agent.replay.inputs(agent.replay.newest(9))[:, 4:].max() == pytest.approx(
        np.log(1 + 8) / 4, abs=0.15
    )


def test_a_run_of_an_earlier_recommended_keeps_its_settings_when_the_same_command_resumes_it():
    line = "--env.id Toy/Cue-v0 --env.kwargs '{kind: pixels}' --config"
    shutil.copytree(ROOT / "tests/fixtures/format_1_recommended", "run")
    resumed = fit("run", f"{line} recommended --ckpt_path last --trainer.max_steps 45").agent
    assert (resumed.settings.advantage, resumed.spaces.images) == (0, [(3, 6, 6)])
    tiny = {"hidden": [4, 4], "epinet_hidden": [4], "compile": False, "random_steps": 10}
    module = enndqn.ENNDQN.recommended(**tiny)
    collector = enndqn.Collector("Toy/Cue-v0", {"kind": "pixels"})
    train(module, collector, ckpt_path="run/checkpoints/last.ckpt", max_steps=46)
    assert (module.agent.settings.n_steps, module.agent.learner.updates) == (1, 46)


def test_an_earlier_releases_config_file_repeats_its_run():
    config = ROOT / "tests/fixtures/format_1_recommended/config.yaml"
    model = Arguments([f"--config={config}"]).settings()["model"]
    assert (model["cut_gap"], model["recency"]) == (0, 3)
