"""Masks, in which a value other than zero marks a missing one."""

from pathlib import Path

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats import tiff
from inr_cli.formats.arrays import read_npy
from inr_cli.formats.files import decoding
from inr_cli.formats.images import read_image
from inr_cli.formats.kinds import identify

_FAINT = 1 / 8  # of a mask's largest value
_RINGING = 1 / 4  # the same, for what JPEG adds around a stroke
_DITHER = 1 / 80  # the same, for sound: above one level of 8 bits
_STRAY = 0.001  # of the pixels
_SOFTEST = 4  # faint pixels for each of a middle level; a Gaussian dot has 2


def _painted(path: Path) -> np.ndarray:
    """What is painted: on a transparent layer in any colour, or else on black."""
    with decoding(path, "a picture"):
        is_array = identify(path) == "tiff" and tiff.holds_array(path)
    pixels = read_image(path, levels=is_array).pixels
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if np.ptp(alpha):
            opaque = pixels[alpha == alpha.max()]
            if 2 * len(opaque) > alpha.size and np.ptp(opaque, axis=0).any():
                raise InputError(
                    f"The mask {path} is mostly opaque, in several colours, so its transparent "
                    "part can mean either. Save it without alpha, white where values are missing."
                )
            return alpha > 0
    levels = np.abs(pixels).max(2)
    if identify(path) == "jpeg":
        return levels > _RINGING * levels.max()
    if levels.max() > 1:
        _require_clean_background(levels, path)
    return levels > 0


def _require_clean_background(levels: np.ndarray, path: Path) -> None:
    """A soft edge is faint too, but it passes through the middle levels."""
    shares = levels / levels.max()
    faint = ((shares > 0) & (shares < _FAINT)).mean()
    if faint > max(_STRAY, _SOFTEST * ((shares >= _FAINT) & (shares < 1 - _FAINT)).mean()):
        raise InputError(
            f"The mask {path} has many values just above zero, which are no soft edge, and each "
            "would mark a missing one. Threshold it, and save it as PNG."
        )


def read_mask(path: Path) -> np.ndarray:
    """A `.npy` array of any shape, or a picture."""
    return read_npy(path) != 0 if identify(path) == "npy" else _painted(path)


def marked_in_sound(samples: np.ndarray, path: Path) -> np.ndarray:
    """For a mask (frames, channels). An editor adds dither to a sound file's silence, and may
    mark a gap with a tone, which passes through zero."""
    if identify(path) == "npy":
        return samples != 0
    marked = np.abs(samples) > _DITHER * np.abs(samples).max(initial=0)
    marked[1:-1] |= marked[:-2] & marked[2:] & (samples[:-2] * samples[2:] < 0)
    return marked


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
