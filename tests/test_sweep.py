import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import yaml
from bsuite import sweep as bsuite_sweep

from enndqn.experiments.sweep.job import run_job
from enndqn.experiments.sweep.plan import Sweep, expand_envs
from enndqn.settings import configs
from tests.driving import (
    ROOT,
    assert_same_run,
    checkpoint,
    cli,
    fit,
    rows_written,
    snapshot,
    start,
    summary,
    wait_until,
)


def test_names_stand_for_their_ids():
    assert len(expand_envs(["bsuite"])) == 468
    assert expand_envs(["catch/0", "Deep_Sea", "deep_sea/3"]) == [
        "catch/0",
        *(f"deep_sea/{i}" for i in range(21)),
    ]


@pytest.mark.parametrize("name", sorted(n for n in configs.shipped() if n.startswith("sweeps/")))
def test_shipped_sweeps_plan_their_runs(name):
    counts = {"testbed": 648, "neural_bandit": 90, "neural_bandit_costly": 30, "deep_sea": 21}
    counts |= {"bsuite": 6 * 468, "bsuite_slice": 60, "bsuite_six": 30, "scales": 10}
    counts |= {"neural_bandit_l2": 96, "neural_bandit_temperature": 60}
    counts |= {"ordinary": 54, "control": 36}
    config = configs.read(name)
    assert config.pop("command") == "sweep"
    counts |= {"bsuite_mnist": 22, "bsuite_settings": 197, "bsuite_third": 73, "memory": 27}
    assert len({job.folder for job in Sweep(**config).jobs(Path("out"))}) == counts[name[7:]]


def test_a_grid_varies_settings_and_names_the_agents():
    sweep = Sweep(
        ["testbed/mlp"], set={"input_dim": 2}, grid={"temperature": [0.1], "model.l2": [1, 3]}
    )
    jobs = sweep.jobs(Path("out"))
    assert [job.agent for job in jobs] == ["mlp l2=1", "mlp l2=3"] * 4  # the four data ratios
    assert {"--input_dim=2", "--data_ratio=1000", "--model.l2=3"} <= set(jobs[-1].flags)


@pytest.mark.parametrize("flag", ["--set '{env.wrappers: %s}'", "--grid '{env.wrappers: [%s]}'"])
def test_a_wrapper_reaches_a_sweeps_runs_as_it_was_written(flag, monkeypatch):
    monkeypatch.setattr(
        "enndqn.cli.sweep.run_locally", lambda jobs, _: ((job, run_job(job)) for job in jobs)
    )
    stack = "[{class_path: gymnasium.wrappers.FrameStackObservation, init_args: {stack_size: 2}}]"
    Path("short.yaml").write_text("env: {id: memory_size/0, max_episodes: 2}")
    cli(f"sweep --configs [short.yaml] {flag % stack} --out out")
    (config,) = Path("out").rglob("config.yaml")
    assert yaml.safe_load(config.read_text())["env"]["wrappers"] == yaml.safe_load(stack)


def test_an_earlier_releases_sweep_goes_on_under_the_same_command():
    """Its record spelled out what `recommended` then was."""
    settings = {"env.kwargs": {"kind": "pixels"}, "trainer.max_steps": 45}
    (job,) = Sweep(["recommended"], ["Toy/Cue-v0"], set=settings).jobs(Path("out"))
    shutil.copytree(ROOT / "tests/fixtures/format_1_recommended", job.folder)
    then = ['--model.enn={"class_path": "enndqn.networks.Epinet"}', "--model.average_over=2000"]
    record = {"agent": "recommended", "flags": [*then, *job.flags[1:]]}
    (job.folder / "sweep.json").write_text(json.dumps(record))
    assert run_job(job) is None
    assert checkpoint(job.folder)["config"]["model"].items() >= {"n_steps": 1, "recency": 3}.items()
    assert (summary(job.folder)["updates"], job.is_done()) == (45, True)


@pytest.mark.slow
def test_a_sweep_survives_failures_skips_what_is_done_and_matches_lone_runs(capsys):
    Path("dies.yaml").write_text(
        "env:\n  id: tests.toy_envs:Toy/Walk-v0\n  kwargs: {fault: die, at: 140}"
    )
    Path("wrong.yaml").write_text("model:\n  discount: 7")
    Path("armed").touch()
    configs = "--configs [dies.yaml,wrong.yaml,bsuite/mlp,bsuite/epinet]"
    line = f"sweep {configs} --set '{{env.max_episodes: 30}}' --seeds [5] --workers 1 --out out"
    with pytest.raises(SystemExit):
        cli(line)
    out, err = capsys.readouterr()
    assert "2 of 4 runs are finished" in out
    assert "worker died" in err
    assert "model.discount must be from 0 to 1" in err
    assert not summary("out/dies/default/seed5")["finished"]

    Path("armed").unlink()
    Path("wrong.yaml").write_text("model:\n  discount: 0.7")
    done = snapshot("out/bsuite-mlp")
    cli(line)
    assert "2 finished before" in capsys.readouterr().out
    assert snapshot("out/bsuite-mlp") == done
    for config, folder in (("bsuite/epinet", "bsuite-epinet"), ("dies.yaml", "dies")):
        fit(folder, f"--config {config} --env.max_episodes 30 --seed_everything 5")
        assert_same_run(folder, f"out/{folder}/default/seed5")


@pytest.mark.slow
def test_ctrl_c_saves_and_only_a_runs_length_may_change_afterwards():
    line, run = (
        "sweep --configs [bsuite/mlp] --envs [catch/0] --out out",
        "out/bsuite-mlp/catch-0/seed0",
    )
    process = start(line)
    wait_until(lambda: rows_written(run) > 30)
    os.killpg(process.pid, signal.SIGINT)
    process.join(60)
    assert process.exitcode == 130
    assert "Traceback" not in Path("log.txt").read_text()
    assert summary(run)["episodes"] == rows_written(run)

    limit = rows_written(run) + 3
    (longer,), (other,) = (
        Sweep(["bsuite/mlp"], ["catch/0"], set=settings).jobs(Path("out"))
        for settings in ({"env.max_episodes": limit}, {"model.l2": 1})
    )
    assert "has other model.l2" in run_job(other)
    assert run_job(longer) is None
    assert longer.is_done()
    assert summary(run)["episodes"] == limit


@pytest.mark.slow
def test_a_ray_cluster_runs_fits_and_testbed_problems_with_a_users_network(capsys):
    cluster_utils = pytest.importorskip("ray.cluster_utils")
    network = "enn: tests.toy_networks.Linear, compile: false"
    Path("fit.yaml").write_text(f"env: {{max_episodes: 15}}\nmodel: {{{network}}}")
    Path("testbed.yaml").write_text(
        f"command: testbed\nmodel: {{{network}, steps: 5}}\ntest_draws: 20"
    )
    point = "{input_dim: 2, data_ratio: 1, temperature: 0.1}"
    head = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = cluster_utils.Cluster(initialize_head=True, head_node_args=head)
    try:
        where = f"--out out --ray_address {cluster.address}"
        cli(f"sweep --configs [fit.yaml] --envs [catch/0] --seeds 2 {where}")
        cli(f"sweep --configs [testbed.yaml] --set '{point}' {where}")
    finally:
        cluster.shutdown()
    with pytest.raises(SystemExit):
        cli(f"sweep --configs [fit.yaml] {where}")
    assert "Cannot reach a Ray cluster" in capsys.readouterr().err
    fit("alone", "--config fit.yaml --env.id catch/0 --seed_everything 1")
    assert_same_run("alone", "out/fit/catch-0/seed1")
    (scored,) = Path("out/testbed").glob("*/seed0")
    assert summary(scored)["enn"] == "Linear"
    assert summary(scored)["kl_joint"] > 0


def test_the_sweep_of_settings_has_each_once_and_the_epinets_has_every_third():
    def settings(ids):
        found = {}
        for id in (each for each in ids if "mnist" not in each):
            name, own = id.partition("/")[0], bsuite_sweep.SETTINGS[id]
            key = [value for key, value in own.items() if "seed" not in key]
            key += [own["mapping_seed"] % 5] if name == "discounting_chain" else []
            found.setdefault(name, []).append(tuple(key))
        return found

    every = {name: list(dict.fromkeys(own)) for name, own in settings(bsuite_sweep.SWEEP).items()}
    ours, third = (
        settings(expand_envs(configs.read(f"sweeps/bsuite_{name}")["envs"]))
        for name in ("settings", "third")
    )
    assert ours == every
    assert third == {name: own[1::3] or own for name, own in every.items()}
