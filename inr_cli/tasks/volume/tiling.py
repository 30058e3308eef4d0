"""Tiles for three or four axes: long where the signal is smooth, and short where it is rough."""

import math

import numpy as np

from inr_cli.fields.layout import Axis, Layout
from inr_cli.fitting.plan import blends, margin_for
from inr_cli.fitting.settings import SampledSettings

# A step costs the square of a network's size for each sample, and a larger network uses its
# parameters better. This is the mean size; tiles that overlap widely make up for a smaller one.
_PARAMETERS, _BLENDED_PARAMETERS = 130, 60
_SAMPLES = (200, 8000)  # the least and the most in a tile
_LEAST_SIDE = 2  # a tile of one slice knows nothing of the slope across it
_PROBES = 1 << 16  # pairs of neighbours along each axis
_MOST_STRETCH = 4.0  # of a tile, between two axes


def cut(values: np.ndarray, settings: SampledSettings) -> Layout | None:
    """For values [*shape, channels]. None leaves the choice to the plan."""
    shape = values.shape[:-1]
    if len(shape) < 3 or settings.tile or settings.single:
        return None
    per_value = settings.params / values.size if settings.params else settings.params_per_value
    margin = margin_for(len(shape), per_value, settings)
    wanted = (_BLENDED_PARAMETERS if blends(per_value, settings) else _PARAMETERS) / per_value
    samples = max(np.clip(wanted, *_SAMPLES), wanted / 2)
    steps = _steps(values)
    relative = 1 / steps.clip(steps.max() / _MOST_STRETCH)
    sides = {}
    # The axis with the fewest tiles goes first, and the others make up for how it was rounded.
    for axis in np.argsort(shape / relative):
        rest = [k for k in range(len(shape)) if k not in sides]
        side = relative[axis] * (samples / relative[rest].prod()) ** (1 / len(rest))
        sides[axis] = math.ceil(shape[axis] / max(1, round(shape[axis] / max(side, _LEAST_SIDE))))
        samples /= sides[axis]
    return Layout(tuple(Axis.cut(n, sides[k], margin) for k, n in enumerate(shape)))


def _steps(values: np.ndarray) -> np.ndarray:
    """The RMS difference between neighbours along each axis, at random places."""
    shape, random = np.array(values.shape[:-1]), np.random.default_rng(0)
    here = random.integers(0, shape, (_PROBES, len(shape)))
    there = [np.minimum(here + step, shape - 1) for step in np.eye(len(shape), dtype=int)]
    first, *others = (values[tuple(places.T)].astype(np.float64) for places in (here, *there))
    spread = np.where(first.std(0) > 0, first.std(0), 1)  # channels may differ in their units
    steps = np.array([np.square((other - first) / spread).mean() for other in others])
    steps = np.sqrt(steps * shape / np.maximum(shape - 1, 1))
    return steps / steps.max() if steps.any() else np.ones(len(shape))
