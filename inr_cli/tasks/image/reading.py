"""The picture that the settings ask for."""

from pathlib import Path

import numpy as np
from PIL import Image

from inr_cli.formats.images import read_image
from inr_cli.formats.picture import Picture, from_floats, to_floats
from inr_cli.tasks.image.task import ImageSettings, reduced_shape


def read_picture(path: Path, settings: ImageSettings) -> Picture:
    picture = read_image(path, settings.page)
    pixels = picture.pixels
    height, width, channels = reduced_shape(pixels.shape, settings.max_side)
    if (height, width) != pixels.shape[:2]:
        planes = (
            Image.fromarray(to_floats(pixels[..., c]).astype(np.float32)) for c in range(channels)
        )
        shrunk = [
            np.asarray(plane.resize((width, height), Image.Resampling.BOX)) for plane in planes
        ]
        picture.pixels = from_floats(np.stack(shrunk, 2), pixels.dtype)
        picture.notes.append(f"Shrunk to {width}×{height}; the scores are against that picture.")
    return picture


def read_values(path: Path, settings: ImageSettings) -> np.ndarray:
    return read_picture(path, settings).floats()
