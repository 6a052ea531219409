"""Real signals to real processes, and faults in the environment and the disk."""

import itertools
import os
import random
import resource
import shlex
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from enndqn.errors import UserError
from enndqn.storage.files import PARTIAL
from tests.driving import (
    QUICK,
    assert_same_run,
    checkpoint,
    cli,
    curves,
    fit,
    resume,
    rows_written,
    start,
    summary,
    wait_until,
)
from tests.toy_envs import Walk

CATCH = f"--env.id catch/0 {QUICK} --trainer.accelerator cpu --trainer.log_every_n_steps 20"


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGTERM, ""),
        (signal.SIGINT, ""),
        (signal.SIGHUP, ""),
        (signal.SIGUSR1, "--env.num_envs 2 --env.subprocesses true"),
        (signal.SIGINT, "--env.num_envs 2 --env.subprocesses true"),
    ],
)
def test_a_signal_saves_and_prints_the_command_that_resumes(number, flags):
    process = start(f"fit {CATCH} {flags} --trainer.default_root_dir 'my run'")
    wait_until(lambda: rows_written("my run") > 10)
    with pytest.raises(UserError, match="Another process is using"):
        fit("'my run'", "--ckpt_path last")
    os.killpg(process.pid, number)
    process.join(60)
    log = Path("log.txt").read_text()
    assert process.exitcode == 128 + number
    assert "Traceback" not in log
    assert summary("my run")["finished"] is False

    end = f"--env.max_episodes {rows_written('my run') + 5}"
    command = shlex.split(log.partition("Resume with: python -m enndqn")[2])
    cli(f"{shlex.join(command)} {end}")
    fit("unbroken", f"{CATCH} {flags} {end}")
    assert_same_run("unbroken", "my run")


@pytest.mark.slow
def test_twenty_kills_end_with_the_unbroken_runs_files():
    flags = f"{CATCH} --checkpoint.every_n_steps 25 --trainer.enable_progress_bar false"
    line, rng = f"fit {flags} --trainer.default_root_dir run --ckpt_path last", random.Random(0)
    for kill in range(20):
        goal = rows_written("run") + 1
        process = start(line)
        if kill % 5 == 0:  # while it starts up, or winds its files back
            time.sleep(rng.uniform(0, 1))
        elif kill % 5 == 1:  # as near as can be to the middle of a write
            wait_until(
                lambda goal=goal: (
                    rows_written("run") > goal and any(Path("run/checkpoints").glob(PARTIAL))
                )
            )
        else:
            wait_until(lambda goal=goal: rows_written("run") > goal)
            time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    end = f"--env.max_episodes {rows_written('run') + 20}"  # Only now, or a quick run would end.
    fit("unbroken", f"{flags} {end}")
    assert 0 < checkpoint("run")["global_step"] < summary("unbroken")["updates"]
    cli(f"{line} {end}")
    assert_same_run("unbroken", "run")
    assert curves("unbroken") == curves("run")
    for name in ("config.yaml", "bsuite.csv"):
        assert Path("unbroken", name).read_bytes() == Path("run", name).read_bytes()
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["last.ckpt"]


def test_checkpoints_are_saved_by_the_clock():
    process = start(f"fit {CATCH} --checkpoint.every_seconds 0.1 --trainer.default_root_dir run")
    wait_until(
        lambda: Path("run/checkpoints/last.ckpt").exists() and checkpoint("run")["global_step"]
    )
    assert process.is_alive()
    process.kill()


def test_a_time_limit_applies_to_each_command():
    first = fit("run", f"{CATCH} --trainer.max_time 00:00:00:01").trainer.global_step
    assert summary("run")["finished"] is False
    assert resume("run").trainer.global_step > first + 5


def test_a_full_disk_leaves_the_last_good_checkpoint():
    fit("unbroken", f"{CATCH} --trainer.max_steps 60")
    fit("run", f"{CATCH} --trainer.max_steps 20")
    before, limits = (
        Path("run/checkpoints/last.ckpt").read_bytes(),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(
        resource.RLIMIT_FSIZE, (len(before) // 2, limits[1])
    )  # writes past this fail
    try:
        with pytest.raises(UserError, match="previous checkpoint is untouched"):
            resume("run", "--trainer.max_steps 60")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in Path("run/checkpoints").iterdir()] == ["last.ckpt"]
    assert Path("run/checkpoints/last.ckpt").read_bytes() == before
    resume("run", "--trainer.max_steps 60")
    assert_same_run("unbroken", "run")


def faulty(fault):
    task = f"--env.id Toy/Walk-v0 --env.kwargs '{{fault: {fault}, at: 45}}'"
    return f"{task} {QUICK} --trainer.max_steps 60"


def assert_gone(processes):
    def alive():
        with suppress(psutil.NoSuchProcess):
            return any(each.is_running() and each.status() != "zombie" for each in processes)
        return True

    wait_until(lambda: not alive(), seconds=20)


WORKERS = "--env.num_envs 3 --env.subprocesses true --trainer.accelerator cpu"


@pytest.mark.parametrize("kills", [4, pytest.param(30, marks=pytest.mark.slow)])
def test_kills_of_a_worker_or_the_parent_leave_no_orphan_and_resume_exactly(kills):
    flags = f"--env.id tests.toy_envs:Toy/Walk-v0 {QUICK} {WORKERS} --checkpoint.every_n_steps 20"
    line, rng = f"fit {flags} --trainer.default_root_dir run --ckpt_path last", random.Random(0)
    for kill in range(kills):
        goal, process = rows_written("run") + 12, start(line)
        wait_until(lambda goal=goal: rows_written("run") > goal)
        workers, copy = psutil.Process(process.pid).children(), rng.randrange(3)
        workers.sort(key=lambda each: each.pid)
        time.sleep(rng.uniform(0, 0.05))
        (workers[copy] if kill % 2 else process).kill()
        process.join(20)
        assert process.exitcode == (1 if kill % 2 else -signal.SIGKILL)
        assert_gone(workers)
        if kill % 2:
            log = Path("log.txt").read_text()
            assert f"copy {copy} (counting from 0) died with exit code -9" in log
            assert "Traceback" not in log
    end = f"--env.max_episodes {rows_written('run') + 20}"
    cli(f"{line} {end}")
    fit("unbroken", f"{flags} {end}")
    assert_same_run("unbroken", "run")


def test_a_second_signal_quits_a_step_that_hangs_with_its_own_status_and_no_orphan():
    Path("armed").touch()
    line = f"fit {faulty('hang')} {WORKERS} --trainer.default_root_dir run"
    process = start(line.replace("Toy/", "tests.toy_envs:Toy/"), patience=0.2)
    wait_until(Path("hanging").exists)
    workers = psutil.Process(process.pid).children()
    for _ in range(2):
        process.terminate()
        time.sleep(0.5)
    process.join(20)
    assert process.exitcode == 143
    assert_gone(workers)
    Path("armed").unlink()
    assert resume("run").trainer.global_step == 60


def test_a_step_that_fails_in_one_copy_is_taken_back_in_the_others(monkeypatch):
    flags = (
        f"--env.id Toy/Walk-v0 {QUICK} --env.num_envs 3 --model.epsilon 0.5 --trainer.max_steps 40"
    )
    fit("unbroken", flags)
    calls, step = itertools.count(1), Walk.step
    with monkeypatch.context() as patch:
        patch.setattr(Walk, "step", lambda *a: 1 / 0 if next(calls) == 62 else step(*a))
        with pytest.raises(UserError, match="ZeroDivisionError"):
            fit("run", flags)
    resume("run")
    assert_same_run("unbroken", "run")


def test_a_failure_in_an_evaluation_leaves_the_run_saved(monkeypatch):
    monkeypatch.setattr("enndqn.callbacks.evaluator.evaluate", lambda *_, **__: 1 / 0)
    with pytest.raises(UserError, match=r"(?s)evaluation at update 7.*ZeroDivision.*Resume with"):
        fit("run", f"{CATCH} --evaluation.every_n_steps 7")
    assert checkpoint("run")["global_step"] == 7


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_names_the_table_that_it_could_not_write(monkeypatch):
    opened = Path.open
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, mode="r", *a, **k: opened(
            Path("/dev/full") if mode == "a" else path, mode, *a, **k
        ),
    )
    with pytest.raises(OSError, match=r"No space left.*run/episodes.csv"):
        fit("run", f"{CATCH} --trainer.max_steps 5")


@pytest.mark.parametrize("subprocesses", [False, True])
def test_an_environment_that_raises_keeps_its_traceback_and_is_saved_first(subprocesses):
    flags = f"{faulty('raise')} --env.subprocesses {subprocesses}"
    fit("unbroken", flags)
    Path("armed").touch()
    with pytest.raises(
        UserError, match=r"(?s)toy_envs.py.*the simulator broke.*step 45.*Resume with"
    ):
        fit("run", flags)
    assert checkpoint("run")["global_step"] == 25
    Path("armed").unlink()
    resume("run")
    assert_same_run("unbroken", "run")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("reward", "step 45: .* reward of nan"),
        ("observation", "step 45: .* NaN or infinite"),
        ("huge", r"loss is inf at update \d+"),
    ],
)
@pytest.mark.parametrize("compile", [True, False])
def test_numbers_that_are_not_finite_name_their_step_and_keep_the_last_good_checkpoint(
    fault, message, compile
):
    Path("armed").touch()
    flags = f"--checkpoint.every_n_steps 20 --model.compile {compile} --config paper"
    with pytest.raises(UserError, match=message):
        fit("run", f"{faulty(fault)} {flags}")
    saved = checkpoint("run")
    assert saved["global_step"] == 20
    assert all(tensor.isfinite().all() for tensor in saved["state_dict"].values())
