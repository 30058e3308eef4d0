"""The order of numbered files: slices, projections and sets of pictures.

2 comes before 10, 0.25 before 0.5, and a date is one number. A hyphen is a minus sign only where
other names of the set lack it.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError

_DATE = re.compile(
    r"((?:19|20)\d\d)([-_.]?)([01]\d)(?:\2([0-3]\d)"
    r"(?:[T_ -]?([0-2]\d)[-_:.h]?([0-5]\d)(?:[-_:.m]?([0-5]\d))?|T([0-2]\d))?)?(?!\d)"
)
_DIGITS = r"(?<![\d.])\d+\.\d+(?!\.?\d)(?:e[-+]\d+)?|\d+(?:e[-+]\d+)?"  # 1.2.3 is three numbers
_GAP = 1.75  # usual steps between two files' numbers, from which one is missing; names are rounded
_SMOOTHER = 0.7  # of any other order's mean change from file to file, for the data to decide
_PROBES = 24  # pairs of neighbours that are read for that


def _stem(path: Path) -> str:
    """Without a suffix, but with the decimals of t_0.25."""
    return path.name if path.suffix[1:].isdigit() else path.stem


def pattern_of(path: Path) -> str:
    """The name with # for each number."""
    return re.sub(rf"[-+]*(?:{_DIGITS})", "#", _stem(path).lower())


def _seconds(found: re.Match[str]) -> str:
    """A date as seconds. Six digits alone are likelier a count than a month."""
    year, separator, month, day, *time, only_hour = found.groups()
    time[0] = time[0] or only_hour
    with suppress(ValueError):
        if separator or day:
            parts = (year, month, day or 1, *(part or 0 for part in time))
            return f"{datetime(*map(int, parts), tzinfo=UTC).timestamp() + 2**32:.0f}"  # type: ignore[misc,arg-type]
    return found[0]


def _columns(paths: Sequence[Path]) -> list[list[float]]:
    """For names of one pattern: each of its numbers, in every name."""
    stems = [_stem(path) for path in paths]
    dated = [re.sub(rf"(?<!\d){_DATE.pattern}", _seconds, stem) for stem in stems]
    alike = len({re.sub(_DIGITS, "#", stem) for stem in dated}) == 1
    if alike and all(new != old for new, old in zip(dated, stems, strict=True)):
        stems = dated
    rows = [re.findall(rf"(-*)\+?({_DIGITS})", stem.lower()) for stem in stems]
    columns: list[list[float]] = []
    for column in zip(*rows, strict=False):
        fewest = min(len(hyphens) for hyphens, _ in column)
        parts = [digits.partition(".") for _, digits in column]
        if _counts_after_point([fraction for _, _, fraction in parts]):
            columns += [[float(part[k]) for part in parts] for k in (0, 2)]
        else:
            columns.append([float(x) * (-1 if len(sign) > fewest else 1) for sign, x in column])
    return columns


def _counts_after_point(fractions: list[str]) -> bool:
    """Nobody writes the decimals 1.9 and 1.10 side by side."""
    padded = any(len(digits) > 1 and digits.endswith("0") for digits in fractions)
    return padded and all(map(str.isdigit, fractions)) and len(set(map(len, fractions))) > 1


def counting_order(paths: Iterable[Path]) -> list[Path]:
    """By name, and names of one pattern by their numbers, from the left."""

    def padded(path: Path) -> tuple[str, str]:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name), path.name

    ordered, places = sorted(paths, key=padded), defaultdict(list)
    for place, path in enumerate(ordered):
        places[pattern_of(path)].append(place)
    for group in places.values():
        members = [ordered[place] for place in group]
        ranked = sorted(zip(*_columns(members), group, members, strict=True))
        for place, (*_, path) in zip(group, ranked, strict=True):
            ordered[place] = path
    return ordered


@dataclass
class Stack:
    files: list[Path]
    numbers: list[float]  # ascending
    leading: bool  # these are the first numbers that vary in the names

    def gaps(self) -> list[tuple[int, float]]:
        """Each file after which some are missing, with the usual step."""
        steps = [b - a for a, b in pairwise(self.numbers)]
        usual = sorted(steps)[(len(steps) - 1) // 4]
        return [(k, usual) for k, step in enumerate(steps) if step > _GAP * usual]


def stack(files: Sequence[Path], noun: str, read: Callable[[Path], Any]) -> Stack:
    """Two or more files of one pattern, by the number that counts them. Where several numbers
    give different orders, the arrays that `read` gives must be clearly smoother in one."""
    varying = [column for column in _columns(files) if len(set(column)) > 1]
    counters = [column for column in varying if len(set(column)) == len(files)]
    if not counters:
        numbered = sorted(
            zip(
                max(varying, key=lambda x: len(set(x)), default=[0] * len(files)),
                files,
                strict=True,
            )
        )
        a, b = next((a, b) for (m, a), (n, b) in pairwise(numbered) if m == n)
        raise InputError(
            f"No number in names such as {a} and {b.name} is each {noun}'s own. "
            f"Keep one file a {noun}, numbered in order, and give each channel or time its folder."
        )
    orders = {}
    for column in reversed([*counters, *varying]):  # so that the first counter names an order
        ranked = sorted(zip(column, counters[0], files, strict=True))
        orders[tuple(path for *_, path in ranked)] = column
    order = next(iter(orders)) if len(orders) == 1 else _smoothest(list(orders), read)
    if order is None or orders[order] not in counters:
        raise InputError(
            f"Names such as {files[0]} and {files[1].name} hold several numbers that give "
            f"different orders. Rename the {noun}s so that only one of them varies."
        )
    return Stack(list(order), sorted(orders[order]), orders[order] is counters[0])


def _smoothest(
    orders: list[tuple[Path, ...]], read: Callable[[Path], Any]
) -> tuple[Path, ...] | None:
    def roughness(order: tuple[Path, ...]) -> float:
        pairs = list(pairwise(order))[:: 1 + len(order) // _PROBES]
        changes = (abs(read(a).astype(float) - read(b)) for a, b in pairs)
        return sum(float(change[change >= 0].sum()) for change in changes)  # NaN is left out

    (least, best), (second, _), *_ = sorted((roughness(order), order) for order in orders)
    return best if least < _SMOOTHER * second else None
