"""Gaps in sound, filled by Janssen's method.

Around each block, an autoregressive model a is fitted to the samples; the missing ones then
minimise its prediction error |a∗x|²; and both are repeated. Total variation would draw a line.
"""

import numpy as np
import torch
from scipy.linalg import hankel, solve_toeplitz, solveh_banded
from scipy.signal import fftconvolve

from inr_cli.loop import Limits, Progress, State, Trainer
from inr_cli.restoring.bounds import bounds

_BLOCK, _CONTEXT = 1024, 2048  # samples that are filled at once, and those seen on each side
_GAPS, _ORDERS = (8, 32, 85, 256), (64, 256, 256, 768)  # the model's order, by the longest gap
_ITERATIONS = 6
_FLOOR = 1e-9  # white noise added to the model, as a share of the power: keeps it well posed


def linear(samples: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Straight lines across the gaps of (frames, channels)."""
    frames = np.arange(len(samples))
    pairs = zip(samples.T, ~missing.T, strict=True)
    return np.stack([np.interp(frames, frames[known], x[known]) for x, known in pairs], 1)


def _autocorrelation(x: np.ndarray, lags: int) -> np.ndarray:
    return fftconvolve(x, x[::-1])[len(x) - 1 : len(x) + lags]


def _janssen(x: np.ndarray, missing: np.ndarray) -> np.ndarray:
    mean = x[~missing].mean() if not missing.all() else 0.0  # the model has no constant term
    index, x = np.flatnonzero(missing), x - mean
    longest = np.diff(np.flatnonzero(np.r_[True, ~missing, True])).max()
    order = min(int(np.interp(longest, _GAPS, _ORDERS)), len(x) // 3)
    # The normal matrix is b[|i - j|] over the missing samples, which is banded.
    later = np.arange(len(index)) + np.arange(min(order + 1, len(index)))[:, None]
    lags = np.minimum(np.r_[index, np.full(order, 2 * len(x))][later] - index, order + 1)
    taper = np.hanning(len(x) + 2)[1:-1]
    for _ in range(_ITERATIONS if order and x[~missing].any() else 0):
        r = _autocorrelation(x * taper, order)
        r[0] *= 1 + _FLOOR
        a = np.r_[1, -solve_toeplitz(r[:-1], r[1:])]
        b = _autocorrelation(a, order)
        b[0] *= 1 + _FLOOR
        pull = fftconvolve(x * ~missing, np.r_[b[:0:-1], b])[order + index]
        band = np.r_[b, 0][lags]
        _free_end(a, x * ~missing, index, band, pull)
        _free_end(a, (x * ~missing)[::-1], len(x) - 1 - index, band, pull)
        x[index] = solveh_banded(band, -pull, lower=True)
    return x + mean


def _free_end(
    a: np.ndarray, known: np.ndarray, depth: np.ndarray, band: np.ndarray, pull: np.ndarray
) -> None:
    """Take out of the normal equations the errors of predicting silence beyond the start of
    `known`, from which each missing sample is `depth` away. A gap would swing wildly to explain so
    abrupt an end. What is left is the model's exact likelihood (Gohberg and Semencul)."""
    near = np.flatnonzero(depth < len(a) - 1)
    if len(near):
        beyond = hankel(a[1:])  # [errors, samples from the end]
        columns = beyond[:, depth[near]]
        pull[near] -= columns.T @ (beyond @ known[: len(beyond)])
        i, j = np.tril_indices(len(near))
        band[i - j, near[j]] -= (columns.T @ columns)[i, j]


class _Blocks:
    """Implements `Stepper`: a step fills one block of one channel, which then counts as known."""

    def __init__(self, samples: np.ndarray, missing: np.ndarray) -> None:
        self.samples, self.missing, self.steps = linear(samples, missing), missing.copy(), 0
        self.bounds = bounds(x[~gaps] for x, gaps in zip(samples.T, missing.T, strict=True))
        starts = np.arange(0, len(samples), _BLOCK)
        self.blocks = np.argwhere(np.logical_or.reduceat(missing, starts))

    def advance(self, spent: float) -> Progress:
        block, channel = self.blocks[self.steps]
        first = block * _BLOCK
        seen = slice(max(0, first - _CONTEXT), first + _BLOCK + _CONTEXT)
        x, missing = self.samples[seen, channel], self.missing[seen, channel]  # views
        own = slice(first - seen.start, first - seen.start + _BLOCK)
        x[own], missing[own] = _janssen(x, missing)[own].clip(*self.bounds[:, channel]), False
        self.steps += 1
        return Progress(self.steps, float(np.square(x[own]).mean()))


def filled(samples: np.ndarray, missing: np.ndarray, trainer: Trainer) -> np.ndarray:
    def work() -> State:
        blocks = _Blocks(samples, missing)
        trainer.aside(blocks, Limits(len(blocks.blocks)), "fill")
        return {"samples": torch.from_numpy(blocks.samples.astype(samples.dtype))}

    return trainer.keep("restored", work)["samples"].numpy()
