"""Steps per second of whole `fit` steps, beside Stable-Baselines3's DQN on the same core or GPU."""

import argparse

import numpy as np

from benchmarks.timing import Rounds, peer, prepare, spread, time_fit

OTHERS = ("mlp", "hypermodel", "dropout", "ensemble", "ensemble_plus")
CASES = [
    *(f"bsuite/epinet:{env}" for env in ("catch/0", "deep_sea/5")),
    *(f"recommended:{env}" for env in ("CartPole-v1", "LunarLander-v3", "MinAtar/Breakout-v1")),
    "atari:ALE/Pong-v5",
    *(f"bsuite/{net}:catch/0" for net in OTHERS),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="CONFIG:ENV")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--hidden", help="the hidden layers, ours and SB3's, such as [256,256,256]")
    parser.add_argument("--layer_norm", action="store_true", help="ours only")
    options = parser.parse_args()
    prepare()
    print("| config | environment | updates/s | SB3's | ratio |\n|---|---|---|---|---|")
    for case in options.cases:
        config, _, env_id = case.partition(":")
        flags = [
            f"--config={config}",
            f"--env.id={env_id}",
            f"--trainer.accelerator={options.device}",
        ]
        flags += [f"--model.enn.hidden={options.hidden}"] if options.hidden else []
        flags += ["--model.enn.layer_norm=true"] * options.layer_norm
        # A round is one logging period, so that each pays for its share of logging.
        rounds = Rounds(500, peer(flags))
        time_fit(flags, rounds, options.rounds)
        ours, theirs = (1 / np.median(each) for each in (rounds.ours, rounds.theirs))
        print(
            f"| {config} | {env_id} | {ours:,.0f} | {theirs:,.0f} | {spread(rounds.speedups)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
