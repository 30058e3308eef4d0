"""The level of a picture's noise, from the cosine spectra of its flattest patches."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import dctn

from inr_cli.errors import InputError

_MOST_PATCHES, _ENOUGH_PATCHES, _FEWEST_PATCHES = 60_000, 400, 20
_FLATTEST, _LEAST_CLIPPED = 0.03, 0.2  # the shares of the patches that give the level
_BANDS = ((1, 2), (3, 4), (5, 6), (7, 9), (10, 14))  # sums of the two frequencies of an 8×8 patch
_GREY = 0.1  # of the noise in brightness: colour differences with less say nothing about it
_MEDIAN_POWER = 0.455  # of a squared standard normal number
# Tuned on photographs. Noise is correlated if the second band is over _FALL times the last. What
# the high frequencies miss of it is then added again, times _COARSER, as coarse noise takes more
# smoothing; but less the more it looks like texture. Colour differences have little detail to lose.
_FALL, _TEXTURE, _COARSER, _COARSER_CHROMA = 1.5, 1.2, 0.9, 2.5


def noise_levels(
    planes: np.ndarray, missing: np.ndarray, clipped: np.ndarray, colour: bool
) -> np.ndarray:
    """The standard deviation in each plane. With `colour`, the first three are opponent colours."""
    chroma = [colour and k in (1, 2) for k in range(len(planes))]
    pairs = zip(planes, chroma, strict=True)
    white, levels = np.array([_levels(plane, missing, clipped, c) for plane, c in pairs]).T
    # Colour differences have little texture. If their noise is white, so is the brightness's.
    if colour and (levels[1:3] == white[1:3]).all() and white[1:3].min() > _GREY * white[0]:
        levels[0] = white[0]
    return levels


def _levels(
    plane: np.ndarray, missing: np.ndarray, clipped: np.ndarray, chroma: bool
) -> tuple[float, float]:
    """If the noise is white, from the high frequencies of the patches that have the least in their
    low ones (Ponomarenko et al.); and allowing for correlation. Where few patches are whole,
    smaller ones serve."""
    for side in (side for side in (8, 4, 2) if side <= min(plane.shape)):
        step = int((plane.size / _MOST_PATCHES) ** 0.5) + 1
        patches, gaps, ends = (
            sliding_window_view(each, (side, side))[::step, ::step]
            for each in (plane, missing, clipped)
        )
        whole = ~gaps.any((2, 3))
        if whole.sum() >= (_ENOUGH_PATCHES if side > 2 else _FEWEST_PATCHES):
            counts = ends[whole].sum((1, 2))
            return _flattest_level(
                patches[whole][counts <= np.quantile(counts, _LEAST_CLIPPED)], chroma
            )
    raise InputError("Too few known pixels adjoin to measure the noise. Give --set noise=LEVEL.")


def _flattest(size: np.ndarray) -> np.ndarray:
    return size.argsort()[: max(_ENOUGH_PATCHES, int(_FLATTEST * len(size)))]


def _flattest_level(patches: np.ndarray, chroma: bool) -> tuple[float, float]:
    side = patches.shape[1]
    power, order = dctn(patches, axes=(1, 2), norm="ortho") ** 2, np.indices((side, side)).sum(0)
    high = order > (side + 1 if side > 4 else side - 1)
    flattest = _flattest(power[:, (order > 0) & ~high].sum(1))
    white = float(power[flattest][:, high].mean() ** 0.5)
    return white, _with_correlation(white, power, order, chroma) if side == 8 else white


def _with_correlation(white: float, power: np.ndarray, order: np.ndarray, chroma: bool) -> float:
    """The level of white noise that takes as much smoothing. Demosaicing, resizing and compression
    leave a camera's noise weak at the highest frequencies, so the others are measured too, each in
    the patches that have the least in the rest."""
    bands = [(first <= order) & (order <= last) for first, last in _BANDS]
    others = [power[:, (order > 0) & ~band & ~bands[-1]].sum(1) for band in bands]
    medians = [
        np.median(power[_flattest(x)][:, band]) for x, band in zip(others, bands, strict=True)
    ]
    spectrum = np.array(medians) / _MEDIAN_POWER
    total = np.average(spectrum, weights=np.sum(bands, (1, 2))) ** 0.5
    if spectrum[1] <= _FALL**2 * spectrum[-1] or total <= white:
        return white
    level = total + (_COARSER_CHROMA if chroma else _COARSER) * (total - white)
    share = np.exp(-_TEXTURE * max(0, _unevenness(power, order, bands[1] | bands[2]) - 1))
    return float((white**2 + share * (level**2 - white**2)) ** 0.5)


def _unevenness(power: np.ndarray, order: np.ndarray, band: np.ndarray) -> float:
    """How much a band's power varies between the flattest patches: 1 for Gaussian noise of any
    spectrum, and several times that for texture, which falls off in much the same way."""
    rest = power[:, (order > 0) & ~band]
    typical = np.median(rest[_flattest(rest.sum(1))], 0).clip(min=1e-30)
    own = power[_flattest((rest / typical).sum(1))][:, band]
    return float((own / own.mean(0).clip(min=1e-30)).mean(1).var() * band.sum() / 2)
