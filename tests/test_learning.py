"""Real learning, on tasks whose answers are known."""

import numpy as np
import pytest

from tests.driving import NETS, PLAIN, episodes, fit, summary

slow = pytest.mark.slow
LEARN = "--model.batch_size 32 --model.num_indices 4 --model.learning_rate 3e-3"


def test_the_epinet_solves_a_deep_sea_that_epsilon_greedy_does_not():
    task = "--env.id deep_sea/2 --env.max_episodes 400"
    fit("epinet", f"--config bsuite/epinet {task} --env.stop_when_solved true")
    fit("dqn", f"--config bsuite/mlp {task} --model.epsilon 0.05")
    assert summary("epinet")["solved_episode"] <= summary("epinet")["episodes"] < 400
    assert summary("dqn")["solved_episode"] is None
    assert episodes("dqn")["return"].max() <= 0


@pytest.mark.parametrize(
    "net", [n if n in ("mlp", "epinet") else pytest.param(n, marks=slow) for n in NETS]
)
def test_every_network_learns_catch(net):
    # With no exploration, the MLP gives up on one of the five columns in some runs.
    seeds, task = range(5 if net == "mlp" else 1), "--env.id catch/0 --env.max_episodes 400"
    for seed in seeds:
        fit(seed, f"--config bsuite/{net} {task} --seed_everything {seed}")
    returns = [episodes(str(seed))["return"][-50:].mean() for seed in seeds]
    assert np.mean(returns) > 0.7  # Random play gets −0.6.


def test_the_epinet_learns_a_small_neural_bandit():
    small = '--env.kwargs \'{"arms": 50, "input_dim": 10, "temperature": 0.1}\''
    fit(
        "run",
        f"--config neural_bandit/epinet {small} --env.max_episodes 400 {PLAIN} {LEARN} "
        "--seed_everything 1",
    )
    regret = episodes("run").regret
    assert regret[-100:].mean() < regret[:20].mean() / 3


@pytest.mark.parametrize(
    "kind", ["box", "discrete", "multidiscrete", "multibinary", "tuple", "dict", "pixels", "mixed"]
)
def test_it_learns_from_each_kind_of_observation_with_offset_actions(kind):
    task = f"--env.id Toy/Cue-v0 --env.kwargs '{{kind: {kind}, start: 7}}' --env.max_episodes 280"
    fit("run", f"{task} {LEARN} {PLAIN if kind in ('pixels', 'mixed') else ''}")
    assert episodes("run")["return"][-40:].mean() > 0.9


@pytest.mark.parametrize("path", ["", PLAIN])
def test_masks_hold_in_warm_up_in_acting_and_in_the_target(path):
    task = "--env.id Toy/Doors-v0 --trainer.max_steps 400 --model.discount 1 --model.epsilon 0.3"
    policy = fit(
        "run", f"--config bsuite/mlp {task} {path}"
    ).agent.policy()  # Doors checks each action
    assert policy.q_values(0)[0, :2] == pytest.approx([5 / 6, 5 / 6], abs=0.06)
    assert (policy.act(1), policy.act(1, action_mask=[0, 1, 1, 0])) == (3, 2)


@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_time_limit_bootstraps_from_the_true_last_observation(n_steps):
    task = "--env.id Toy/Drip-v0 --trainer.max_steps 500 --model.discount 0.8"
    task += " --model.target_rate 1"  # so that the values settle in time
    policy = fit("run", f"{task} {LEARN} --model.n_steps {n_steps}").agent.policy()
    # Ending at the limit would give 1, and bootstrapping from the next reset 2.8.
    assert policy.q_values(1).mean() == pytest.approx(1 / (1 - 0.8), abs=0.15)


def test_four_copies_learn_catch_side_by_side():
    fit("run", "--env.id catch/0 --env.num_envs 4 --env.max_episodes 700")
    assert episodes("run")["return"][-50:].mean() > 0.7


@pytest.mark.parametrize("frozen", [False, True])
def test_an_epinet_learns_on_a_users_torso(frozen):
    torso = f"--model.torso tests.toy_networks.Features --model.freeze_torso {frozen}"
    task = f"--env.id Toy/Cue-v0 {torso} {LEARN} {PLAIN}"
    runs = [fit(count, f"{task} --env.max_episodes {count}") for count in (1, 280)]
    before, after = (run.agent.enn.torso[1][1].weight for run in runs)
    assert episodes("280")["return"][-40:].mean() > 0.9
    assert before.equal(after) == frozen


def test_the_spread_over_indices_is_larger_on_states_never_seen():
    policy = fit("run", "--env.id deep_sea/0 --env.max_episodes 150").agent.policy()
    cells = np.eye(100).reshape(10, 10, 10, 10)
    seen = [policy.q_values(cells[row, row]).std(0).mean() for row in range(4)]
    unreachable = [policy.q_values(cells[row, 9]).std(0).mean() for row in range(4)]
    assert min(unreachable) > max(seen)
    assert sum(unreachable) > 2 * sum(seen)
