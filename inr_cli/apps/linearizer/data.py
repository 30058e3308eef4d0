"""The pictures of a fit: read, checked, paired with their styles, and split."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from inr_cli.apps.linearizer.settings import LinearizerSettings
from inr_cli.apps.split import split
from inr_cli.errors import InputError
from inr_cli.formats.datasets import PictureSet, read_pictures, with_channels

FEWEST_PICTURES, FEWEST_PAIRS = 50, 2
LARGEST_SIDE, LARGEST_STYLE_SIDE = 64, 256  # unless --size says otherwise
MOST_VALIDATION = 200
OVERSHOOT = 0.1  # of their span: values this far beyond 0..1 are clipped to it
NARROW = 1 / 8  # values that span less of 0..1 are stretched


@dataclass
class Data:
    """Pictures (N, H, W, C) in 0..1; for styles (N, 1 + styles, H, W, C), content first."""

    train: np.ndarray
    validation: np.ndarray  # tells when to stop
    held_out: np.ndarray  # is scored
    value_range: tuple[float, float]  # what 0 and 1 stand for
    styles: list[str]
    notes: list[str]

    def sizes(self) -> dict[str, int]:
        return {name: len(getattr(self, name)) for name in ("train", "validation", "held_out")}


def read_data(path: Path, settings: LinearizerSettings) -> Data:
    size = settings.size[::-1] if settings.size else None
    largest = LARGEST_STYLE_SIDE if settings.styles else LARGEST_SIDE
    pictures = read_pictures(path, size, largest=largest)
    _check_shape(path, pictures.pixels.shape[1:], settings)
    styles = [folder.resolve().stem for folder in settings.other_inputs()]
    if len(set(styles)) < len(styles):
        raise InputError("A style takes its folder's name, and two are the same. Rename one.")
    pixels = _paired(pictures, settings.other_inputs()) if styles else pictures.pixels
    if not styles and len(pixels) < FEWEST_PICTURES:
        raise InputError(
            f"{path} holds {len(pixels)} readable picture(s), and a fit needs at least "
            f"{FEWEST_PICTURES}; a few thousand give good results. Add more."
        )
    if (pixels == pixels[0]).all():
        raise InputError(f"The pictures of {path} are all the same. Give pictures that differ.")
    low, high = _black_and_white(pixels)
    pixels -= low
    pixels /= high - low
    pixels.clip(0, 1, out=pixels)
    train, validation, held_out = (pixels[part] for part in _split(len(pixels), settings.seed))
    white = pictures.white or 1.0
    return Data(train, validation, held_out, (white * low, white * high), styles, pictures.notes)


def _split(count: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The validation pictures come out of the held-out ones, if those are many enough."""
    train, held_out = split(count, seed)
    if len(held_out) >= 5 * MOST_VALIDATION:
        return train, held_out[-MOST_VALIDATION:], held_out[:-MOST_VALIDATION]
    kept = len(train) - min(MOST_VALIDATION, len(train) // 8)
    return train[:kept], train[kept:], held_out


def _check_shape(path: Path, shape: tuple[int, ...], settings: LinearizerSettings) -> None:
    height, width, channels = shape
    found, most = f"The pictures of {path} are {width}x{height}", height * width * channels // 2
    if min(height, width) < 8:
        raise InputError(f"{found}, and each side needs 8 pixels. Add --size 8 or more.")
    if settings.recipe == "joint" and (height % 2 or width % 2):
        raise InputError(f"{found}, and joint training needs even sides. Give an even --size.")
    if not settings.styles and settings.network.rank > most:
        raise InputError(f"{found}, which allows a rank of at most {most}. Lower --rank.")


def _paired(content: PictureSet, folders: list[Path]) -> np.ndarray:
    """Pictures pair by name, whatever their suffix. Those of arrays pair by position."""
    height, width = content.pixels.shape[1:3]
    sets = [content, *(read_pictures(folder, (height, width)) for folder in folders)]
    places = [
        {str(PurePosixPath(name).with_suffix("")): index for index, name in enumerate(each.names)}
        for each in sets
    ]
    shared = [name for name in places[0] if all(name in place for place in places)]
    if len(shared) < FEWEST_PAIRS:
        raise InputError(
            f"{len(shared)} picture(s) have a partner in every style, and at least {FEWEST_PAIRS} "
            f"must. Give a styled picture the name of its original, such as {content.names[0]}."
        )
    content.notes += [note for each in sets[1:] for note in each.notes if note not in content.notes]
    if alone := sorted(set().union(*places) - set(shared)):
        content.notes.append(f"Skipped {len(alone):,} with no partner: {', '.join(alone[:20])}.")
    channels = max(each.pixels.shape[3] for each in sets)
    columns = [
        with_channels(each.pixels[[place[name] for name in shared]], channels)
        for each, place in zip(sets, places, strict=True)
    ]
    return np.stack(columns, axis=1)


def _black_and_white(pixels: np.ndarray) -> tuple[float, float]:
    """0 and 1 if the values run about so; or else their own extremes."""
    low, high = float(pixels.min()), float(pixels.max())
    margin = OVERSHOOT * (high - low)
    ordinary = low >= -margin and high <= 1 + margin and high - low >= NARROW
    return (0.0, 1.0) if ordinary else (low, high)
