"""Each input's own truth and mask, where `--truth` or `--mask` names a folder."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path

from inr_cli.errors import InputError
from inr_cli.formats.folders import files_in
from inr_cli.runs.setup import Request
from inr_cli.tasks.registry import find_task


def _stem(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


def _by_stem(folder: Path) -> dict[str, list[Path]]:
    """Its files, and its folders, which may hold a volume's slices."""
    files, found = files_in(folder), defaultdict(list)
    for path in [*files, *sorted({file.parent for file in files} - {folder})]:
        found[_stem(path)].append(path)
    return found


def _likeness(source: Path, other: Path) -> tuple[bool, bool, int, bool]:
    """The more alike, the larger. The input itself comes last."""
    parents = [path.absolute().parts[-2::-1] for path in (source, other)]
    return (
        source.resolve() != other.resolve(),
        source.is_dir() == other.is_dir(),
        len(list(takewhile(bool, map(operator.eq, *parents)))),
        source.suffix == other.suffix,
    )


def _partner(source: Path, key: str, folder: Path, named: list[Path]) -> Path:
    if not named:
        raise InputError(
            f"--{key} {folder} has no file named as {source} is. Add one, or rename it."
        )
    best, *others = sorted(named, key=lambda path: _likeness(source, path), reverse=True)
    if others and _likeness(source, others[0]) == _likeness(source, best):
        raise InputError(f"Both {best} and {others[0]} may be the {key} of {source}. Remove one.")
    return best


def paired(requests: Sequence[Request]) -> list[Request]:
    """Files pair up by their names, whatever their suffixes. One mask may serve many inputs, but
    one truth may not."""
    several, listing = len({request.input for request in requests}) > 1, cache(_by_stem)

    def pair(request: Request, key: str) -> Request:
        given = request.flags.get(key) or request.settings.get(key)
        if not isinstance(given, str | Path):
            return request
        path = given if isinstance(given, Path) else Path(given)
        if not path.is_dir():
            if several and key == "truth":
                raise InputError(
                    f"--truth {path} is one file, and there are several inputs. Name a folder "
                    "that holds each one's truth under its name."
                )
            return request
        named = listing(path).get(_stem(request.input), [])
        shared = key == "mask" or not several
        if shared and not named and find_task(request.task).inputs_among:
            return request  # the folder holds the slices of one volume
        partner = _partner(request.input, key, path, named)
        return replace(request, flags={**request.flags, key: str(partner)})

    return [pair(pair(request, "truth"), "mask") for request in requests]
