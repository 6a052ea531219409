"""Independent random streams from one seed."""

import zlib

import numpy as np


def derive(seed: int, stream: str, *position: int) -> int:
    """The 32-bit seed of a named stream. `position` tells ranks and copies apart."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(stream.encode()), *position))
    return int(sequence.generate_state(1)[0])
