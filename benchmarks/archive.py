"""Keeps a sweep's finished runs in docs/results/runs.jsonl, so that no machine repeats them.

`save` adds a folder's runs. `restore` writes them to a folder, where `sweep` skips them and
`report` reads them. Names of sweeps after the folder limit either to those sweeps' runs. A run
keeps its summary, and its tables' rows at the episodes that bsuite logs. It gets the commit of
the checkout that saves it, so save from the one that ran it.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from benchmarks.scores import commit
from enndqn.envs.bsuite_rules import is_logged
from enndqn.experiments.sweep.plan import Sweep
from enndqn.settings import configs
from enndqn.storage import files
from enndqn.storage.runs import RunFolder

FILE = Path(__file__).parent.parent / "docs/results/runs.jsonl"


def read(file: Path) -> dict[str, Any]:
    """By their folders, which are relative to a sweep's --out."""
    return dict(map(json.loads, file.read_text().splitlines())) if file.exists() else {}


def planned(sweeps: Sequence[str], out: Path) -> set[str]:
    """The folders of these shipped sweeps' runs, relative to `out`."""
    names = set()
    for sweep in sweeps:
        config = configs.read(f"sweeps/{sweep}")
        del config["command"]
        jobs = Sweep(**config).jobs(out)
        names |= {job.folder.relative_to(out.absolute()).as_posix() for job in jobs}
    return names


def save(out: Path, file: Path, sweeps: Sequence[str] = ()) -> None:
    runs, present = read(file), (each.relative_to(out).as_posix() for each in out.glob("*/*/seed*"))
    source = commit()
    for name in planned(sweeps, out) or present:
        folder = RunFolder(out / name)
        summary = folder.read_summary()
        if summary.get("finished") and summary != runs.get(name, {}).get("summary"):
            env = yaml.safe_load(folder.config.read_text()).get("env", {})
            tables = (each for each in (folder.episodes, folder.bsuite) if each.exists())
            runs[name] = {
                "commit": source,
                "summary": summary,
                "job": folder.read_job(),
                "env": {key: env[key] for key in ("kwargs", "wrappers", "num_envs") if key in env},
                "tables": {table.name: thinned(table) for table in tables},
            }
    lines = (json.dumps(run, separators=",:") + "\n" for run in sorted(runs.items()))
    files.write(file, "".join(lines))
    print(f"{len(runs)} runs in {file}")


def thinned(table: Path) -> list[str]:
    header, *rows = table.read_text().splitlines()
    at = header.split(",").index("episode")
    kept = [row for row in rows[:-1] if is_logged(int(row.split(",")[at]))]
    return [header, *kept, *rows[-1:]]


def restore(out: Path, file: Path, sweeps: Sequence[str] = ()) -> None:
    runs = read(file)
    for name in runs.keys() & (planned(sweeps, out) or runs):
        run = runs[name]
        if not (folder := RunFolder(out / name)).holds_run:
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.write_job(run["job"])
            folder.config.write_text(yaml.safe_dump({"env": run["env"]}))
            for table, lines in run["tables"].items():
                (folder.path / table).write_text("".join(f"{line}\n" for line in lines))
            folder.write_summary(run["summary"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "restore"])
    parser.add_argument("out", type=Path)
    parser.add_argument("sweeps", nargs="*")
    parser.add_argument("--file", type=Path, default=FILE)
    options = parser.parse_args()
    {"save": save, "restore": restore}[options.action](options.out, options.file, options.sweeps)


if __name__ == "__main__":
    main()
