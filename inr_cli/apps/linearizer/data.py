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


@dataclass
class Data:
    """Pictures (N, H, W, C) in 0..1; for styles (N, 1 + styles, H, W, C), content first."""

    train: np.ndarray
    held_out: np.ndarray
    styles: list[str]
    notes: list[str]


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
    pixels = _within_0_and_1(path, pixels, pictures.notes)
    train, held_out = split(len(pixels), settings.seed)
    return Data(pixels[train], pixels[held_out], styles, pictures.notes)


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


def _within_0_and_1(path: Path, pixels: np.ndarray, notes: list[str]) -> np.ndarray:
    low, high = float(pixels.min()), float(pixels.max())
    if (pixels == pixels[0]).all():
        raise InputError(f"The pictures of {path} are all the same. Give pictures that differ.")
    if low < -0.1 or high > 1.1:
        notes.append(f"The values, {low:.4g} to {high:.4g}, were mapped to 0..1.")
        return (pixels - low) / (high - low)
    return pixels.clip(0, 1, out=pixels)
