"""Clusters, containers, GPUs and Windows. What this machine lacks is simulated."""

import io
import os
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch.backends import cudnn
from torch.utils._python_dispatch import TorchDispatchMode

from enndqn import ENNDQN, Agent, Collector, UserError
from enndqn.agent.settings import Settings
from enndqn.experiments.fit import accelerator
from enndqn.experiments.sweep import cluster, local
from enndqn.experiments.sweep.plan import Sweep
from enndqn.learning.backends import compiler, cuda
from enndqn.learning.backends.kernel import jit
from enndqn.learning.observation_scale import ObservationScale
from enndqn.networks import Epinet
from enndqn.networks.priors import calibrate_priors
from enndqn.runtime import devices, limits, ranks
from enndqn.runtime.console import quieten
from tests.driving import QUICK, SMALL, cli, fit, python, snapshot, summary, train
from tests.toy_envs import Cue, Walk
from tests.toy_networks import Features


@pytest.mark.slow
def test_slurms_variables_do_not_make_a_lone_process_a_rank():
    slurm = os.environ | {"SLURM_PROCID": "1", "SLURM_NTASKS": "2"}
    line = f"fit {QUICK} --trainer.max_steps 2 --trainer.default_root_dir run"
    Path("twice.py").write_text(f"from enndqn.cli import main\nmain({line.split()})\n" * 2)
    done = python("twice.py", env=slurm)
    assert (done.returncode, summary("run")["updates"]) == (1, 2)
    assert "run holds a run" in done.stderr
    before = snapshot("run")
    assert python(f"-m enndqn {line} --seed_everything 1", env=slurm).returncode == 1
    assert snapshot("run") == before


@pytest.fixture
def cgroup(monkeypatch, tmp_path):
    def write(membership, files):
        Path("own").write_text(membership)
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    return write


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}
            | {"job/memory.max": "300000000", "job/memory.stat": "file 5\nanon 100000000"},
        ),
        (
            "2:cpu,cpuacct:/\n1:memory:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"}
            | {"memory/memory.limit_in_bytes": "200000000", "memory/memory.stat": "total_rss 0"},
        ),
    ],
)
def test_limits_are_those_of_the_processs_own_control_group(cgroup, membership, files):
    cgroup("0::/", {})
    assert limits.cores() == 8
    cgroup(membership, files)
    assert (limits.cores(), limits.free_memory()) == (3, 200_000_000)
    with pytest.raises(UserError, match=r"replay would take 0.2 GB.*below 4,444,444"):
        fit("run", "--env.id Toy/Walk-v0 --model.replay_size 5.4e6")


class LikeApples(TorchDispatchMode):
    """Makes `meta` a device that has no float64, and whose tensors come back as noise."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.ops.aten._to_copy.default and kwargs.get("device") == torch.device(
            "cpu"
        ):
            return 1 + torch.rand(args[0].shape)
        result = function(*args, **kwargs)
        assert not (torch.is_tensor(result) and result.is_meta and result.dtype == torch.float64)
        return result


def test_statistics_need_no_float64_on_the_device():
    x, enn = torch.ones(9, 3, device="meta"), Epinet(3, 2).to("meta")
    scale = ObservationScale(3).to("meta")
    with LikeApples():
        scale.fit(torch.rand(9, 3), torch.ones(3, dtype=torch.bool))
        calibrate_priors(enn, x, torch.ones(5, 2, device="meta"), ranks.ALONE.average)
    assert scale.standardises


def test_a_torso_is_measured_on_the_cpu_wherever_it_was():
    class Elsewhere(Features):
        away = True

        def _apply(self, *arguments, **keywords):
            self.away = False
            return super()._apply(*arguments, **keywords)

        def forward(self, x):
            assert not self.away, "its weights and its input are on different devices"
            return super().forward(x)

    agent = Agent(Walk.observation_space, Walk.action_space, torso=Elsewhere(2))
    assert agent.policy().act([0, 0]) in (0, 1)


def test_a_failed_capture_gives_the_stream_back_and_ends_with_one_that_succeeds():
    fake, captures = mock.MagicMock(), []

    @contextmanager
    def graph(*_, **__):
        captures.append(len(captures))
        yield
        if len(captures) == 1:
            raise RuntimeError("operation not permitted when stream is capturing")

    fake.graph, fake.stream.return_value.__exit__.return_value = graph, False
    fake.device.return_value.__exit__.return_value = False
    with (
        mock.patch.object(cuda, "torch", mock.MagicMock(cuda=fake)),
        pytest.raises(compiler.Untraceable, match="not permitted"),
    ):
        cuda.capture(lambda x: [x], [torch.zeros(1)], resident=0)
    fake.device.assert_called_once_with(
        torch.device("cpu")
    )  # the tensors', and not the current one
    assert captures == [0, 1]
    fake.set_stream.assert_called_with(fake.current_stream())


def test_under_nccl_replays_travel_over_a_gloo_group():
    with mock.patch.object(ranks, "dist") as dist:
        dist.get_backend.return_value = "nccl"
        dist.get_rank.return_value, dist.get_world_size.return_value = 1, 2
        ranks.Ranks.of_this_run().gather_to_first("a replay")
    dist.new_group.assert_called_once_with(backend="gloo")
    dist.gather_object.assert_called_once_with("a replay", None, 0, dist.new_group())


@pytest.mark.parametrize(("visible", "taken"), [("", ["0", "1", "0"]), ("5,3", ["5", "3", "5"])])
def test_a_sweeps_workers_take_the_gpus_in_turn(visible, taken, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for slot, expected in enumerate(taken):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        local.take_gpu(slot)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == expected


def test_a_sweep_takes_pipes_of_any_class(monkeypatch):
    pipe = mock.Mock(recv=lambda: None)  # as on Windows, where it is no `Connection`
    context = SimpleNamespace(Pipe=lambda: (pipe, mock.Mock()), Process=mock.Mock())
    monkeypatch.setattr(local.multiprocessing, "get_context", lambda _: context)
    monkeypatch.setattr(local, "wait", lambda pipes: pipes)
    jobs = Sweep(["dqn"], seeds=2).jobs(Path("out"))
    assert list(local.run_locally(jobs, 1)) == [(job, None) for job in jobs]


def test_help_prints_on_a_windows_code_page(monkeypatch):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    with pytest.raises(SystemExit, match="0"):
        cli("fit --help_all")
    console.flush()
    assert Settings.__dataclass_fields__["l2"].metadata["help"].startswith("λ, the weight")
    assert b"?, the weight" in console.buffer.getvalue()


def test_the_compiler_on_windows_is_cl(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(compiler.platform, "system", lambda: "Windows")
    monkeypatch.setattr(compiler.shutil, "which", {"cl": "cl.exe"}.get)
    assert compiler.has_compiler()


@pytest.fixture
def probe():
    """Two GPUs, and the call that tries one."""
    quieten()
    with (
        mock.patch("torch.cuda.is_available", return_value=True),
        mock.patch("torch.cuda.device_count", return_value=2),
        mock.patch.object(devices, "_exercise") as exercise,
    ):
        yield exercise


def choose(given=1, saved_on=None, env="CartPole-v1", **settings):
    settings = Settings.of_config("recommended", settings)
    return accelerator.choose(given, settings, Collector(env).spaces, saved_on)


@pytest.mark.parametrize(
    ("run", "line"),
    [
        ({}, "the CPU, since the network is small"),
        ({"env": "deep_sea/20"}, "the CPU, since the network is small"),
        ({"hidden": [512, 512]}, "cuda:0, since the network is large"),
        ({"hidden": [512, 512], "saved_on": "cpu"}, "the CPU, since the run was saved there"),
        ({"given": [1]}, "cuda:1, since trainer.devices is given"),
        ({"given": "1,"}, "cuda:1, since trainer.devices is given"),
        ({"given": 2}, "cuda:0, since trainer.devices is given"),
    ],
)
def test_with_no_accelerator_named_a_run_takes_the_one_that_suits_it(run, line, probe, capsys):
    assert choose(**run) == line[:4].replace("the ", "cpu")
    assert f"Running on {line}" in capsys.readouterr().err
    assert [str(call.args[0]) for call in probe.call_args_list] == [line[:6]] * ("cuda" in line)


def test_a_gpu_that_cannot_serve_gives_way_to_the_cpu(probe, capsys):
    probe.side_effect = RuntimeError("no kernel image is available")
    assert choose(hidden=[512, 512]) == "cpu"
    assert "(no kernel image is available), so this runs on the CPU" in capsys.readouterr().err


def test_apples_gpu_is_passed_over_for_a_small_network(capsys):
    quieten()
    with mock.patch("torch.backends.mps.is_available", return_value=True):
        fit("named", f"{QUICK} --trainer.max_steps 1")
        assert "Running on" not in capsys.readouterr().err
        run = fit("auto", f"{QUICK} --trainer.max_steps 1 --trainer.accelerator auto")
    assert (run.agent.device.type, "Running on the CPU" in capsys.readouterr().err) == ("cpu", True)


def test_a_job_on_ray_asks_for_its_share_of_a_gpu_unless_it_names_its_own_devices():
    slots = [cluster.gpu_slots([{"CPU": 8, "GPU": n}, {"CPU": 9}], None) for n in (0, 2, 3, 16)]
    assert slots == [(0, 0), (8, 0.25), (8, 0.3333), (8, 1)]
    sets = [{}, {"trainer.accelerator": "cpu"}, {"trainer.devices": 2}]
    jobs = [Sweep(["dqn"], set=each).jobs(Path("out"))[0] for each in sets]
    assert [job.takes_any_gpu for job in jobs] == [True, False, False]


@pytest.mark.parametrize(("named", "with_gpu"), [("auto", [1, 1, 0, 0, 1]), ("gpu", [1] * 5)])
def test_ray_fills_its_cpu_nodes_too_and_gives_a_gpu_job_a_new_worker(named, with_gpu, monkeypatch):
    ray, sent = mock.MagicMock(), []

    def task(**options):
        return SimpleNamespace(
            options=lambda **more: task(**options, **more),
            remote=lambda job: sent.append(options) or len(sent),
        )

    ray.remote = lambda **options: lambda function: task(**options)
    nodes = [{"CPU": 2, "GPU": 1}, {"CPU": 2}]
    ray.nodes.return_value = [{"Alive": True, "Resources": each} for each in nodes]
    ray.wait = lambda running: (running[:1], None)
    monkeypatch.setitem(sys.modules, "ray", ray)
    jobs = Sweep(["dqn"], seeds=5, set={"trainer.accelerator": named}).jobs(Path("out"))
    assert len(list(cluster.run_on_ray(jobs, "auto", None))) == 5
    gpu, cpu = {"num_cpus": 1, "max_calls": 1, "num_gpus": 0.5}, {"num_cpus": 1}
    assert sent == [gpu if each else cpu for each in with_gpu]


def test_two_kinds_of_cpu_with_one_name_share_no_compiled_code(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "_build", lambda *a: a[2].touch())
    monkeypatch.setattr(compiler, "_open", lambda library: library)
    found = set()
    for features in ("+avx2", "+avx2,+avx512f", "+avx2"):
        with mock.patch("llvmlite.binding.get_host_cpu_features") as ask:
            ask().flatten.return_value = features
            graph = compiler.compile_for_cpu(lambda x: [x + 1], [torch.zeros(1)], "a network")
            found |= {graph, jit.cache_folder()}
    assert len(found) == 4


@pytest.mark.parametrize("space", ["box", "mixed"])
def test_an_update_and_an_action_each_cross_to_a_device_once_and_come_back_once(space):
    crossings = []

    class Counting(LikeApples):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function is torch.ops.aten._local_scalar_dense.default and args[0].is_meta:
                crossings.append("back")
                return 1.0
            if function is torch.ops.aten._to_copy.default and "device" in kwargs:
                crossings.extend(
                    {(0, 1): ["out"], (1, 0): ["back"]}.get(
                        (args[0].is_meta, kwargs["device"].type == "meta"), []
                    )
                )
            return super().__torch_dispatch__(function, types, args, kwargs)

    env = Cue(space)
    with Counting():
        agent = Agent(env.observation_space, env.action_space, device="meta", **SMALL)
        for seed in range(60):  # The last step is not one at which the scale is fitted.
            seen, crossings[:] = env.reset(seed=seed)[0], []
            agent.observe(seen, agent.act(seen), 1.0, seen, False, False)
            agent.update()
    assert crossings == ["out", "back"] * 2


def test_moving_a_module_takes_its_whole_agent_along():
    moved, still = (train(ENNDQN(**SMALL, average_over=9)).lightning_module for _ in range(2))
    moved._apply(torch.clone)  # which is what a move between devices does to it
    assert [moved.agent.update() for _ in range(9)] == [still.agent.update() for _ in range(9)]
    torch.testing.assert_close(moved.state_dict(), still.state_dict(), rtol=0, atol=0)


def test_convolutions_are_deterministic_in_an_update_and_as_they_were_after_it():
    seen = []
    train(
        callbacks=[LambdaCallback(on_train_batch_end=lambda *_: seen.append(cudnn.deterministic))]
    )
    assert (set(seen), cudnn.deterministic) == ({True}, False)
