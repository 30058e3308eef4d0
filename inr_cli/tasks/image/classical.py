"""The classical methods that a restored picture is shown beside, from scikit-image."""

import itertools

import numpy as np
from skimage.restoration import denoise_nl_means, inpaint_biharmonic
from skimage.transform import resize

from inr_cli.restoring.grids import Degraded

# A sparse solve for more pixels than this takes gigabytes, so it is then done in blocks.
_MOST_UNKNOWNS, _BLOCK, _MARGIN = 100_000, 256, 32
_PATCH, _REACH, _STRENGTH = 5, 6, 0.6  # non-local means, about as its authors advise


def _biharmonic(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    side = max(missing.shape) if missing.sum() <= _MOST_UNKNOWNS else _BLOCK
    result = values.copy()
    for corner in itertools.product(*(range(0, length, side) for length in missing.shape)):
        seen = tuple(slice(max(0, first - _MARGIN), first + side + _MARGIN) for first in corner)
        if missing[seen].any() and not missing[seen].all():
            own = tuple(
                slice(first - part.start, None) for first, part in zip(corner, seen, strict=True)
            )
            result[seen][own] = inpaint_biharmonic(values[seen], missing[seen], channel_axis=2)[own]
    return result


def classical(data: Degraded, noise: np.ndarray | None, upscale: int) -> tuple[str, np.ndarray]:
    """The methods' names, and their result."""
    names, values = [], data.units.to_outputs(data.values)
    if data.missing.any():
        names.append("biharmonic")
        values = np.where(data.missing, _biharmonic(values, data.missing.max(2)), values)
    if noise is not None:
        names.append("nl_means")
        sigma = max(float(np.mean((noise / data.span) ** 2) ** 0.5), 1e-6)
        bands, axis = (values, 2) if values.shape[2] > 1 else (values[..., 0], None)
        smooth = denoise_nl_means(
            bands, _PATCH, _REACH, _STRENGTH * sigma, sigma=sigma, channel_axis=axis
        )
        values = smooth.reshape(values.shape)
    if upscale > 1:
        names.append("cubic")
        shape = (upscale * values.shape[0], upscale * values.shape[1])
        values = np.dstack([resize(plane, shape, 3, "edge") for plane in np.moveaxis(values, 2, 0)])
    return "_and_".join(names) or "input", data.units.to_values(values.astype(data.values.dtype))
