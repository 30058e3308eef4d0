"""The picture that the settings ask for."""

from pathlib import Path

import numpy as np
from PIL import Image

from inr_cli.formats import masks
from inr_cli.formats.images import read_image
from inr_cli.formats.picture import Picture, from_floats
from inr_cli.tasks.image.task import ImageSettings, reduced_shape


def read_picture(path: Path, settings: ImageSettings) -> Picture:
    picture = read_image(path, settings.page, gaps=True)
    if settings.mask:
        marked = masks.spread(masks.read_mask(settings.mask), picture.pixels.shape, settings.mask)
        picture.missing = marked if picture.missing is None else marked | picture.missing
    height, width, _ = reduced_shape(picture.pixels.shape, settings.max_side)
    if (height, width) != picture.pixels.shape[:2]:
        _shrink(picture, width, height)
    if picture.missing is not None:
        masks.require_known(picture.missing, path)
    return picture


def _shrink(picture: Picture, width: int, height: int) -> None:
    """To the means of the known values. A pixel that has none is missing."""

    def means(values: np.ndarray) -> np.ndarray:
        planes = (Image.fromarray(np.float32(plane)) for plane in np.moveaxis(values, 2, 0))
        small = (plane.resize((width, height), Image.Resampling.BOX) for plane in planes)
        return np.dstack(list(map(np.asarray, small)))

    if picture.missing is None:
        values = means(picture.floats())
    else:
        share = means(~picture.missing)
        values = means(picture.floats() * ~picture.missing) / np.maximum(share, 1e-30)
        picture.missing = share == 0
    picture.geometry = picture.geometry.resized(picture.pixels.shape[:2], (height, width))
    picture.pixels = from_floats(values, picture.pixels.dtype)
    picture.notes.append(f"Shrunk to {width}×{height}; the scores are against that picture.")


def read_values(path: Path, settings: ImageSettings) -> np.ndarray:
    return read_picture(path, settings).floats()
