"""Puts a report's files in its folder, where a user may keep files too."""

import hashlib
import json
import re
from itertools import count
from pathlib import Path

from enndqn.storage import files

MANIFEST = ".written.json"  # each file of the last report, with its checksum


def publish(folder: Path, contents: dict[str, bytes]) -> list[str]:
    """Replace the last report. Returns a line for each file of the user's that was in the way."""
    untouched, notices = _untouched(folder), []
    for name, content in contents.items():
        path = folder / name
        if path.is_file() and path not in untouched and path.read_bytes() != content:
            spare = (path.with_stem(f"{path.stem}.kept{n}") for n in count(1))
            kept = path.rename(next(each for each in spare if not each.exists()))
            notices.append(f"{path} was not as a report left it, so it is kept as {kept.name}.")
        files.write(path, content)
    for stale in untouched - {folder / name for name in contents}:
        stale.unlink(missing_ok=True)
    sums = {name: _checksum(content) for name, content in contents.items()}
    files.write(folder / MANIFEST, json.dumps(sums))
    return notices


def _untouched(folder: Path) -> set[Path]:
    """The files that are as the last report wrote them."""
    present = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    if MANIFEST in present:
        sums = json.loads(present[MANIFEST].read_bytes())
        listed = present.keys() & sums.keys()
        return {present[n] for n in listed if _checksum(present[n].read_bytes()) == sums[n]}
    # A report with no manifest named its sections in its page, which it wrote last.
    if not (page := present.get("index.html")) or b"<title>enndqn" not in page.read_bytes():
        return set()
    sections = "|".join(re.findall(r'<h2 id="(\w+)"', page.read_text("utf-8")))
    pattern = rf"index\.html|({sections})\.(csv|png)|bsuite/[^/]+/seed\d+/bsuite_id_-_[\w-]+\.csv"
    named = (path for name, path in present.items() if re.fullmatch(pattern, name))
    return {path for path in named if path.stat().st_mtime <= page.stat().st_mtime}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
