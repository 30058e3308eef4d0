"""Masks, in which a value other than zero marks a missing one."""

from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.arrays import NPY_MAGIC, read_npy
from inr_cli.formats.files import first_bytes
from inr_cli.formats.images import read_image

_FAINT = 1 / 8  # of a mask's largest value


def _painted(path: Path) -> np.ndarray:
    pixels = read_image(path).pixels
    if pixels.shape[2] in (2, 4):
        if np.ptp(pixels[..., -1]):
            raise InputError(
                f"The mask {path} is partly transparent, which can mean either. "
                "Save it without alpha, white where values are missing."
            )
        pixels = pixels[..., :-1]
    pixels = np.abs(pixels).max(2)
    if pixels.max() > 1 and ((pixels > 0) & (pixels < _FAINT * pixels.max())).mean() > 0.001:
        raise InputError(
            f"The mask {path} has many values just above zero, as JPEG or a soft brush leaves, and "
            "each would mark a missing one. Threshold it, and save it as PNG."
        )
    return pixels


def read_mask(path: Path) -> np.ndarray:
    """A `.npy` array of any shape, or a picture."""
    return (read_npy(path) if first_bytes(path).startswith(NPY_MAGIC) else _painted(path)) != 0


def spread(mask: np.ndarray, shape: tuple[int, ...], path: Path) -> np.ndarray:
    """The mask for values [*shape, channels]. It may have the channels' axis, or not."""
    if mask.shape not in (shape, shape[:-1], (*shape[:-1], 1)):
        raise InputError(
            f"The mask {path} has shape {mask.shape}, and the input {shape[:-1]}. They must agree."
        )
    return np.broadcast_to(mask.reshape(*shape[:-1], -1), shape)


def require_known(missing: np.ndarray, name: object) -> None:
    """For [..., channels]."""
    if missing.reshape(-1, missing.shape[-1]).all(0).any():
        raise InputError(
            f"Every value of {name}, or of one of its channels, is missing. "
            "NaN marks a missing value, as does any value other than zero in a mask."
        )
