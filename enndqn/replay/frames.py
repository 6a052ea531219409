"""Images as frames, each of which is stored once however many observations stack it."""

import hashlib
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

NO_FRAME = -1
PAGE = 2**24  # bytes that the store grows by
SMALLEST_FRAME = 256  # bytes; the books on a smaller one would cost what sharing it saves


def frame_size(images: Sequence[tuple[int, int, int]]) -> int:
    """The bytes of a channel, where images share such a size; otherwise those of them all."""
    common = math.gcd(*(height * width for _, height, width in images))
    return common if common >= SMALLEST_FRAME else sum(map(math.prod, images))


class Frames:
    """Numbered frames in main memory, found by their content and freed with their last user.

    `check` is given the share of frames that are distinct, near the start, and may refuse it.
    """

    def __init__(self, size: int, check: Callable[[float], None]) -> None:
        self.size, self._check = size, check
        self._per_page = max(PAGE // size, 1)
        self._pages: list[np.ndarray] = []
        self._numbers: dict[bytes, int] = {}  # by digest
        self._users: list[int] = []
        self._free: list[int] = []

    def __getitem__(self, number: int) -> np.ndarray:
        return self._pages[number // self._per_page][number % self._per_page]

    def check(self, pixels: np.ndarray) -> None:
        """A stack's first observation repeats one frame, and each later one adds one."""
        frames = pixels.reshape(-1, self.size)
        self._check(len({*map(_digest, frames)}) / len(frames))

    def add(self, pixels: np.ndarray) -> list[int]:
        """The numbers of an observation's frames."""
        return [self._add(frame) for frame in pixels.reshape(-1, self.size)]

    def _add(self, frame: np.ndarray, users: int = 1) -> int:
        if (number := self._numbers.get(digest := _digest(frame))) is None:
            number = self._numbers[digest] = self._free.pop() if self._free else self._grow()
            self[number][:] = frame
        self._users[number] += users
        return number

    def _grow(self) -> int:
        if (number := len(self._users)) % self._per_page == 0:
            if len(self._pages) == 1:  # in case the first observation was not typical
                self._check(number / sum(self._users))
            self._pages.append(np.empty((self._per_page, self.size), np.uint8))
        self._users.append(0)
        return number

    def release(self, numbers: list[int]) -> None:
        for number in numbers:
            if number != NO_FRAME:
                self._users[number] -= 1
                if not self._users[number]:
                    del self._numbers[_digest(self[number])]
                    self._free.append(number)

    def take(self, numbers: np.ndarray) -> np.ndarray:
        """[rows, frames] -> [rows, pixels]."""
        return np.concatenate([self[n] for n in numbers.ravel().tolist()]).reshape(len(numbers), -1)

    def state(self) -> list[Tensor]:
        """The pages themselves, not copies."""
        ends = range(len(self._users), 0, -self._per_page)
        return [torch.from_numpy(page[:end]) for page, end in zip(self._pages, ends, strict=True)]

    def adopt(self, pages: list[Tensor], numbers: np.ndarray) -> np.ndarray:
        """Copy in the saved frames that have these numbers, and return their new ones."""
        arrays = [page.numpy().reshape(-1, self.size) for page in pages]
        saved, places, users = np.unique(numbers, return_inverse=True, return_counts=True)
        page, row = np.divmod(saved, len(arrays[0]) if arrays else 1)
        own = [self._add(arrays[p][r], int(n)) for p, r, n in zip(page, row, users, strict=True)]
        return np.array(own, np.int64)[places].reshape(numbers.shape)


def _digest(frame: np.ndarray) -> bytes:
    return hashlib.sha256(frame.data).digest()
