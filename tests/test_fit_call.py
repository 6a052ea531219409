"""`enndqn.fit`, a task's own figures, and failures that come before any training."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

import enndqn
from enndqn import UserError
from enndqn.runtime.console import quieten
from tests.driving import QUICK, SMALL, assert_same_run, cli, curves, episodes, fit, resume, summary
from tests.toy_envs import Cue

SETTINGS = {"env.id": "Toy/Cue-v0", "model": SMALL, "trainer.max_steps": np.int64(30)}
SETTINGS |= {"trainer.enable_progress_bar": False, "trainer.default_root_dir": Path("run")}
EVALUATED = SETTINGS | {"evaluation.every_n_steps": 10}


def test_it_does_what_the_command_does_and_returns_the_summary():
    seen = []
    result = enndqn.fit("recommended", EVALUATED, seen.append)
    fit(
        "command",
        f"--env.id Toy/Cue-v0 {QUICK} --trainer.max_steps 30 --evaluation.every_n_steps 10",
    )
    assert_same_run("run", "command")
    assert result == summary("run") | {"folder": "run"}
    rounded = [{name: float(f"{x:.12g}") for name, x in row.items()} for row in seen]  # as saved
    assert rounded == pd.read_csv("run/evaluation.csv").to_dict("records")


def test_what_the_function_raises_ends_a_run_that_can_be_resumed():
    def prune(figures):
        if figures["update"] == 20:
            raise LookupError("pruned")

    with pytest.raises(LookupError, match="pruned"):
        enndqn.fit(None, EVALUATED, prune)
    assert (summary("run")["updates"], summary("run")["finished"]) == (20, False)
    resume("run")
    enndqn.fit(settings=EVALUATED | {"trainer.default_root_dir": "whole"})
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs the setting evaluation.every_n_steps"),
        ({"model.discont": 0.9}, "discount"),
        ({"env.info_keys": ["return"]}, "cannot have return"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        enndqn.fit(None, SETTINGS | settings, print)


class Till(Cue):
    def step(self, action):
        *step, _ = super().step(action)
        return *step, {"profit": np.float32(7.5), "clerk": "Ann"}


class Licensed(Cue):
    """Only one can be open."""

    def __init__(self):
        super().__init__()
        Path("licence").touch(exist_ok=False)


gymnasium.register("Toy/Till-v0", Till)
gymnasium.register("Toy/Licensed-v0", Licensed)
LINE = f"{QUICK} --trainer.max_steps 20 --evaluation.every_n_steps 10"


def test_a_tasks_own_figure_reaches_every_record(capsys):
    quieten()
    fit("run", f"--env.id Toy/Till-v0 {LINE} --env.info_keys '[profit, proffit]'")
    assert "no such info. Did you mean profit?" in capsys.readouterr().err
    cli("report run")
    assert set(episodes("run").profit) == {summary("run")["mean_profit"]} == {7.5}
    for table in ("evaluation.csv", "report/ranking.csv"):
        assert set(pd.read_csv(f"run/{table}").mean_profit) == {7.5}
    for tag in ("episode/mean_profit", "evaluation/mean_profit"):
        assert curves("run")[tag][-1] == (20, 7.5)
    with pytest.raises(UserError, match=r"clerk.* must be a single value"):
        fit("other", f"--env.id Toy/Till-v0 {LINE} --env.info_keys '[clerk]'")


def test_an_evaluation_environment_that_cannot_be_made_fails_before_any_step():
    with pytest.raises(UserError, match=r"(?s)Before training, for evaluation.*FileExistsError"):
        fit("run", f"--env.id Toy/Licensed-v0 {LINE}")
    assert not Path("run").exists()
