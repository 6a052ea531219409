"""Steps per second of whole `fit` steps, beside Stable-Baselines3's DQN on the same core or GPU."""

import argparse

import numpy as np

from benchmarks.scores import record
from benchmarks.timing import Rounds, peer, prepare, time_fit

OTHERS = ("mlp", "hypermodel", "dropout", "ensemble", "ensemble_plus")
CASES = [
    *(f"recommended:{env}" for env in ("CartPole-v1", "MinAtar/Breakout-v1")),
    "atari:ALE/Pong-v5",
    *(f"bsuite/epinet:{env}" for env in ("catch/0", "deep_sea/5")),
    *(f"bsuite/{net}:catch/0" for net in OTHERS),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CONFIG:ENV")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--hidden", help="the hidden layers, ours and SB3's, such as [256,256,256]")
    options = parser.parse_args()
    prepare()
    for case in options.cases:
        config, _, env_id = case.partition(":")
        flags = [
            f"--config={config}",
            f"--env.id={env_id}",
            f"--trainer.accelerator={options.device}",
        ]
        flags += [f"--model.enn.hidden={options.hidden}"] if options.hidden else []
        # A round is one logging period, so that each pays for its share of logging.
        rounds = Rounds(500, peer(flags))
        time_fit(flags, rounds, options.rounds)
        name = f"`{config}` on {env_id}" + " with a GPU" * (options.device == "cuda")
        name += f", with layers {options.hidden}" if options.hidden else ""
        record("speed", name, 1 / np.median(rounds.ours), "Updates/s")
        record("speed", name, 1 / np.median(rounds.theirs), "SB3's")
        record("speed", name, rounds.speedups, "Ratio within a round")


if __name__ == "__main__":
    main()
