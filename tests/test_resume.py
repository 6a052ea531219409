import gc
import shutil
from pathlib import Path
from unittest import mock

import gymnasium
import psutil
import pytest
import torch

import enndqn
from enndqn.envs.copies import Copy
from enndqn.envs.recipe import EXPERIMENTS
from enndqn.errors import UserError
from enndqn.runtime.console import quieten
from tests.driving import (
    NETS,
    PLAIN,
    QUICK,
    ROOT,
    assert_same_run,
    checkpoint,
    cli,
    curves,
    episodes,
    fit,
    python,
    resume,
    snapshot,
    summary,
)
from tests.toy_networks import Linear

CATCH = f"--env.id catch/0 {QUICK}"


def assert_resumes_exactly(flags, stops=(7,), end=30):
    fit("unbroken", f"{flags} --trainer.max_steps {end}")
    fit("broken", f"{flags} --trainer.max_steps {stops[0]}")
    for stop in (*stops[1:], end):
        resume("broken", f"--trainer.max_steps {stop}")
    assert summary("broken")["updates"] == end
    assert_same_run("unbroken", "broken")


@pytest.mark.parametrize("net", NETS)
def test_every_network_resumes_exactly_on_the_plain_path(net):
    assert_resumes_exactly(
        f"--config bsuite/{net} {CATCH} {PLAIN} --model.replay_size 25", stops=(1, 14)
    )


@pytest.mark.parametrize(
    "net",
    [n if n in ("mlp", "epinet") else pytest.param(n, marks=pytest.mark.slow) for n in NETS],
)
def test_every_network_resumes_exactly_on_the_tuned_path(net):
    flags = f"--config bsuite/{net} --env.id catch/0 --model.replay_size 140"
    assert_resumes_exactly(flags, stops=(1, 14))
    fit("plain", f"{flags} {PLAIN} --trainer.max_steps 30")
    weights = (checkpoint(folder)["state_dict"] for folder in ("plain", "broken"))
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)


CLASSIC_CONTROL = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]


@pytest.mark.parametrize("id", [*(f"{each}/1" for each in EXPERIMENTS), *CLASSIC_CONTROL])
@pytest.mark.parametrize("path", ["", pytest.param(PLAIN, marks=pytest.mark.slow)])
def test_every_environment_resumes_exactly(id, path, mnist_dir):
    """Each update takes several steps, so that episodes end on both sides of the stop."""
    long = any(name in id.lower() for name in ("mountain", "swingup", "acrobot"))
    pace = f"--env.steps_per_update {41 if long else 7} --env.mnist_dir {mnist_dir}"
    assert_resumes_exactly(f"--env.id {id} {QUICK} {pace} {path}")
    assert summary("broken")["episodes"] > 0


@pytest.mark.parametrize(
    "flags",
    [
        f"--config neural_bandit/epinet {PLAIN}",
        f"--config neural_bandit/hypermodel {PLAIN}",
        f"{QUICK} --env.id Toy/Walk-v0 --env.num_envs 3 --env.updates_per_step 2",
        f"{QUICK} --env.id Toy/Walk-v0 --env.num_envs 3 --env.subprocesses true",
        f"{QUICK} --env.id Toy/Doors-v0 --model.epsilon 0.3 --model.n_steps 2",
        f"{CATCH} --model.target_rate 0.1 --model.double_q true",
        f"{QUICK} --env.id Toy/Cue-v0 --env.kwargs '{{kind: mixed}}' {PLAIN}",
        f"{QUICK} --env.id Toy/Cue-v0 --model.torso tests.toy_networks.Features {PLAIN}",
        f"{CATCH} --model.enn tests.toy_networks.Linear --model.enn.index_dim 3 {PLAIN}",
        f"{CATCH} --trainer.gradient_clip_val 0.1",
    ],
)
def test_options_resume_exactly(flags):
    assert_resumes_exactly(flags)


def test_subprocesses_give_the_run_that_one_process_does():
    for subprocesses in (False, True):
        fit(
            subprocesses,
            f"{CATCH} --env.num_envs 2 --env.max_episodes 9 --env.subprocesses {subprocesses}",
        )
    assert_same_run("False", "True")


@pytest.mark.parametrize("copies", [1, 4])
def test_more_episodes_continue_exactly_from_the_warm_up_or_from_a_tie(copies):
    flags = f"--env.id catch/0 --env.num_envs {copies}"
    fit("unbroken", f"{flags} --env.max_episodes 30")
    fit("broken", f"{flags} --env.max_episodes 5")
    for limit in (13, 21, 21, 30):
        resume("broken", f"--env.max_episodes {limit}")
        assert len(episodes("broken")) == limit
    assert_same_run("unbroken", "broken")


def test_an_environment_that_ignores_its_seed_starts_a_new_episode_and_says_so(capsys):
    quieten()
    fit(
        "run",
        f"--env.id Toy/Walk-v0 --env.kwargs '{{seeded: false}}' {QUICK} --trainer.max_steps 5",
    )
    resume("run", "--trainer.max_steps 20")
    assert "a new episode starts" in capsys.readouterr().err
    assert summary("run")["updates"] == 20


def test_a_checkpoint_continues_in_its_own_folder_wherever_that_has_moved():
    fit("unbroken", f"{CATCH} --env.max_episodes 9")
    fit("old", f"{CATCH} --env.max_episodes 4")
    Path("old").rename("moved")
    cli("fit --ckpt_path moved/checkpoints/last.ckpt --env.max_episodes 9")
    assert_same_run("unbroken", "moved")
    assert not Path("old").exists()


def test_a_checkpoint_alone_is_the_whole_run():
    fit("unbroken", f"{CATCH} --env.max_episodes 9")
    fit("old", f"{CATCH} --env.max_episodes 4")
    shutil.copy("old/checkpoints/last.ckpt", "copy.ckpt")
    cli("fit --ckpt_path copy.ckpt --env.max_episodes 9")
    assert_same_run("unbroken", *Path("runs").iterdir())


def test_last_starts_a_run_and_then_continues_it(capsys):
    line = f"fit {CATCH} --trainer.default_root_dir run --ckpt_path last --env.max_episodes"
    cli(f"{line} 4")
    assert "no checkpoint yet" in capsys.readouterr().err
    cli(f"{line} 9")
    assert "no checkpoint yet" not in capsys.readouterr().err
    fit("unbroken", f"{CATCH} --env.max_episodes 9")
    assert_same_run("unbroken", "run")


def test_resuming_a_finished_run_changes_no_result():
    fit("run", f"{CATCH} --trainer.max_steps 30")
    shutil.copytree("run", "before")
    resume("run")
    assert_same_run("before", "run")
    assert curves("before") == curves("run")


def network_of(folder):
    return {k: x for k, x in checkpoint(folder)["state_dict"].items() if k.startswith("enn.")}


def test_changed_settings_take_effect_and_are_kept():
    fit("run", f"{CATCH} --trainer.max_steps 10")
    before = network_of("run")
    changes = "--model.learning_rate 1e-30 --model.replay_size 12 --model.batch_size 5"
    resume("run", f"{changes} --model.discount 0.5 {PLAIN} --trainer.max_steps 15")
    batch = resume("run", "--trainer.max_steps 20").agent.sample()
    torch.testing.assert_close(network_of("run"), before, atol=1e-20, rtol=0)
    assert (len(batch.action), batch.discount.max()) == (5, 0.5)
    assert checkpoint("run")["enndqn"]["ranks"][0]["replay"]["rows"] == 13


def test_a_changed_adam_epsilon_takes_effect():
    fit("run", f"{CATCH} --trainer.max_steps 10")
    before = network_of("run")
    resume("run", "--model.adam_epsilon 1e30 --trainer.max_steps 15")
    torch.testing.assert_close(network_of("run"), before, atol=1e-20, rtol=0)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("--config bsuite/mlp", "model.enn.class_path"),
        ("--model.enn.index_dim 3", "model.enn.init_args.index_dim"),
        ("--env.id catch/1", "env.id"),
        ("--env.kwargs '{rows: 4}'", "env.kwargs"),
        ("--env.num_envs 2", "env.num_envs"),
        ("--seed_everything 1", "seed_everything"),
    ],
)
def test_a_change_that_cannot_take_effect_is_refused_by_name(change, name):
    fit("run", f"{CATCH} --trainer.max_steps 2")
    before = snapshot("run")
    with pytest.raises(UserError, match=f"^{name} cannot change on resume"):
        resume("run", change)
    assert snapshot("run") == before


def test_no_command_writes_over_a_run():
    fit("other", f"{CATCH} --trainer.max_steps 2")
    fit("run", f"{CATCH} --trainer.max_steps 2")
    shutil.copy("run/checkpoints/last.ckpt", "run/checkpoints/early.ckpt")
    resume("run", "--trainer.max_steps 9")
    before = snapshot("run")
    for flags, message in [
        (CATCH, "holds a run"),
        ("--ckpt_path other/checkpoints/last.ckpt", "holds another run"),
        ("--ckpt_path run/checkpoints/early.ckpt", "has gone past"),
    ]:
        with pytest.raises(UserError, match=message):
            fit("run", flags)
    assert snapshot("run") == before
    shutil.rmtree("run/checkpoints")
    with pytest.raises(UserError, match="results but no checkpoint"):
        fit("run", "--ckpt_path last")


def test_a_run_of_format_1_opens_and_continues():
    shutil.copytree(ROOT / "tests/fixtures/format_1", "run")
    saved, rows = checkpoint("run"), episodes("run")
    assert saved["format_version"] == 1
    assert enndqn.load("run/checkpoints/last.ckpt").q_values([[0.0] * 5] * 10).shape == (100, 3)
    module = resume("run").module
    kept = {name: module.state_dict()[name] for name in saved["state_dict"]}
    torch.testing.assert_close(kept, saved["state_dict"], rtol=0, atol=0)
    resume("run", "--trainer.max_steps 80")
    assert checkpoint("run")["state_dict"]["scale.gain"].equal(kept["scale.gain"])
    assert episodes("run")[: len(rows)].equals(rows)
    assert list(episodes("run").step) == list(range(9, 100, 9))
    cli("report run")


@pytest.mark.slow
def test_the_run_that_compiles_the_kernel_equals_those_that_load_it(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("numba").absolute()))
    task = "-m enndqn fit --config bsuite/epinet --trainer.max_steps 50 --trainer.accelerator cpu"
    first, second = (python(f"{task} --trainer.default_root_dir {n}") for n in ("first", "second"))
    assert ("Compiling" in first.stderr, "Compiling" in second.stderr) == (True, False)
    assert_same_run("first", "second")


def test_a_users_network_that_has_gained_an_argument_still_resumes(monkeypatch):
    flags = f"{CATCH} --model.enn tests.toy_networks.Linear {PLAIN} --trainer.max_steps"
    fit("unbroken", f"{flags} 9")
    fit("run", f"{flags} 4")
    before = Linear.__init__

    def gained(self, inputs, outputs, generator, index_dim: int = 2, added: float = 1.0):
        before(self, inputs, outputs, generator, index_dim)

    monkeypatch.setattr(Linear, "__init__", gained)
    resume("run", "--trainer.max_steps 9")
    assert episodes("run").equals(episodes("unbroken"))
    torch.testing.assert_close(*(checkpoint(n)["state_dict"] for n in ("run", "unbroken")))


def test_clipping_rewards_on_resume_brings_their_unit_down_too():
    task = "--env.id Toy/Chain-v0 --env.kwargs '{at: 5, reward: 1e3}' --model.bear_outliers false"
    assert fit("run", f"{task} {QUICK} --trainer.max_steps 3").agent.scales.units.unit == 1000
    assert (
        resume("run", "--model.clip_rewards true --trainer.max_steps 4").agent.scales.units.unit
        == 1
    )


def test_a_run_of_format_1_keeps_its_32_bit_seeds():
    copy = Copy(gymnasium.make("CartPole-v1"), seed=2**31 + 5)
    copy.begin()
    state = copy.state_dict()
    assert copy.env.unwrapped.np_random_seed == 5
    del state["seed_bits"], state["wrappers"]
    state["observation"]["vector"] = gymnasium.make("CartPole-v1").reset(seed=2**31 + 5)[0]
    assert copy.restore(state)[1]


def test_a_run_of_format_2_opens_and_continues():
    shutil.copytree(ROOT / "tests/fixtures/format_2", "run")
    saved, rows = checkpoint("run"), episodes("run")
    assert saved["format_version"] == 2
    for name in ("checkpoints/last.ckpt", "checkpoints/best.ckpt", "agent.pt"):
        assert enndqn.load(f"run/{name}").q_values([0, 1]).shape == (100, 2)
    module = resume("run").module
    kept = {name: module.state_dict()[name] for name in saved["state_dict"]}
    torch.testing.assert_close(kept, saved["state_dict"], rtol=0, atol=0)
    resume("run", "--trainer.max_steps 80")
    assert checkpoint("run")["state_dict"]["scale.gain"].equal(kept["scale.gain"])
    assert episodes("run")[: len(rows)].equals(rows)
    cli("report run")


@pytest.mark.parametrize("format", [3, 5])
def test_a_run_of_a_later_format_continues(format):
    shutil.copytree(ROOT / f"tests/fixtures/format_{format}", "run")
    rows = episodes("run")
    resume("run", "--env.max_steps 80")
    assert episodes("run")[: len(rows)].equals(rows) and summary("run")["env_steps"] == 80
    cli("report run")


def test_a_setting_that_is_gone_is_named_in_a_stored_config_and_refused_as_a_flag():
    config = ROOT / "tests/fixtures/format_3/config.yaml"
    with mock.patch("enndqn.settings.configs.log") as log:
        assert fit("run", f"--config {config} --model.compile false").agent.steps == 50
    assert "redraw_chance" in log.warning.call_args.args
    with pytest.raises(enndqn.UserError, match="redraw_chance"):
        fit("other", "--model.redraw_chance 0.01")


def test_a_resumed_run_lets_go_of_its_checkpoint(monkeypatch, request):
    """Windows could not replace a file that is still mapped."""
    gc.disable()
    request.addfinalizer(gc.enable)
    mapped, learn = [], enndqn.Agent.learn

    def watched(agent, batch):
        mapped.extend(each.path for each in psutil.Process().memory_maps())
        return learn(agent, batch)

    stopper = "{class_path: EarlyStopping, init_args: {monitor: train/loss}}"  # saves a tensor
    fit("run", f"{CATCH} --trainer.max_steps 2 --trainer.callbacks '[{stopper}]'")
    monkeypatch.setattr(enndqn.Agent, "learn", watched)
    resume("run", "--trainer.max_steps 3")
    assert mapped and not [path for path in mapped if str(Path("run").resolve()) in path]
