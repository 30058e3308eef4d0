"""Scores, computed in float64 and in bounded memory. docs/conventions.md defines them."""

import math
from collections.abc import Iterator

import numpy as np

SSIM_WINDOW = 11
SSIM_WINDOW_TEXT = "11×11 Gaussian, σ = 1.5"
_BLOCK = 1 << 20  # values at a time


def _blocks(a: np.ndarray, b: np.ndarray, overlap: int = 0) -> Iterator[tuple[np.ndarray, ...]]:
    if a.shape != b.shape:
        raise ValueError(f"shapes differ: {a.shape} and {b.shape}")
    rows = max(4 * overlap, 1, _BLOCK // max(1, math.prod(a.shape[1:])))
    for first in range(0, len(a) - overlap, rows):
        yield tuple(x[first : first + rows + overlap].astype(np.float64) for x in (a, b))


def mse(reference: np.ndarray, estimate: np.ndarray) -> float:
    return (
        sum(float(np.square(a - b).sum()) for a, b in _blocks(reference, estimate)) / reference.size
    )


def decibels(power: float, error: float) -> float:
    """Infinite for no error, and NaN where the ratio is undefined."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(10 * np.log10(np.float64(power) / error))


def error_scores(error: float, peak: float) -> dict[str, float]:
    """Of a mean squared error."""
    return {"psnr": decibels(peak**2, error), "mse": error}


def ssim(reference: np.ndarray, estimate: np.ndarray, data_range: float) -> float:
    """Wang et al.'s SSIM for (H, W, C), averaged over channels. NaN below 11×11 pixels."""
    from skimage.metrics import structural_similarity

    if min(reference.shape[:2]) < SSIM_WINDOW:
        return math.nan
    total, border = 0.0, SSIM_WINDOW - 1  # scikit-image leaves out the border: strips add up
    for a, b in _blocks(reference, estimate, border):
        total += (len(a) - border) * structural_similarity(
            a / data_range,
            b / data_range,
            data_range=1,
            channel_axis=2,
            gaussian_weights=True,
            sigma=1.5,
            use_sample_covariance=False,
        )
    return float(total / (len(reference) - border))


def image_scores(
    reference: np.ndarray, estimate: np.ndarray, data_range: float
) -> dict[str, float]:
    error = mse(reference, estimate)
    return {
        "psnr": decibels(data_range**2, error),
        "ssim": ssim(np.atleast_3d(reference), np.atleast_3d(estimate), data_range),
        "mse": error,
        "data_range": data_range,
    }


def power(signal: np.ndarray) -> float:
    return mse(signal, np.broadcast_to(0.0, signal.shape))


def spectral_similarity(reference: np.ndarray, estimate: np.ndarray) -> float:
    """The cosine between the two-sided magnitude spectra of whole (frames, channels) signals."""
    from scipy.fft import rfft

    products = np.zeros(3)
    for channel in range(reference.shape[1]):
        a, b = (np.abs(rfft(x[:, channel].astype(np.float64))) for x in (reference, estimate))
        weight = np.full(len(a), 2.0)  # a bin stands for its mirror image too, unless it has none
        weight[[0, -1] if len(reference) % 2 == 0 else [0]] = 1
        products += [(weight * a) @ b, (weight * a) @ a, (weight * b) @ b]
    return (
        float(products[0] / math.sqrt(products[1] * products[2]))
        if products[1:].all()
        else math.nan
    )


def audio_scores(reference: np.ndarray, estimate: np.ndarray) -> dict[str, float]:
    error = mse(reference, estimate)
    return {
        "snr": decibels(power(reference), error),
        "spectral_similarity": spectral_similarity(reference, estimate),
        "psnr": decibels(4, error),
        "ssim": math.nan,
        "mse": error,
        "data_range": 2.0,
    }


def relative_l2(reference: np.ndarray, estimate: np.ndarray) -> float:
    size = power(reference)
    return math.sqrt(mse(reference, estimate) / size) if size else math.nan
