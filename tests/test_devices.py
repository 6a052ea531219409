"""Several processes through the real launchers, and the Trainer's device options."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from enndqn.errors import UserError
from enndqn.runtime.console import quieten
from enndqn.runtime.ranks import Ranks
from tests.driving import (
    PLAIN,
    QUICK,
    assert_same_run,
    checkpoint,
    episodes,
    fit,
    python,
    resume,
    summary,
)

RANKS = "--trainer.devices 2 --trainer.strategy ddp"
SAVE_EACH = "--trainer.callbacks tests.toy_networks.SaveEachRank"


def launch(folder, flags):
    return python(
        f"-m enndqn fit --trainer.accelerator cpu --trainer.default_root_dir {folder} {flags}"
    )


def assert_ranks_share_weights():
    first, second = (torch.load(f"rank{rank}.pt", map_location="cpu") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.slow
def test_two_ranks_solve_deep_sea_with_equal_weights_and_different_episodes():
    flags = "--config bsuite/epinet --env.id deep_sea/0 --env.stop_when_solved true"
    done = python(f"-m enndqn fit {flags} {RANKS} {SAVE_EACH} --trainer.accelerator cpu")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("DeepSea solved") == 1
    assert "Warning" not in done.stderr
    assert_ranks_share_weights()
    (folder,) = Path("runs").iterdir()
    table = episodes(folder)
    first, second = (list(table[table["rank"] == rank]["return"]) for rank in (0, 1))
    assert len(first) == len(second) == summary(folder)["episodes"] / 2
    assert first != second
    assert summary(folder)["total_regret"] == pytest.approx(table.regret.sum())


def torchrun(folder, flags):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}"
    command = f"-m enndqn fit --trainer.default_root_dir {folder} {flags}"
    command += " --trainer.devices 1 --trainer.num_nodes 2"
    nodes = [
        subprocess.Popen([sys.executable, *f"{launcher} --node-rank {node} {command}".split()])
        for node in (0, 1)
    ]
    return [node.wait(400) for node in nodes]


@pytest.mark.slow
def test_uneven_episodes_resume_exactly_after_one_rank_is_signalled(capsys):
    """Stopped under Lightning's launcher and resumed on two torchrun nodes; then on one rank."""
    task = "--env.id tests.toy_envs:Toy/Walk-v0 --env.kwargs '{fault: sigterm, at: 45, rank: 1}'"
    flags = f"{task} {QUICK} {RANKS} {SAVE_EACH} --env.max_episodes 41"
    assert launch("unbroken", flags).returncode == 0
    Path("armed").touch()
    stopped = launch("run", flags)
    assert stopped.returncode == 143, stopped.stderr
    assert summary("run")["updates"] == 25
    Path("armed").unlink()
    assert torchrun("run", "--ckpt_path last") == [0, 0]
    assert_ranks_share_weights()
    assert_same_run("unbroken", "run")
    first, second = (list(own["return"]) for _, own in episodes("run").groupby("rank"))
    assert first[:5] != second[:5]

    quieten()
    with pytest.raises(UserError, match=r"add --trainer.num_nodes 1"):
        resume("run")
    resume("run", "--trainer.num_nodes 1 --trainer.strategy auto --env.max_episodes 50")
    assert "Saved with 2 rank(s), resuming with 1. Kept:" in capsys.readouterr().err
    assert episodes("run")[:41].equals(episodes("unbroken"))
    assert len(episodes("run")) == 50


def test_a_run_goes_on_with_more_ranks_on_the_plain_path_until_one_ranks_environment_raises():
    task = "--env.id tests.toy_envs:Toy/Walk-v0 --env.kwargs '{fault: raise, at: 45, rank: 1}'"
    fit("run", f"{task} {QUICK} --env.max_episodes 6")
    before = summary("run")["updates"]
    Path("armed").touch()
    failed = launch("run", f"--ckpt_path last {RANKS} {PLAIN} {SAVE_EACH} --env.max_episodes 900")
    assert failed.returncode == 1
    assert "Saved with 1 rank(s), resuming with 2" in failed.stderr
    assert failed.stderr.count("ZeroDivisionError: the simulator broke") == 1
    assert checkpoint("run")["global_step"] == before + 45
    assert set(episodes("run")["rank"]) == {0, 1}
    assert_ranks_share_weights()


@pytest.mark.slow
def test_two_ranks_share_weights_on_the_compiled_graph():
    flags = (
        f"--config bsuite/hypermodel --env.id catch/0 {RANKS} {SAVE_EACH} --trainer.max_steps 30"
    )
    assert "compiled graph" in launch("tuned", flags).stdout
    assert_ranks_share_weights()
    launch("plain", f"{flags} {PLAIN}")
    weights = (checkpoint(folder)["state_dict"] for folder in ("plain", "tuned"))
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)


@pytest.mark.parametrize("path", ["", PLAIN])
@pytest.mark.parametrize(("algorithm", "order"), [("norm", 2), ("value", torch.inf)])
def test_gradients_are_clipped(path, algorithm, order):
    clipping = f"--trainer.gradient_clip_val 0.001 --trainer.gradient_clip_algorithm {algorithm}"
    fit("run", f"{QUICK} {path} {clipping} --trainer.max_steps 1")
    gradient = checkpoint("run")["optimizer_states"][0]["state"][0]["exp_avg"] / (1 - 0.9)
    assert gradient.norm(order).item() == pytest.approx(0.001, rel=1e-3)


def test_mixed_precision_changes_the_rounding_and_no_more():
    losses = [
        fit(
            precision, f"{QUICK} {PLAIN} --trainer.precision {precision} --trainer.max_steps 1"
        ).module.loss
        for precision in ("32-true", "bf16-mixed")
    ]
    assert 0 < abs(losses[1] / losses[0] - 1) < 0.05


def test_ranks_take_the_mean_and_not_the_sum(monkeypatch):
    """Adam hides the difference, so learning cannot show it."""
    monkeypatch.setattr("torch.distributed.all_reduce", lambda own, group: own.add_(5))
    assert Ranks(rank=0, size=2).average(torch.tensor(1.0)) == 3


@pytest.mark.slow
def test_ranks_resume_exactly_with_mixed_actions():
    task = f"{RANKS} {QUICK} --env.id tests.toy_envs:Toy/Cockpit-v0 --model.memory true"
    assert launch("whole", f"{task} --env.max_steps 160 {SAVE_EACH}").returncode == 0
    assert_ranks_share_weights()
    assert launch("parts", f"{task} --env.max_steps 90").returncode == 0
    assert launch("parts", "--ckpt_path last --env.max_steps 160").returncode == 0
    assert_same_run("whole", "parts")
