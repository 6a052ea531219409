import re
from pathlib import Path

import pytest
import torch
import yaml

from enndqn.cli import evaluate, sweep, usage
from enndqn.errors import UserError
from enndqn.experiments.fit.arguments import Arguments
from enndqn.experiments.testbed import run as testbed
from enndqn.learning.learner import Learner
from enndqn.settings import configs
from tests.driving import (
    PLAIN,
    QUICK,
    assert_same_run,
    checkpoint,
    cli,
    curves,
    episodes,
    fit,
    python,
    summary,
)

CATCH = "--config bsuite/epinet --env.id catch/0 --env.max_episodes 30"


def test_an_ordinary_run_says_what_happened_and_nothing_else():
    done = python("-m enndqn fit --config bsuite/epinet --env.id deep_sea/0 --env.max_episodes 250")
    (folder,) = Path("runs").iterdir()
    assert done.returncode == 0
    assert folder.name.startswith("deep_sea-0_bsuite-epinet_seed0_")
    assert f"DeepSea solved at episode {summary(folder)['solved_episode']}." in done.stdout
    assert f"Results are in {folder}" in done.stdout
    first, *rest = done.stderr.splitlines()
    assert first.startswith("Agent: bsuite/epinet. It differs from recommended in: ")
    bar = [line for line in rest if line.strip() and "Compiling" not in line]
    assert all("%|" in line for line in bar)
    assert re.search(r"episode 250/250, return .*, regret .*, [\d,]+ steps/s, .* left", bar[-1])


def test_the_run_folder_holds_what_the_run_did():
    fit("run", f"{CATCH} --trainer.log_every_n_steps 50")
    table = episodes("run")
    assert list(table) == ["episode", "step", "return", "regret", "total_regret"]
    assert list(table.episode) == list(range(1, 31))
    assert list(table.step) == list(range(9, 271, 9))
    assert list(table.regret) == list(1 - table["return"])
    assert list(table.total_regret) == list(table.regret.cumsum())
    expected = {"env": "catch/0", "enn": "epinet", "seed": 0, "episodes": 30, "env_steps": 270}
    expected |= {"updates": 270 - 128, "total_regret": table.regret.sum(), "finished": True}
    assert summary("run").items() >= expected.items()
    points = curves("run")
    for tag in ("regret/total", "regret/episode", "episode/return", "train/loss", "enn/q_std"):
        assert [step for step, _ in points[tag]] == [50, 100, 142]
    assert points["regret/total"][-1][1] == table.regret.sum()


def test_the_same_seed_gives_the_same_run_and_the_saved_config_repeats_it():
    fit("first", f"{CATCH} --seed_everything 3")
    fit("again", "--config first/config.yaml")
    fit("other", f"{CATCH} --seed_everything 4")
    assert_same_run("first", "again")
    assert not episodes("first").equals(episodes("other"))


def test_training_draws_nothing_from_the_global_generator():
    fit("run", f"{CATCH} {PLAIN} --env.max_episodes 16")
    assert torch.equal(torch.get_rng_state(), torch.manual_seed(0).get_state())


def test_regret_is_empty_where_the_environment_defines_none():
    fit("run", "--env.id CartPole-v1 --env.max_episodes 3")
    assert episodes("run")[["regret", "total_regret"]].isna().all(axis=None)
    assert summary("run")["total_regret"] is None


@pytest.mark.parametrize(
    ("flags", "steps", "updates"),
    [
        ("--trainer.max_steps 12", 32, 12),
        ("--trainer.max_steps 12 --env.max_episodes 3", 27, 7),
        ("--env.max_episodes 1", 9, 0),
        ("--trainer.max_steps 12 --env.steps_per_update 4", 68, 12),
        ("--trainer.max_steps 12 --env.updates_per_step 4", 23, 12),
        ("--trainer.max_steps 12 --env.num_envs 2", 44, 12),
    ],
)
def test_steps_and_updates_keep_their_ratio_until_the_first_limit(flags, steps, updates):
    run = fit("run", f"--env.id catch/0 {QUICK} {flags}")
    assert (summary("run")["env_steps"], summary("run")["updates"]) == (steps, updates)
    assert run.trainer.global_step == updates


def test_bsuite_and_the_neural_bandit_have_their_own_lengths():
    lengths = [
        fit(i, f"{flags} --trainer.max_steps 0").ending.max_episodes
        for i, flags in enumerate(["--env.id cartpole/0", "--config neural_bandit/mlp"])
    ]
    assert lengths == [1000, 50_000]


@pytest.mark.parametrize(("config", "scale"), [("bsuite/epinet", 1), ("recommended", 0.5)])
def test_the_prior_is_calibrated_on_the_random_steps(config, scale):
    task = "--env.id mountain_car/0 --model.learning_starts 100 --trainer.max_steps 1"
    agent = fit("run", f"--config {config} {task} --model.enn.prior_scale {scale}").agent
    x, z = agent.scale(agent.replay.inputs(agent.replay.newest(200))), agent.enn.sample_index(5000)
    values = agent.enn.prior(x, z) / scale
    assert (values.mean().item(), values.std().item()) == pytest.approx((0, 1), abs=0.1)


@pytest.mark.parametrize(
    "name", sorted(n for n in configs.shipped() if n.startswith(("bsuite/", "neural")))
)
def test_every_shipped_config_runs(name):
    fit("run", f"--config {name} --trainer.max_steps 3 {PLAIN}")
    assert summary("run").items() >= {"enn": name.partition("/")[2], "updates": 3}.items()


def test_a_bandits_replay_holds_only_the_pulled_arm_and_its_l2_anneals(monkeypatch):
    strengths, update = [], Learner.update
    monkeypatch.setattr(Learner, "update", lambda *a: strengths.append(a[2]) or update(*a))
    warmer = "--env.kwargs '{\"temperature\": 0.1}'"
    run = fit("run", f"--config neural_bandit/epinet {warmer} --trainer.max_steps 4 {PLAIN}")
    assert strengths == pytest.approx([0.4 * 0.1 / n for n in (1, 2, 3, 4)])
    assert run.agent.enn.prior.gain.item() == pytest.approx(0.3 / 0.1)
    assert checkpoint("run")["enndqn"]["ranks"][0]["replay"]["observations"]["values"].shape == (
        5,
        100,
    )


def test_cross_entropy_refuses_other_rewards():
    halved = "[{class_path: gymnasium.wrappers.ClipReward, init_args: {max_reward: 0.5}}]"
    task = f"--env.id enndqn/OneUnknownArm-v0 --env.wrappers '{halved}'"
    with pytest.raises(UserError, match=r"rewards of 0 or 1, not 0\.5"):
        fit("run", f"--config neural_bandit/mlp {task} {PLAIN}")


CLEAN = """seed_everything: 2
env:
  id: catch/0
model:
  learning_rate: 0.002
  replay_size: 20000
  double_q: true
"""


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("0.002", "2e-3").replace("20000", "20_000"),
        CLEAN.replace("20000", "2e4"),
        CLEAN.upper(),
        "seed_everything: 2\nenv.id: catch/0\nmodel.learning_rate: 2e-3\n"
        "model: {replay_size: 20000, double_q: yes}",
    ],
)
def test_configs_as_people_save_them_read_as_clean_ones(text):
    Path("clean.yaml").write_text(CLEAN)
    Path("saved.yaml").write_bytes(text.encode())
    clean = Arguments(["--config", "clean.yaml"]).settings()
    assert clean["model"]["learning_rate"] == 0.002
    assert Arguments(["--config", "saved.yaml"]).settings() == clean


def test_flags_as_people_type_them_and_later_ones_win():
    flags = "--model.batch_size 5 --config BSuite/Ensemble+ --Model.Batch-Size=1e2"
    flags += " --model.enn.members 1_0"
    model = Arguments(flags.split()).settings()["model"]
    assert (model["batch_size"], model["enn"]["init_args"]["members"]) == (100, 10)
    assert model["enn"]["class_path"] == "enndqn.networks.EnsemblePlus"


@pytest.mark.parametrize("first", ["", "--config bsuite/mlp", "--model.enn.hidden [7]"])
def test_naming_another_network_starts_from_its_own_defaults(first):
    enn = Arguments(f"{first} --model.enn dropout".split()).settings()["model"]["enn"]
    assert enn["init_args"] == {"hidden": [100, 100], "rate": 0.1}


def test_a_folders_name_stays_text():
    fit("'a b; $(c)'", "--env.max_episodes 1")
    fit("1e3", "--env.max_episodes 1")
    assert yaml.safe_load(Path("a b; $(c)/config.yaml").read_text())["env"]["max_episodes"] == 1
    assert summary("1e3")["episodes"] == 1


@pytest.mark.parametrize("command", ["", *usage.COMMANDS])
def test_help_needs_no_torch(command):
    done = python(f"-X importtime -m enndqn {command} --help")
    assert f"python -m enndqn {command}".strip() in done.stdout
    assert " torch" not in done.stderr


def test_every_flag_in_the_help_exists(capsys):
    parsers = {"fit": Arguments([]).parser, "evaluate": evaluate.make_parser()}
    parsers |= {"testbed": testbed.make_parser(), "sweep": sweep.make_parser()}
    for command, parser in parsers.items():
        known = {"--config", *parser._option_string_actions}
        assert set(re.findall(r"--\w+(?:\.\w+)?", usage.COMMANDS[command])) <= known
    with pytest.raises(SystemExit):
        cli("fit --help_all")
    assert "The optimiser's step size" in capsys.readouterr().out
