"""The one walk through a folder of inputs, and the hash of an input."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from inr_cli.formats.files import first_bytes
from inr_cli.formats.numbering import counting_order
from inr_cli.formats.ownership import own_files


def files_in(folder: Path, notes: list[str] | None = None, skip: Path | None = None) -> list[Path]:
    """All the way down and through links, in counting order. Left out are hidden files, inrfit's
    own results, the folder `skip`, and folders that cannot be read, which `notes` then names."""
    visited = {skip.resolve()} if skip else set()

    def walk(folder: Path, results: set[Path]) -> Iterator[Path]:
        visited.add(folder.resolve())
        try:
            entries = counting_order(folder.iterdir())
            subfolders = {path for path in entries if path.is_dir()}
        except OSError as error:
            if notes is not None:
                notes.append(f"Skipped the folder {folder}: {error.strerror}.")
            return
        results = results | own_files(folder)
        for path in entries:
            if path.name.startswith(".") or path in results:
                continue
            if path not in subfolders:
                if path.is_file() or not path.exists():  # a broken link fails by name; a pipe hangs
                    yield path
            elif path.resolve() not in visited:
                yield from walk(path, results)

    return list(walk(folder, set()))


def digest(path: Path) -> str:
    """The SHA-256 of a file; for a folder, that of its readable files' names and contents."""
    if path.is_dir():
        files = sorted(file for file in files_in(path) if os.access(file, os.R_OK))
        listing = [(file.relative_to(path).as_posix(), _file_digest(file)) for file in files]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    first_bytes(path)
    return _file_digest(path)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
