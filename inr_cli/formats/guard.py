"""The one guard for every file that a command writes.

An input is never replaced. A file that the user names is theirs to replace, unless it belongs to a
run. A file whose name inrfit chooses is replaced only if inrfit wrote it, or with --force.
"""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError
from inr_cli.formats.files import write_text
from inr_cli.formats.folders import files_in
from inr_cli.formats.ownership import own_files

_RECORD = ".inrfit-files"  # in a folder of outputs that is no run: the names that were written


def _identity(path: Path) -> object:
    """Equal for two names of one file, through links or on a disk that ignores case."""
    try:
        status = path.stat()
    except OSError:
        return path.resolve()
    return status.st_dev, status.st_ino


class Guard:
    """Checks come before the work, so that a refusal costs nothing and leaves no trace."""

    def __init__(self, inputs: Iterable[Path | None], force: bool | None = None) -> None:
        """`force` is None for a command that has no --force."""
        self.inputs, self.force = [path for path in inputs if path], force

    def _spare_inputs(self, paths: Iterable[Path]) -> None:
        existing = {_identity(path): path for path in paths if path.exists()}
        for source in self.inputs if existing else ():
            for file in files_in(source) if source.is_dir() else [source]:
                if path := existing.get(_identity(file)):
                    raise InputError(
                        f"{path} is an input, and would be overwritten. Choose another --out."
                    )

    def named(self, outputs: Iterable[Path | None], suffixes: Sequence[str] = ()) -> None:
        """Check files that the user named."""
        paths = [path for path in outputs if path]
        for index, path in enumerate(paths):
            if suffixes and path.suffix.lower() not in suffixes:
                raise InputError(f"Cannot write {path}. End its name in {' or '.join(suffixes)}.")
            if path.is_dir():
                raise InputError(f"{path} is a folder, and a file is written here. Name one.")
            if _identity(path) in map(_identity, paths[:index]):
                raise InputError(f"{path} is named twice, and would be overwritten. Change one.")
            owned = own_files(path.parent) | own_files(path.parent.parent)
            if path.exists() and _identity(path) in map(_identity, owned):
                raise InputError(f"{path} is one of a run's own files. Choose another name.")
        self._spare_inputs(paths)

    def chosen(self, paths: Iterable[Path], own: Iterable[Path], owner: str = "") -> None:
        """Check files whose names inrfit chose. `owner` names what the others belong to."""
        existing = [path for path in paths if os.path.lexists(path)]
        self._spare_inputs(existing)
        if folder := next((path for path in existing if path.is_dir()), None):
            raise InputError(f"{folder} is a folder, and a file is written there. Move it.")
        foreign = sorted(set(existing) - set(own))
        if foreign and not self.force:
            what = owner or f"{foreign[0].name}, which this command would replace"
            remedy = "move it away" if self.force is None else "add --force"
            raise InputError(f"{foreign[0].parent} holds {what}. Write elsewhere, or {remedy}.")

    def claim(self, folder: Path, paths: Iterable[Path]) -> None:
        """Check files in a folder that is no run, and record them as inrfit's own."""
        record, paths = folder / _RECORD, list(paths)
        earlier: Any = json.loads(record.read_bytes()) if record.exists() else []
        self.chosen(paths, [folder / name for name in earlier])
        names = {path.relative_to(folder).as_posix() for path in paths}
        write_text(record, json.dumps(sorted(names.union(earlier))))
