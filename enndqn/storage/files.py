"""Writing a file so that it is whole or absent."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".*.partial"  # the names of files that are being written


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A crash or a full disk at any moment leaves what `path` held before.

    Each writer has a file of its own, so of several at once the last to finish wins.
    """
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")  # A rename is atomic only in a folder.
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise naming(error, path) from error
    finally:
        partial.unlink(missing_ok=True)


def naming(error: OSError, path: Path) -> OSError:
    """A failed write, unlike a failed open, does not say which file it was."""
    return OSError(error.errno, error.strerror or str(error), str(path))


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)
