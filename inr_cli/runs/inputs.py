"""Files, folders and patterns as a list of input files."""

import glob
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from inr_cli.errors import InputError
from inr_cli.formats.folders import files_in
from inr_cli.formats.ownership import own_files
from inr_cli.tasks.registry import find_task


def expand(task: str, inputs: Iterable[Path], skip: Path, notes: list[str]) -> list[Path]:
    """In a stable order, each file once. A missing file stays, to fail by name later."""
    found: list[Path] = []
    suffixes, among = find_task(task).suffixes, find_task(task).inputs_among
    for path in inputs:
        if path.is_dir() and suffixes:
            every = files_in(path, notes, skip)
            files = among(every) if among else [f for f in every if f.suffix.lower() in suffixes]
            if not files:
                raise InputError(
                    " ".join(
                        [f"{path} holds no file for '{task}'.", *notes, "These count:", *suffixes]
                    )
                )
            found += files
        elif not path.exists() and glob.has_magic(str(path)):
            found += [match for match in _matches(path) if match.is_file() or among or not suffixes]
        else:
            found.append(path)
    if not found:
        raise InputError("The inputs name only folders, by a pattern. Add '/*' to it.")
    return list(dict.fromkeys(found))


def _matches(pattern: Path) -> list[Path]:
    """inrfit's own results are left out, unless the pattern asks for nothing else."""
    matches = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"No file matches {pattern}. Check the pattern and the folder.")
    results = cache(own_files)
    others = [
        p for p in matches if p not in results(p.parent) and p not in results(p.parent.parent)
    ]
    return others or matches
