"""What a figure shows of a picture: its size, its range of values, and a detail."""

import math
from functools import partial

import numpy as np

from inr_cli.figures import plots

_LARGEST_SIDE = 1024  # pixels that are worth handing to matplotlib


def shrink_factor(image: np.ndarray) -> int:
    return math.ceil(max(image.shape[:2]) / _LARGEST_SIDE)


def shrink(image: np.ndarray, factor: int) -> np.ndarray:
    """Block means of (H, W, ...), for display."""
    down, across = (min(factor, side) for side in image.shape[:2])
    rows, columns = image.shape[0] // down, image.shape[1] // across
    blocks = image[: rows * down, : columns * across]
    return blocks.reshape(rows, down, columns, across, *image.shape[2:]).mean((1, 3))


def busiest(interest: np.ndarray, most: int = 160) -> tuple[slice, slice]:
    """The square, a quarter of the shorter side but at most `most` pixels, with the largest sum."""
    from scipy.ndimage import uniform_filter

    side = min(max(16, min(interest.shape) // 4), most, *interest.shape)
    centre = np.unravel_index(
        uniform_filter(interest, side, mode="constant").argmax(), interest.shape
    )
    top, left = np.clip(np.array(centre) - side // 2, 0, np.array(interest.shape) - side)
    return slice(top, top + side), slice(left, left + side)


def displayable(values: np.ndarray, low: float, span: float) -> np.ndarray:
    """Grey, RGB or RGBA in 0..1, at a size that suits a figure. Many bands show their mean."""
    shown = ((shrink(values, shrink_factor(values)) - low) / span).clip(0, 1)
    if shown.shape[2] == 2:
        return shown[..., [0, 0, 0, 1]]
    return shown if shown.shape[2] in (3, 4) else shown.mean(2)


def scene_range(values: np.ndarray) -> tuple[float, float]:
    """The black level and the span, with the highlights left to saturate."""
    low, high = np.quantile(shrink(values, shrink_factor(values)), [0, 0.98])
    return low, (high - low) or np.ptp(values)


def window(image: np.ndarray) -> tuple[float, float]:
    """The values shown as black and as white, without outliers."""
    low, high = (float(value) for value in np.quantile(image, [0.001, 0.999]))
    high = high if high > low else float(image.max())
    return min(low, 0.0), high if high > min(low, 0.0) else 1.0


def crops(pictures: dict[str, np.ndarray]) -> list[plots.Drawing]:
    """The same crop of each picture, where the others differ most from the first."""
    first, *others = map(np.atleast_3d, pictures.values())
    crop = busiest(np.sum([np.abs(other - first).sum(2) for other in others], axis=0))
    low, span = float(first[crop].min()), float(np.ptp(first[crop])) or 1
    show = partial(plots.show, vmin=0, vmax=1, interpolation="nearest")
    return [
        partial(show, image=displayable(np.atleast_3d(values)[crop], low, span), title=title)
        for title, values in pictures.items()
    ]
