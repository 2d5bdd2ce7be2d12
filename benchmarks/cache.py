"""Keeps files that are slow to make and are not what is timed, such as models to score. The folder can be deleted."""

import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "datafusion-gbdt" / "benchmarks"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached(name: str, key: object, make: Callable[[Path], object]) -> Path:
    """The file that `make` writes. The text of `key` must hold all that the file depends on."""
    path = FOLDER / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}-{name}"
    if not path.exists():
        print(f"Making {path}", file=sys.stderr)
        FOLDER.mkdir(parents=True, exist_ok=True)
        # Renamed once whole, so that an interrupted run leaves nothing to be trusted later.
        with tempfile.TemporaryDirectory(dir=FOLDER) as directory:
            make(Path(directory) / name)
            (Path(directory) / name).replace(path)
    return path
