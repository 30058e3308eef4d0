"""Measured values that no noise explains."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

_FEWEST = 20  # values; with fewer, the noise is not known well enough
_NEIGHBOURS = 8
_MAD = 1.4826  # the standard deviation of normal noise, over its median absolute value
_MARGIN = 1.5  # standard deviations beyond the largest of so many normal values
_VISIBLE = 1e-3  # of the field's size


def outliers(x: Tensor, misfit: Tensor, size: float) -> Tensor:
    """[points], for x [axes, points]. An outlier stands out among all the misfits, and among its
    neighbours' too: a wrong equation or uneven noise makes the misfit large in a whole region."""
    count = len(misfit)
    if count < _FEWEST:
        return torch.zeros_like(misfit, dtype=torch.bool)
    errors, threshold = (
        np.abs(misfit.cpu().numpy()),
        _MAD * (math.sqrt(2 * math.log(count)) + _MARGIN),
    )
    found = errors > max(threshold * float(np.median(errors)), _VISIBLE * size)
    if found.any():
        points = x.cpu().numpy().T
        near = KDTree(points).query(points[found], _NEIGHBOURS + 1)[1]
        found[found] = errors[found] > threshold * np.median(errors[near], 1)
    return torch.from_numpy(found).to(misfit.device)
