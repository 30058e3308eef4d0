"""A folder with one picture for each view of a CT scan, and perhaps its flats and darks."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import arrays, numbering, tiff
from inr_cli.formats.files import decoding
from inr_cli.formats.folders import files_in
from inr_cli.formats.images import read_image
from inr_cli.formats.kinds import identify

SUFFIXES = (".tif", ".tiff", ".png", ".npy")
_KINDS = {  # by a word of the file's name or of its subfolder's
    "dark": re.compile(r"(?<![a-z])(dark(s|field|end)?|df|di|dc)(?![a-z])"),
    "flat": re.compile(r"(?<![a-z])(flat(s|field)?|whites?|open_?beam|ref|ff|io|ob)(?![a-z])"),
    "angles": re.compile(r"^(angles?|theta)(_[a-z]+)?\.npy$"),
}
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def read_frame(path: Path) -> np.ndarray:
    """The detector's readings (rows, bins), as they are stored."""
    kind = identify(path)
    with decoding(path, "a radiograph"):
        if kind == "tiff":
            frame = tiff.read_stack(path)
        else:
            frame = arrays.read_npy(path) if kind == "npy" else read_image(path).pixels.squeeze()
    if frame.ndim != 2:
        raise InputError(f"{path} has shape {frame.shape}. A radiograph is one grey picture.")
    return frame


class Frames:
    """Files as an array (frames, rows, bins), which are read when it is indexed."""

    ndim = 3

    def __init__(self, files: list[Path]) -> None:
        # Three files, so that an odd first one is not taken for the rule.
        shapes = Counter(read_frame(path).shape for path in files[:3])
        self.files, self.shape = files, (len(files), *shapes.most_common(1)[0][0])

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        return np.stack([self._read(path)[index[1]].copy() for path in self.files[index[0]]])

    def _read(self, path: Path) -> np.ndarray:
        frame = read_frame(path)
        if frame.shape != self.shape[1:]:
            raise InputError(
                f"{path} has shape {frame.shape}, and the others have {self.shape[1:]}. "
                "Replace it, or move it away if it is no part of the scan."
            )
        return frame


def pictures_in(folder: Path) -> list[Path]:
    files = [path for path in files_in(folder) if path.suffix.lower() in SUFFIXES]
    if not files:
        raise InputError(f"{folder} holds no picture. These count: {' '.join(SUFFIXES)}.")
    return files


def kind_of(name: str) -> str:
    return next((kind for kind, word in _KINDS.items() if word.search(name.lower())), "data")


def sort_out(folder: Path, others: Iterable[Path]) -> dict[str, list[Path]]:
    """The pictures as `data`, `flat`, `dark` and `angles`, less those that are in `others`."""
    taken = {other.resolve() for other in others} - {folder.resolve()}
    groups: dict[str, list[Path]] = {}
    for path in pictures_in(folder):
        if taken.isdisjoint([path.resolve(), *(parent.resolve() for parent in path.parents)]):
            groups.setdefault(kind_of(path.relative_to(folder).as_posix()), []).append(path)
    if len(groups.get("data", ())) < 2:
        raise InputError(
            f"{folder} holds fewer than two views, besides files named as flats or darks. "
            "Give the folder that has a picture for each view."
        )
    return groups


def in_order(views: list[Path], others: list[Path], count: int | None) -> list[Path]:
    """Sorted by the number in their names. A gap in the numbers is a missing view, unless one of
    the `others` fills it or the views are as many as the `count` of angles."""
    patterns = [(path.parent, numbering.pattern_of(path)) for path in views]
    usual = Counter(patterns).most_common(1)[0][0]
    if odd := [path for path, pattern in zip(views, patterns, strict=True) if pattern != usual]:
        raise InputError(
            f"{odd[0]} is not named like the views, {usual[0] / usual[1]}. "
            "Move it away, or give it as --flat or --dark."
        )
    stack = numbering.stack(views, "view", read_frame)
    if count and not stack.leading:
        raise InputError(
            f"Names such as {views[0]} hold several numbers that give different orders, and the "
            "angles could follow either. Rename the views so that only one of them varies."
        )
    views, counter = stack.files, stack.numbers
    filled = {float(number) for path in others for number in _NUMBER.findall(path.stem)}
    for k, step in stack.gaps():
        absent = round((counter[k + 1] - counter[k]) / step) - 1
        between = counter[k] + step * np.arange(1, min(absent, len(filled) + 1) + 1)
        interleaved = filled.issuperset(between) and filled.isdisjoint(counter)
        if count != len(views) and not interleaved:
            raise InputError(
                f"View {between[0]:g} is missing, between {views[k]} and {views[k + 1].name}. "
                "Restore it, or list the angle of each view that is there with --angles FILE."
            )
    return views
