"""Samples that a fit never sees, and their scores."""

import numpy as np
import torch
from torch import Tensor

from inr_cli import metrics
from inr_cli.errors import InputError

_SMOOTHING_PASSES = 20


class Holdout:
    """Splits a signal [*shape, channels] at random. All channels of a sample go together."""

    def __init__(self, values: np.ndarray, share: float, seed: int) -> None:
        self.hidden = np.zeros(values.shape[:-1], bool)
        count = round(share * self.hidden.size)
        if not 0 < count < self.hidden.size:
            raise InputError(
                f"--holdout {share:g} of {self.hidden.size:,} samples leaves none to score or none "
                "to fit. Change it."
            )
        self.hidden.flat[np.random.default_rng(seed).choice(self.hidden.size, count, False)] = True
        self.truth = values[self.hidden]
        self.seen = interpolated(values, self.hidden)  # all that the fit may use

    def weights(self, device: torch.device) -> Tensor:
        return torch.from_numpy(~self.hidden).float().to(device)

    def scores(self, estimate: np.ndarray, peak: float) -> dict[str, dict[str, float]]:
        error = metrics.mse(self.truth, estimate[self.hidden])
        return {"held_out": {"psnr": metrics.decibels(peak**2, error), "mse": error}}


def interpolated(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Each missing sample becomes about the mean of its neighbours along the axes."""
    from scipy.ndimage import distance_transform_edt

    nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)
    filled, where = values[tuple(nearest)], np.array(missing.nonzero())
    steps = np.eye(missing.ndim, dtype=int)[..., None]
    last = np.array(missing.shape)[:, None] - 1
    neighbours = [tuple((where + step).clip(0, last)) for step in (*steps, *-steps)]
    for _ in range(_SMOOTHING_PASSES):
        filled[missing] = np.mean([filled[each] for each in neighbours], axis=0)
    return filled
