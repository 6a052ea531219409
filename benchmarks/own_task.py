"""The figures behind docs/own_task.md, on the task and the logs that its own code makes."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import enndqn
from benchmarks.scores import FOLDER, Scores
from enndqn.experiments.fit.run import fit
from enndqn.runtime.console import quieten

SOLVED = 0.8  # of 100 shifts on time
LONGER = "--env.kwargs={longest: 3}"


def curve(name: str, seed: int, steps: int, period: int, *flags: str) -> pd.Series:
    """The share of shifts on time, against environment steps."""
    own = {"default_root_dir": f"{name}/{seed}", "max_steps": steps, "enable_progress_bar": False}
    fit(
        [
            *("--config=shop.yaml", "--ckpt_path=last", f"--seed_everything={seed}", *flags),
            f"--evaluation.every_n_steps={period}",
            *(f"--trainer.{key}={value}" for key, value in own.items()),
        ]
    )
    return pd.read_csv(f"{name}/{seed}/evaluation.csv").set_index("step").mean_return


def handed_over(policy: enndqn.Policy, threshold: float, share: float = 0) -> tuple[float, float]:
    """Shifts on time and jobs handed over: those below `threshold`, or a `share` at random."""
    env, rng = sys.modules["shop"].Shop(longest=3), np.random.default_rng(0)
    asked = on_time = 0
    for episode in range(300):
        (seen, info), done = env.reset(seed=10**6 + episode), False
        while not done:
            guess = policy.predict(seen[None], info["action_mask"][None])
            choice = info["action_mask"].sum() > 1
            ask = guess.agreement[0] < threshold or (choice and rng.random() < share * 5 / 4)
            seen, reward, done, _, info = env.step(env.by_hand() if ask else guess.action[0])
            asked, on_time = asked + ask, on_time + reward
    return on_time / 300, asked / 1500


def figures(seed: int) -> dict[str, float]:
    goal, found = f"--evaluation.stop_at_return={SOLVED}", {}
    source = f"logs/{seed}/checkpoints/last.ckpt"
    for name, rates in {
        "afresh": curve("afresh", seed, 60_000, 1000, goal),
        "with logs": curve("logs", seed, 10_000, 500, "--data=logs.npz"),
    }.items():
        found[f"steps to solve, {name}"] = min(rates.index[rates >= SOLVED], default=np.inf)
    for name, flags in {"afresh": [], "fine-tuned": [f"--init_from={source}"]}.items():
        rates = curve(f"longer {name}", seed, 4000, 4000, LONGER, *flags)
        found[f"longer jobs, {name}"] = rates.iloc[-1]
    policy = enndqn.load(source)
    found["longer jobs, as trained"], _ = handed_over(policy, 0)
    found["handing over when unsure"], found["share handed over"] = handed_over(policy, 0.9)
    found["handing over at random"], _ = handed_over(policy, 0, found["share handed over"])
    return found


def main() -> None:
    quieten()
    scores, page = Scores("own_task", ["measure", "seed"]), FOLDER.parent / "own_task.md"
    (folder := Path("runs/own_task").resolve()).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    sys.path.append(str(folder))
    task, config, logs, _ = re.findall(r"```(?:python|yaml)\n(.*?)```", page.read_text(), re.S)
    Path("shop.py").write_text(task)
    Path("shop.yaml").write_text(config)
    exec(logs, {})
    for seed in range(3):
        if ("handing over at random", seed) not in scores:
            for measure, value in figures(seed).items():
                scores.add((measure, seed), value)
    scores.show()


if __name__ == "__main__":
    main()
