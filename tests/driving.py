"""Running commands as a user would, and reading what they leave."""

import json
import multiprocessing
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import lightning
import pandas as pd
import torch
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

import enndqn
from enndqn.callbacks import signals
from enndqn.cli import main
from enndqn.experiments.fit.run import fit as fit_command

ROOT = Path(__file__).parent.parent
NETS = ["mlp", "ensemble", "dropout", "hypermodel", "ensemble_plus", "epinet"]
PLAIN = "--model.compile false"
QUICK = (
    "--model.batch_size 16 --model.num_indices 3 --model.learning_starts 20 --model.random_steps 10"
)
SMALL = {"batch_size": 16, "num_indices": 3, "learning_starts": 20, "random_steps": 10}


def cli(line):
    main(shlex.split(line))


def fit(folder, line):
    """Runs in this process, and returns the finished run."""
    quiet = "--trainer.enable_progress_bar false --trainer.accelerator cpu"
    return fit_command(shlex.split(f"--trainer.default_root_dir {folder} {quiet} {line}"))


def resume(folder, line=""):
    return fit(folder, f"--ckpt_path {folder}/checkpoints/last.ckpt {line}")


def train(
    module=None, collector=None, callbacks=(), ckpt_path=None, train_dataloaders=None, **options
):
    """Fits under a plain Trainer, and returns that. Other keywords go to the Trainer."""
    usual = {"max_steps": 30, "log_every_n_steps": 10, "accelerator": "cpu", "devices": 1}
    off = dict.fromkeys(["logger", "enable_progress_bar", "enable_checkpointing"], False)
    callbacks = [collector or enndqn.Collector("Toy/Cue-v0"), *callbacks]
    trainer = lightning.Trainer(callbacks=callbacks, **usual | off | options)
    trainer.fit(module or enndqn.ENNDQN(**SMALL), train_dataloaders, ckpt_path=ckpt_path)
    return trainer


def python(line, **options):
    """Runs a new interpreter to its end."""
    command = [sys.executable, *shlex.split(line)]
    return subprocess.run(command, capture_output=True, text=True, timeout=400, **options)


def start(line, log="log.txt", patience=None):
    """A real process that runs the command line, forked from one that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["tests.driving", "tests.toy_envs", "enndqn.learning.backends.kernel.backend"]
    )
    process = context.Process(target=_logged, args=(line, Path.cwd(), log, patience))
    process.start()
    return process


def _logged(line, folder, log, patience):
    signals.PATIENCE = patience or signals.PATIENCE
    multiprocessing.set_start_method(None, force=True)  # as in a new interpreter
    for number in (signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, signal.SIG_DFL)
    os.chdir(folder)
    os.setpgid(0, 0)  # so that a test can signal the whole group, as a terminal does
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    cli(line)


def wait_until(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def rows_written(folder):
    path = Path(folder, "episodes.csv")
    return path.read_bytes().count(b"\n") - 1 if path.exists() else 0


def episodes(folder):
    return pd.read_csv(Path(folder, "episodes.csv"))


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def checkpoint(folder):
    return torch.load(Path(folder, "checkpoints/last.ckpt"), weights_only=True, map_location="cpu")


def curves(folder):
    """Every point in every event file, with none of TensorBoard's tidying: {tag: [(step, y)]}."""
    points = {}
    for path in Path(folder).rglob("events.out.tfevents.*"):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                points.setdefault(value.tag, []).append((event.step, value.simple_value))
    return {tag: sorted(each) for tag, each in points.items()}


def snapshot(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


def assert_same_run(first, second, differing=()):
    assert Path(first, "episodes.csv").read_bytes() == Path(second, "episodes.csv").read_bytes()
    blank = dict.fromkeys(["seconds", *differing])
    assert summary(first) | blank == summary(second) | blank
    ours, theirs = checkpoint(first), checkpoint(second)
    for part in (
        lambda saved: saved["state_dict"],
        lambda saved: saved["optimizer_states"][0]["state"],
        lambda saved: saved["enndqn"]["learner"],
    ):
        torch.testing.assert_close(part(ours), part(theirs), rtol=0, atol=0)
