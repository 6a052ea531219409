"""Whether older commits' scores stand: short runs there and at HEAD must end bit for bit alike.

The runs are a sample of the kinds of task, and cannot show a change that acts only late in one.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from hashlib import sha256
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

ROOT = Path(__file__).parent.parent
STEPS = 2000
RUNS = {
    "numbers, with settling": "--env.id LunarLander-v3 --model.settle_after 100",
    "categories and masks": "--env.id Taxi-v4",
    "sparse inputs": "--env.id deep_sea/20",
    "costs": "--env.id MountainCarContinuous-v0",
    "continuous actions": "--env.id Hopper-v5",
    "a grid": "--env.id MinAtar/Breakout-v1 --config minatar",
    "memory": "--env.id catch_noise/8 --model.memory true",
    "the paper's epinet": "--env.id catch/0 --config bsuite/epinet",
}


def unpack(commit: str, folder: Path) -> None:
    """The package, laid out as in a wheel."""
    subprocess.run(["git", "archive", "-o", folder / "all.tar", commit], cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "all.tar", folder, filter="data")
    for name in ("envs", "callbacks", "configs"):
        (folder / name).rename(folder / "enndqn" / name)


def _predictions(bandit: Any) -> np.ndarray:
    rng = np.random.default_rng(0)
    for row in (rows := rng.normal(size=(STEPS // 4, 5))):
        arm = bandit.choose(row)
        bandit.learn(row, arm, row[arm] + rng.normal() > 0)
    return bandit.predict(rows).mean


def _from_logs(agent: Any, actions: Space) -> np.ndarray:
    seen = np.random.default_rng(0).uniform(-1, 1, (STEPS + 1, 5))
    agent.add_transitions(
        observations=seen[:-1],
        actions=np.array([actions.sample() for _ in range(STEPS)]),
        rewards=seen[1:, 0],
        next_observations=seen[1:],
        terminations=seen[1:, 1] > 0.9,
        truncations=np.zeros(STEPS, bool),
    )
    for _ in range(STEPS):
        agent.update()
    return agent.learner.weights.online.detach().numpy()


def fingerprints(commit: str) -> dict[str, str]:
    """It needs a process that has not yet imported the package."""
    with tempfile.TemporaryDirectory() as folder:
        unpack(commit, Path(folder))
        sys.path.insert(0, folder)
        import enndqn
        from enndqn.errors import UserError
        from enndqn.experiments.fit.run import fit

        assert enndqn.__file__.startswith(folder)
        found = {}
        for number, (name, flags) in enumerate(RUNS.items()):
            limits = f"--trainer.max_steps={STEPS}", f"--trainer.default_root_dir={folder}/{number}"
            try:
                run = fit([*flags.split(), *limits, "--trainer.enable_progress_bar=false"])
                found[name] = run.module.agent.learner.weights.online.detach()
            except UserError:  # An older commit may lack a setting, which counts as a change.
                if commit == "HEAD":
                    raise
        found["the bandit"] = _predictions(enndqn.Bandit(4))
        found["the bandit's network"] = _predictions(enndqn.Bandit(4, linear=False))
        for actions in (Discrete(3, seed=0), Box(-1, 1, (2,), seed=0)):
            agent = enndqn.Agent(Box(-1, 1, (5,)), actions)
            found[f"logs of {type(actions).__name__} actions"] = _from_logs(agent, actions)
    return {name: sha256(np.asarray(each).tobytes()).hexdigest() for name, each in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="+")
    commits = parser.parse_args().commits
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        now, *earlier = pool.map(fingerprints, ["HEAD", *commits])
    for commit, then in zip(commits, earlier, strict=True):
        changed = [name for name in now if now[name] != then.get(name)]
        print(f"Changed since {commit}: {'; '.join(changed) or 'nothing'}")


if __name__ == "__main__":
    main()
