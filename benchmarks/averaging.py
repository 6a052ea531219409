"""What the policy's average is worth in the MinAtar runs of `benchmarks.recommended`.

Averaging does not affect training, so one run gives both policies.
"""

import argparse
from pathlib import Path

import torch

import enndqn
from benchmarks.scores import Scores
from enndqn.envs.recipe import Recipe
from enndqn.loading import load_weights
from enndqn.storage import checkpoints
from enndqn.storage.runs import RunFolder

EPISODES = {"Asterix": 50, "SpaceInvaders": 30, "Breakout": 30, "Freeway": 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/recommended"))
    out, scores = parser.parse_args().out, Scores("averaging", ["game", "weights", "seed"])
    torch.set_num_threads(1)
    for game, episodes in EPISODES.items():
        for path in sorted(out.glob(f"MinAtar-{game}/*/*/seed*")):
            summary, saved = RunFolder(path).read_summary(), path / "checkpoints/last.ckpt"
            if not summary.get("finished") or (game, "latest", summary["seed"]) in scores:
                continue
            policies = {"averaged": enndqn.load(saved), "latest": (latest := enndqn.load(saved))}
            load_weights(latest.enn, latest.scale, checkpoints.read(saved)["state_dict"])
            make = Recipe(summary["env"]).make
            played = {
                name: enndqn.evaluate(policy, make, episodes, max_episode_steps=10_000)
                for name, policy in policies.items()
            }
            for name, result in played.items():
                scores.add((game, name, summary["seed"]), result["mean_return"])
    scores.show()


if __name__ == "__main__":
    main()
