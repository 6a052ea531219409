"""bsuite's MNIST loader, pointed at a folder of the user's choice."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from bsuite.utils import datasets

from enndqn.errors import UserError
from enndqn.storage.folders import cache_folder

FILES = [
    f"{part}-{kind}-ubyte.gz"
    for part in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
]


@contextmanager
def mnist_from(directory: str | None) -> Iterator[None]:
    """Within this, bsuite's MNIST experiments use the files in `directory`."""
    folder = Path(directory).expanduser() if directory else cache_folder() / "mnist"
    missing = [name for name in FILES if not (folder / name).is_file()]
    if missing:
        _download(folder, missing)
    try:
        data = datasets.load_mnist(str(folder))
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise UserError(
            f"The MNIST files in {folder} are damaged ({error}). Replace them."
        ) from error
    # bsuite's environment takes no folder, and calls its loader with no arguments.
    with mock.patch.object(datasets, "load_mnist", return_value=data):
        yield


def _download(folder: Path, missing: list[str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        # bsuite would take a file that was cut off for a whole one.
        with TemporaryDirectory(dir=folder) as scratch:
            datasets.load_mnist(scratch)
            for name in missing:
                Path(scratch, name).replace(folder / name)
    except OSError as error:
        raise UserError(
            f"MNIST is not in {folder} and could not be downloaded ({error}). Put "
            f"{', '.join(missing)} there, or name their folder with --env.mnist_dir."
        ) from error
