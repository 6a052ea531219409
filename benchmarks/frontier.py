"""Shows how far a checkpoint has explored a DeepSea, from its values along the diagonal.

The reward lies at the diagonal's end. A state that was never trained on keeps the prior's spread
of about 1. Until the reward is found, a value above 0 is optimism or the bias of the target's max.
"""

import argparse

import numpy as np
import pandas as pd

import enndqn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--size", type=int, default=100)
    options = parser.parse_args()
    policy, size = enndqn.load(options.checkpoint), options.size

    def values(row: int, column: int) -> np.ndarray:
        observation = np.zeros((size, size), np.float32)
        observation[row, column] = 1
        return policy.q_values(observation, num_samples=400)  # [samples, actions]

    table = pd.DataFrame(
        {
            "row": row,
            "spread": values(row, row).std(0).max(),
            "value": values(row, row).max(1).mean(),
            "value at the left wall": values(row, 0).max(1).mean(),
        }
        for row in range(size)
    )
    print(table.round(3).to_string(index=False))


if __name__ == "__main__":
    main()
