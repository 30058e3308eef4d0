"""Samples that a fit never sees, and their scores."""

import hashlib
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from inr_cli import metrics
from inr_cli.errors import InputError
from inr_cli.fitting.holdout import held_out

_SMOOTHING_PASSES = 20


def fingerprint(hidden: np.ndarray) -> str:
    return hashlib.sha256(np.packbits(hidden).tobytes()).hexdigest()[:16]


class Holdout:
    """Hides a share of the samples [*shape, channels] of which no channel is missing."""

    def __init__(
        self, values: np.ndarray, share: float, seed: int, missing: np.ndarray | None = None
    ) -> None:
        known = np.ones(values.shape[:-1], bool) if missing is None else ~missing.any(-1)
        count = int(known.sum())
        if not 0 < round(share * count) < count:
            raise InputError(
                f"--holdout {share:g} of {count:,} samples leaves none to score or none "
                "to fit. Change it."
            )
        self.values, self.hidden = values, np.zeros(known.shape, bool)  # [*shape]
        self.hidden[known] = held_out(count, round(share * count), seed)
        self.hidden_values = np.broadcast_to(self.hidden[..., None], values.shape)
        self.unseen = self.hidden_values if missing is None else self.hidden_values | missing

    @cached_property
    def seen(self) -> np.ndarray:
        """All that the fit may use."""
        return interpolated(self.values, self.hidden)

    def weights(self, device: torch.device) -> Tensor:
        return torch.from_numpy(~self.hidden).float().to(device)

    def scores(self, estimate: np.ndarray, peak: float) -> dict[str, dict[str, float]]:
        error = metrics.mse(self.values[self.hidden], estimate[self.hidden])
        return {"held_out": metrics.error_scores(error, peak)}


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
