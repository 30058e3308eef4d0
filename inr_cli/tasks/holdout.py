"""Samples that a fit never sees, and their scores."""

import hashlib
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from inr_cli import metrics
from inr_cli.errors import InputError

_SMOOTHING_PASSES = 20


def held_out(
    shape: tuple[int, ...], share: float, seed: int, missing: np.ndarray | None = None
) -> np.ndarray:
    """True at a random share of the samples of which no channel is missing [*shape, channels]."""
    hidden = np.zeros(shape, bool)
    known = np.arange(hidden.size) if missing is None else np.flatnonzero(~missing.any(-1))
    count = round(share * len(known))
    if not 0 < count < len(known):
        raise InputError(
            f"--holdout {share:g} of {len(known):,} samples leaves none to score or none "
            "to fit. Change it."
        )
    hidden.flat[np.random.default_rng(seed).choice(known, count, False)] = True
    return hidden


def fingerprint(hidden: np.ndarray | None) -> str | None:
    return (
        None if hidden is None else hashlib.sha256(np.packbits(hidden).tobytes()).hexdigest()[:16]
    )


class Holdout:
    """Splits a signal [*shape, channels] at random. All channels of a sample go together."""

    def __init__(
        self, values: np.ndarray, share: float, seed: int, missing: np.ndarray | None = None
    ) -> None:
        self.hidden = held_out(values.shape[:-1], share, seed, missing)
        self.values, self.truth = values, values[self.hidden]

    @cached_property
    def seen(self) -> np.ndarray:
        """All that the fit may use."""
        return interpolated(self.values, self.hidden)

    def weights(self, device: torch.device) -> Tensor:
        return torch.from_numpy(~self.hidden).float().to(device)

    def scores(self, estimate: np.ndarray, peak: float) -> dict[str, dict[str, float]]:
        error = metrics.mse(self.truth, estimate[self.hidden])
        return {"held_out": {"psnr": metrics.decibels(peak**2, error), "mse": error}}


def unseen_values(missing: np.ndarray | None, holdout: Holdout | None) -> np.ndarray | None:
    """[*shape, channels]: those that are missing or held out."""
    if holdout is None:
        return missing
    hidden = np.broadcast_to(holdout.hidden[..., None], holdout.values.shape)
    return hidden if missing is None else hidden | missing


def nearest(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Each missing sample becomes the nearest known one."""
    from scipy.ndimage import distance_transform_edt

    return values[
        tuple(distance_transform_edt(missing, return_distances=False, return_indices=True))
    ]


def interpolated(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Each missing sample becomes about the mean of its neighbours along the axes."""
    filled, where = nearest(values, missing), np.array(missing.nonzero())
    steps = np.eye(missing.ndim, dtype=int)[..., None]
    last = np.array(missing.shape)[:, None] - 1
    neighbours = [tuple((where + step).clip(0, last)) for step in (*steps, *-steps)]
    for _ in range(_SMOOTHING_PASSES):
        filled[missing] = np.mean([filled[each] for each in neighbours], axis=0)
    return filled
