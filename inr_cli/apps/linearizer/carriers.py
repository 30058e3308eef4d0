"""Choose the directions of picture space that carry an autoencoder's code."""

import numpy as np
import torch
from scipy import fft, ndimage
from torch import Tensor

from inr_cli.apps.linearizer.invertible import AutoencoderCouplings

MOST_PICTURES = 2000
# The carriers' own variation, times the gain, is noise on the code; and whatever the encoder and
# decoder disagree on, over the gain, is noise on the picture.
CARRIER_NOISE = 0.07
LARGEST_GAIN = 16.0


def _quiet_pixels(pictures: np.ndarray, rank: int) -> np.ndarray:
    """The most constant pixels, with ties going to those far from any that vary."""
    variance = pictures.var(axis=0)
    nearby = ndimage.gaussian_filter(variance, (0, 2, 2))
    return _unit_pictures((variance + nearby).argsort(axis=None, kind="stable")[:rank], variance)


def _quiet_cosines(pictures: np.ndarray, rank: int) -> np.ndarray:
    """The cosines, over channels, rows and columns, that vary least: nearly always the finest."""
    variance = fft.dctn(pictures, axes=(1, 2, 3), norm="ortho").var(axis=0)
    units = _unit_pictures(variance.argsort(axis=None, kind="stable")[:rank], variance)
    return fft.idctn(units, axes=(1, 2, 3), norm="ortho")


def _unit_pictures(places: np.ndarray, like: np.ndarray) -> np.ndarray:
    return (places[:, None] == np.arange(like.size)).reshape(-1, *like.shape).astype(np.float64)


def place_carriers(g: AutoencoderCouplings, pictures: Tensor, gain: float | None = None) -> None:
    """Set g's mean, carriers and gain from the training pictures, which are in random order.

    A fixed `gain` is low, so it spreads its error over cosines rather than a few pixels.
    """
    sample = pictures[:MOST_PICTURES].cpu().numpy()
    rank = g.carriers.shape[1]
    finders = [_quiet_cosines] if gain else [_quiet_cosines, _quiet_pixels]
    bases = [find(sample, rank).reshape(rank, -1).T for find in finders]
    deviations = [np.sqrt((sample.reshape(len(sample), -1) @ q).var(axis=0).mean()) for q in bases]
    g.mean.copy_(pictures.mean(0).flatten())
    g.carriers.copy_(torch.from_numpy(bases[int(np.argmin(deviations))]).float())
    g.gain.fill_(gain or CARRIER_NOISE / max(min(deviations), CARRIER_NOISE / LARGEST_GAIN))
