"""The agent in a user's own loop."""

import copy
import pickle
import shutil
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import enndqn
from enndqn import Agent, UserError
from enndqn.agent.naming import introduce, name_of
from enndqn.agent.settings import Settings
from enndqn.exploration import UCB
from enndqn.learning import noise
from tests.driving import QUICK, ROOT, SMALL, fit, python, train
from tests.toy_networks import Counted, Features, Known, Restless


def make(id="Toy/Walk-v0", **settings):
    env = gymnasium.make(id)
    return Agent(env.observation_space, env.action_space, **SMALL | settings), env


def drive(agent, env, steps, pause=lambda agent: agent):
    """Returns the agent and its losses. `pause` may swap the agent between any two calls."""
    (observation, info), losses = env.reset(seed=0), []
    for _ in range(steps):
        action = agent.act(observation, info.get("action_mask"))
        agent = pause(agent)
        reached, reward, *ended, info = env.step(action)
        agent.observe(observation, action, reward, reached, *ended, info.get("action_mask"))
        agent = pause(agent)
        losses.append(agent.update())
        observation, info = env.reset() if any(ended) else (reached, info)
    return agent, losses


def through_pickle(agent):
    return pickle.loads(pickle.dumps(agent))


@pytest.mark.slow
def test_a_loop_solves_deep_sea_20_without_lightning():
    Path("loop.py").write_text(
        "import sys, enndqn\n"
        "from enndqn.envs.recipe import Recipe\n"
        "env = Recipe('deep_sea/5').make()\n"
        "agent, wins = enndqn.Agent(env.observation_space, env.action_space, seed=0), 0\n"
        "for episode in range(400):\n"
        "    (observation, _), ended = env.reset(seed=episode), [False]\n"
        "    while not any(ended):\n"
        "        action = agent.act(observation)\n"
        "        reached, reward, *ended, _ = env.step(action)\n"
        "        agent.observe(observation, action, reward, reached, *ended)\n"
        "        agent.update()\n"
        "        observation = reached\n"
        "    if (wins := wins + (reward > 0)) == 20:\n"
        "        break\n"
        "print(wins, 'lightning' in sys.modules)\n"
    )
    assert python("loop.py").stdout == "20 False\n"


def test_there_is_no_update_until_there_is_enough_data():
    losses = drive(*make(), 21)[1]
    assert losses[:19] == [None] * 19
    assert all(loss > 0 for loss in losses[19:])


def test_a_loop_and_a_trainer_are_one_implementation():
    agent = drive(*make("Toy/Drip-v0"), 20 + 29)[0]  # Drip needs no seed
    module = enndqn.ENNDQN.recommended(**SMALL)
    train(module, enndqn.Collector("Toy/Drip-v0"))
    assert agent.learner.weights.online.equal(module.agent.learner.weights.online)


def through_a_file(agent, **settings):
    agent.save("agent.pt")
    return Agent.load("agent.pt", **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"settle_after": 2},
        {"id": "Toy/Doors-v0", "exploration": "ids", "compile": False},
        {"exploration": Restless, "loss": "tests.toy_networks.Counted"},
        {
            "optimizer": partial(torch.optim.RMSprop, momentum=0.5),
            "lr_scheduler": partial(torch.optim.lr_scheduler.CosineAnnealingLR, T_max=9),
        },
    ],
)
def test_a_loop_continues_exactly_from_a_file_saved_between_any_two_calls(settings, monkeypatch):
    monkeypatch.setattr(noise, "PERIOD", 3)  # so that so short a run settles
    unbroken, losses = drive(*make(**settings), 28)
    broken, again = drive(*make(**settings), 28, through_a_file)
    assert again == losses
    assert broken.learner.weights.online.equal(unbroken.learner.weights.online)
    assert type(broken.loss) is type(unbroken.loss)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, through_pickle])
@pytest.mark.parametrize("settings", [{"memory": True}, {"torso": Features(2), "compile": False}])
def test_a_copy_learns_as_the_agent_would_and_leaves_it_alone(clone, settings):
    agent, env = make(**copy.deepcopy(settings))
    before = drive(agent, env, 25)[0].policy().q_values([1, 50])
    twin, losses = drive(clone(agent), env, 12)
    assert np.array_equal(agent.policy().q_values([1, 50]), before)
    assert drive(agent, env, 12)[1] == losses
    assert all(map(torch.equal, twin.enn.parameters(), agent.enn.parameters()))


def test_a_copied_module_holds_its_own_agents_network():
    module = train(collector=enndqn.Collector("Toy/Walk-v0", num_envs=2)).lightning_module
    twin = copy.deepcopy(module)
    assert twin.enn is twin.agent.enn is not module.enn
    assert np.array_equal(*(each.policy().q_values([1, 50]) for each in (twin, module)))


def test_a_state_loaded_into_an_agent_that_has_trained_replaces_all_of_its_own():
    first, second = drive(*make(), 25)[0], drive(*make(), 40)[0]
    second.load_state_dict(first.state_dict())
    assert [first.update() for _ in range(4)] == [second.update() for _ in range(4)]


def test_a_saved_agent_is_a_policy_and_a_runs_checkpoint_is_an_agent():
    run = fit("run", f"--env.id Toy/Walk-v0 --env.num_envs 2 {QUICK} --trainer.max_steps 30")
    agent, observation = Agent.load("run/checkpoints/last.ckpt"), [1, 50]
    agent.save("agent.pt")
    values = (each.q_values(observation) for each in (enndqn.load("agent.pt"), run.agent.policy()))
    assert np.array_equal(*values)
    assert drive(agent, gymnasium.make("Toy/Walk-v0"), 3)[0].learner.updates == 33


@pytest.mark.parametrize(
    "name",
    ["format_1/checkpoints/last.ckpt", "format_2/checkpoints/last.ckpt", "format_2/agent.pt"],
)
def test_files_of_each_format_open_as_agents(name):
    shutil.copy(ROOT / "tests/fixtures" / name, "saved")
    agent = Agent.load("saved")
    assert agent.learner.weights.online.equal(
        torch.cat(
            [
                torch.load("saved")["state_dict"][f"enn.{n}"].flatten()
                for n in agent.learner.weights.shapes
            ]
        )
    )
    assert (agent.learner.updates, agent.settings.replay_size) == (40, 40)
    assert agent.update() > 0


@pytest.mark.parametrize("format", [1, 2])
def test_saved_frames_of_each_format_come_back(format):
    """The run saw frames 0 to 20, each of its own shade, in stacks of two."""
    batch = Agent.load(ROOT / f"tests/fixtures/format_{format}_frames.ckpt").sample()
    shades = (torch.cat([batch.x, batch.next_x], 1)[:, ::256] * 255).round().tolist()
    assert set(map(tuple, shades)) == {(t - 1, t, t, t + 1) for t in range(10, 20)}


def test_what_was_made_in_python_must_be_given_again():
    schedule = partial(torch.optim.lr_scheduler.LambdaLR, lr_lambda=lambda step: 1 / (1 + step))
    agent = drive(*make(torso=Features(2), lr_scheduler=schedule, compile=False), 22)[0]
    with pytest.raises(UserError, match="torso was made in Python"):
        through_a_file(agent)
    loaded = through_a_file(agent, torso=Features(2), lr_scheduler=schedule)
    assert [loaded.update() for _ in range(3)] == [agent.update() for _ in range(3)]


def test_a_reset_that_the_agent_is_not_told_of_joins_no_two_episodes():
    agent, _ = make(batch_size=100)
    agent.observe([0, 0], 0, 1, [1, 0], False, False)
    agent.observe([5, 0], 0, 2, [6, 0], False, False)
    batch = agent.sample()
    steps = zip(batch.x[:, 0].tolist(), batch.next_x[:, 0].tolist(), strict=True)
    assert set(steps) == {(0, 1), (5, 6)}


def test_a_mask_given_only_to_act_reaches_the_target_too():
    agent, _ = make()
    agent.observe([0, 0], 0, 0, [1, 0], False, False)
    agent.observe([1, 0], agent.act([1, 0], [0, 1]), 0, [2, 0], True, False)
    assert agent.sample().next_legal.unique(dim=0).tolist() == [[False, True]]


def test_a_users_loss_and_rule_are_called_and_the_process_is_left_as_it_was():
    loss, rule = Counted(), Restless()
    torch.set_num_threads(2)
    try:
        drive(*make(loss=loss, exploration=rule), 25)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert (loss.calls, rule.calls) == (6, 15)
    assert np.float32(1e-38) / 10 > 0


def test_sgd_takes_the_step_that_arithmetic_gives():
    agent = drive(*make(optimizer="SGD", learning_rate=0.25), 20)[0]
    weights = agent.learner.weights
    before = weights.online.detach().clone()
    agent.update()
    torch.testing.assert_close(weights.online.detach(), before - 0.25 * weights.gradient)


@pytest.mark.parametrize("optimizer", [None, "SGD"])
@pytest.mark.parametrize(("noisy", "share"), [(50, 1), (400, 0.25), (10**6, 0.1)])
def test_the_step_size_falls_with_the_noisy_updates_to_a_tenth(optimizer, noisy, share):
    def step(settle_after):
        agent = drive(*make(optimizer=optimizer, settle_after=settle_after), 20)[0]
        before, agent.learner.noise.updates = agent.learner.weights.online.detach().clone(), noisy
        agent.update()
        assert agent.learner.optimiser.optimizer.param_groups[0]["lr"] == 1e-3
        return agent.learner.weights.online.detach() - before

    torch.testing.assert_close(step(100), share * step(0), rtol=0, atol=2e-7)


@pytest.mark.parametrize(
    ("apart", "loss", "noisy"), [(0.5, 0.025, 25), (30, 22.5, 25), (0.5, 4, 100)]
)
def test_an_update_is_noisy_as_its_loss_is_large_beside_the_values_variance(apart, loss, noisy):
    spaces = gymnasium.spaces.Box(-99, 99, (1,)), gymnasium.spaces.Discrete(3)
    agent = Agent(*spaces, config="paper", enn=Known, settle_after=9, learning_rate=1e-9)
    values, error = [50 - apart, 50 + apart], loss**0.5
    for value in values:
        agent.observe([value], 0, value + error, [0], True, False)
    batch = agent.scales.batch(np.arange(2))
    assert [agent.learn(batch) for _ in range(100)][-1] == pytest.approx(loss, rel=1e-3)
    assert agent.learner.noise.updates == pytest.approx(noisy, rel=1e-3)


def test_on_loading_a_new_optimiser_takes_effect_and_a_new_rate_under_a_schedule_is_refused():
    agent = drive(*make(), 22)[0]
    assert (
        type(through_a_file(agent, optimizer="sgd").learner.optimiser.optimizer).__name__ == "SGD"
    )
    agent = drive(*make(lr_scheduler="LinearLR"), 22)[0]
    with pytest.raises(UserError, match="lr cannot change on resume"):
        through_a_file(agent, learning_rate=0.5)


def test_a_networks_argument_keeps_its_other_recommended_ones():
    usual = enndqn.ENNDQN.recommended().settings.to_data()
    usual["enn"]["init_args"]["prior_scale"] = 0.3
    assert enndqn.ENNDQN.recommended(prior_scale=0.3).settings.to_data() == usual
    assert make(enn="Ensemble+", members=3)[0].enn.members.count == 3


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: make(learning_rat=1), "Did you mean learning_rate"),
        (lambda: make(prior_scal=1), "Did you mean prior_scale"),
        (lambda: make(enn="mlp", prior_scale=1), "Unknown setting prior_scale"),
        (lambda: make(batch_size=1.5), "batch_size must be a whole number"),
        (lambda: make(double_q="no"), "double_q must be true or false"),
        (lambda: make(exploration="thomson"), "Did you mean thompson"),
        (lambda: make(exploration=partial(UCB, bet=1)), "Did you mean beta"),
        (lambda: make(loss="os.getcwd"), "not a subclass of Loss"),
        (lambda: make(optimizer="LBFGS"), "needs a closure"),
        (lambda: make(lr_scheduler="ReduceLROnPlateau"), "no metric"),
        (lambda: make(lr_scheduler="StepLR"), "step_size"),
        (lambda: make()[0].act([0, 0], [0, 0]), "allows no action"),
        (lambda: make()[0].act([0, np.nan]), "NaN"),
        (lambda: make()[0].observe([0, 0], 2, 0, [0, 0], False, False), "action 2 is outside"),
        (lambda: make()[0].observe([0, 0], 1, np.inf, [0, 0], False, False), "reward of inf"),
    ],
)
def test_a_mistake_is_named(attempt, message):
    with pytest.raises(UserError, match=message):
        attempt()


@pytest.mark.parametrize(
    ("config", "changes", "name"),
    [
        ("recommended", {"seed": 3, "compile": False}, "recommended"),
        ("recommended", {"prior_scale": 0.3}, "recommended prior_scale=0.3"),
        ("recommended", {"exploration": "ucb"}, "recommended exploration=ucb"),
        ("bsuite/epinet", {"clip_rewards": False}, "bsuite/epinet clip_rewards=false"),
    ],
)
def test_an_agent_is_named_after_the_nearest_config(config, changes, name):
    settings = Settings.of_config(config, changes)
    assert name_of(settings) == name
    assert ("sphere=false" in introduce(settings)) == (config != "recommended")
