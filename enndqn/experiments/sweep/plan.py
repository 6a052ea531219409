"""From a sweep's settings to its jobs."""

import json
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from bsuite import sweep as bsuite_sweep

from enndqn.envs.recipe import EXPERIMENTS, canonical_id
from enndqn.errors import UserError, require_between
from enndqn.settings import configs
from enndqn.settings.flags import last
from enndqn.storage.runs import RunFolder, slug

TESTBED_GRID: dict[str, list[Any]] = {
    "input_dim": [2, 10, 100],
    "data_ratio": [1, 10, 100, 1000],
    "temperature": [0.01, 0.1, 0.5],
}

# Settings that say only how far a run goes or how it is watched, and so may change between sweeps.
EXTENSIBLE = (
    *("--env.max_episodes=", "--env.stop_when_solved=", "--trainer.max_steps="),
    *("--env.max_steps=", "--trainer.max_time=", "--checkpoint.", "--evaluation."),
)


@dataclass(frozen=True)
class Job:
    """A run. Its config is spelled out as flags, so that a worker needs no config file."""

    command: str
    agent: str  # its name in a report
    flags: list[str]
    folder: Path
    working_folder: Path = field(default_factory=Path.cwd)

    @property
    def takes_any_gpu(self) -> bool:
        """Whether it might run on one GPU, no matter which."""
        on_cpu = self.command != "fit" or last(self.flags, "trainer.accelerator") == "cpu"
        return not on_cpu and last(self.flags, "trainer.devices") in (None, "1")

    @property
    def needs_gpu(self) -> bool:
        return last(self.flags, "trainer.accelerator") not in (None, "auto", "cpu")

    def record(self) -> dict[str, Any]:
        return {"agent": self.agent, "flags": self.flags, "format_version": 3}

    def is_done(self) -> bool:
        folder = RunFolder(self.folder)
        try:
            return folder.read_job() == self.record() and folder.read_summary().get(
                "finished", False
            )
        except UserError:  # The job itself will report this, without stopping the others.
            return False

    def check_same_run(self) -> None:
        """Refuse to continue, under these settings, a run that began under others."""
        before = RunFolder(self.folder).read_job().get("flags", self.flags)
        changed = {
            f.partition("=")[0][2:]
            for f in {*before} ^ {*self.flags}
            if not f.startswith(EXTENSIBLE)
        }
        if changed:
            raise UserError(
                f"The folder's run has other {', '.join(sorted(changed))}. Use another --out."
            )


@dataclass(frozen=True)
class Sweep:
    """Every combination of configs, environments, grid points and seeds."""

    configs: list[str]
    envs: list[str | dict[str, Any]] | None = None
    seeds: int | list[int] = 1
    set: dict[str, Any] | None = None
    grid: dict[str, list[Any]] | None = None
    stop_when_solved: bool = False

    def jobs(self, out: Path) -> list[Job]:
        """Seed by seed, so that a sweep that is cut short still covers everything evenly."""
        seeds = range(self.seeds) if isinstance(self.seeds, int) else dict.fromkeys(self.seeds)
        require_between("The number of seeds", len(seeds), 1, 100_000)
        require_between("The number of configs", len(self.configs), 1)
        cells = [cell for name in dict.fromkeys(self.configs) for cell in self._cells(name, out)]
        if len({cell.folder for cell in cells}) < len(cells):
            raise UserError(
                "Two runs would share a folder. Give configs and grid values distinct names."
            )
        return [
            Job(
                cell.command,
                cell.agent,
                [*cell.flags, f"--seed_everything={seed}"],
                cell.folder / f"seed{seed}",
            )
            for seed, cell in product(seeds, cells)
        ]

    def _cells(self, name: str, out: Path) -> list[Job]:
        config = configs.as_given(name)
        command, settings, grid = config.pop("command", "fit"), self.set or {}, self.grid or {}
        flags = [*configs.as_flags(config), *configs.as_flags(settings)]
        if command == "testbed":
            axes = {
                k: grid.get(k, [settings[k]] if k in settings else v)
                for k, v in TESTBED_GRID.items()
            }
            problems = [(_label(point), point) for point in _points(axes)]
            grid = {key: values for key, values in grid.items() if key not in axes}
        elif command == "fit":
            flags += ["--env.stop_when_solved=true"] * self.stop_when_solved
            # `set` is for every run, so it wins over a task's own settings.
            problems = [
                (id, {key: own[key] for key in own if key == "env.id" or key not in settings})
                for id, own in _tasks(self.envs or []).items()
            ] or [("default", {})]
        else:
            raise UserError(f"{name} is a config of `{command}`. A sweep runs fit and testbed.")
        shipped = not Path(name).expanduser().is_file()
        title = name.lower().removesuffix(".yaml") if shipped else Path(name).stem
        return [
            Job(
                command,
                f"{Path(title).name} {_label(point)}".strip(),
                [*flags, *configs.as_flags(problem | point)],
                out.absolute() / slug(f"{title} {_label(point)}") / slug(label),
            )
            for (label, problem), point in product(problems, _points(grid))
        ]


def _tasks(envs: list[str | dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Each id's settings. An entry is a name, or settings that give one as `env.id`."""
    tasks: dict[str, dict[str, Any]] = {}
    for entry in envs:
        own = {"env.id": entry} if isinstance(entry, str) else entry
        if not isinstance(own.get("env.id"), str):
            raise UserError(f"envs: {entry} needs an env.id.")
        for id in expand_envs([own["env.id"]]):
            if tasks.setdefault(id, own | {"env.id": id}) != own | {"env.id": id}:
                raise UserError(f"envs has {id} twice, with different settings. Use a grid.")
    return tasks


def expand_envs(names: list[str]) -> list[str]:
    """An experiment's name stands for all its ids, and `bsuite` for every id."""
    ids: list[str] = []
    for name in names:
        if name.lower() in ("bsuite", *EXPERIMENTS):
            ids += [
                id for id in bsuite_sweep.SWEEP if name.lower() in ("bsuite", id.partition("/")[0])
            ]
        else:
            ids.append(canonical_id(name))
    return list(dict.fromkeys(ids))


def _points(grid: dict[str, list[Any]]) -> list[dict[str, Any]]:
    for key, values in grid.items():
        require_between(f"The number of values of {key} in the grid", len(values), 1)
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _label(point: dict[str, Any]) -> str:
    return " ".join(
        f"{key.rpartition('.')[2]}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in point.items()
    )
