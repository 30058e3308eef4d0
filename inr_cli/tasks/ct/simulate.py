"""A picture as a slice: the truth to score against, or the object of a simulated scan."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from inr_cli.errors import InputError
from inr_cli.formats import tiff
from inr_cli.formats.arrays import npy_shape, read_npy, require_finite
from inr_cli.formats.files import decoding
from inr_cli.formats.images import read_image
from inr_cli.formats.kinds import identify
from inr_cli.formats.picture import to_floats
from inr_cli.formats.scans import choose_rows
from inr_cli.kernels.compute import Compute
from inr_cli.operators.projection import ConeProjector, Projector, upload
from inr_cli.tasks.ct.measurements import CalibratedScan, Findings
from inr_cli.tasks.ct.optics import beam
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography import angles as angle_lists
from inr_cli.tomography.geometry import ScanGeometry

_DEFAULT_VIEWS = 60
_MOST_CHANNELS = 4  # an array whose last axis is longer is a volume
_HOUNSFIELD_LUNG = -500  # a cropped slice may hold no air
_MOST_NEGATIVE = 0.1  # of the positive values' sum; the streaks of a reconstruction have less
_LUMA = (0.2125, 0.7154, 0.0721)


def read_slices(path: Path, warnings: list[str], pages: bool = False) -> np.ndarray:
    """Grey values (slices, H, W), of a picture or of a volume: a 3-D array, or with `pages` a TIFF
    stack. A clinical scan is windowed, since its padding would swamp the range."""
    kind = identify(path)
    shape = npy_shape(path) if kind == "npy" else ()
    if len(shape) == 3 and shape[2] > _MOST_CHANNELS:
        pixels = read_npy(path)[..., None]
    elif pages and kind == "tiff":
        with decoding(path, "a TIFF stack"):
            stack = tiff.read_stack(path)
        pixels = stack.reshape(-1, *stack.shape[-2:], 1)
    else:
        pixels = read_image(path).pixels[None]
    require_finite(pixels, path)
    if pixels.dtype.kind != "u" and pixels.min() <= _HOUNSFIELD_LUNG:
        warnings.append(f"{path.name} is in Hounsfield units: -1000..1000 became 0..1.")
        return (pixels[..., 0].astype(np.float64).clip(-1000, 1000) + 1000) / 2000
    values = to_floats(pixels).astype(np.float64)
    return values[..., :3] @ _LUMA if values.shape[3] > 2 else values[..., 0]


def read_truth(path: Path, settings: CtSettings, warnings: list[str]) -> np.ndarray:
    truth = read_slices(path, warnings, settings.volume)
    if truth.shape[1:] != (settings.size or truth.shape[1],) * 2:
        raise InputError(
            f"{path} has shape {truth.squeeze().shape}. The truth must be square, of side --size."
        )
    return truth


def _square(slices: np.ndarray, size: int | None) -> np.ndarray:
    extra = [max(slices.shape[1:]) - side for side in slices.shape[1:]]
    slices = np.pad(slices, [(0, 0), *((n // 2, n - n // 2) for n in extra)])
    if size in (None, slices.shape[1]):
        return slices
    from skimage.transform import resize_local_mean

    return resize_local_mean(slices, (size, size), channel_axis=0)


def _projected(volume: Tensor, geometry: ScanGeometry, compute: Compute) -> Tensor:
    """Three rays a bin, and in a cone three by three. The reconstruction uses one, so the two
    models are not the same."""
    if not geometry.cone:
        return Projector(geometry, compute, per_bin=3, ray_by_ray=True).forward(volume)
    rows = range(len(volume))
    thirds = (replace(geometry, shifts=np.array([[0, lift]])) for lift in (-1 / 3, 0, 1 / 3))
    parts = [ConeProjector(third, compute, rows, rows, 3).forward(volume) for third in thirds]
    return torch.stack(parts).mean(0)


def simulate(path: Path, settings: CtSettings, compute: Compute) -> CalibratedScan:
    found = Findings()
    whole = read_slices(path, found.warnings, settings.volume)
    rows = choose_rows(settings.slice if len(whole) > 1 else None, len(whole), path)
    optics = beam(settings, {}, len(whole), found)
    scanned = rows if optics.middle is None else range(len(whole))  # a cone's rays cross slices
    slices = range(rows.start - scanned.start, rows.stop - scanned.start)
    truth = _square(whole[scanned.start : scanned.stop], settings.size)
    size, source, bin_length = truth.shape[1], optics.source, optics.bin_length
    if size < 4 or not truth.max() > 0:
        raise InputError(f"{path} is blank or under 4 pixels wide, so there is nothing to scan.")
    negative = -truth.clip(max=0).sum() / truth.clip(min=0).sum()
    if settings.prior.non_negative and negative > _MOST_NEGATIVE:
        raise InputError(
            f"Much of {path} is negative, and attenuation cannot be. If it is in Hounsfield units, "
            "add 1000 to it; otherwise add --set prior.non_negative=false."
        )
    along = np.arange(size) - (size - 1) / 2
    radius = max(size / 2, np.hypot(along[:, None], along)[truth.any(0)].max() + 1)
    optics.require_outside(max(1.05 * radius, size / math.sqrt(2)))
    bins = math.ceil(2 * radius / math.sqrt(1 - (radius / source) ** 2))
    text = settings.angles or ("180" if math.isinf(source) else "360")
    angles = angle_lists.listed(text)
    angles = (
        angle_lists.spread(text, settings.views or _DEFAULT_VIEWS) if angles is None else angles
    )
    angles = angle_lists.to_radians(angles, settings.radians and bool(settings.angles))
    center = (bins - 1) / 2 if settings.center is None else settings.center
    geometry = ScanGeometry(angles, bins, center, size, (size - 1) / 2, 1.0, source)
    geometry = optics.on_rows(geometry, scanned)
    clean = (
        _projected(upload(truth * bin_length, compute), geometry, compute).cpu().double().numpy()
    )
    spread = (settings.noise or 0) * abs(clean.mean())
    sinogram = clean + np.random.default_rng(settings.seed).normal(0, spread, clean.shape)
    scan = {"views": len(angles), "bins": bins, "noise": settings.noise or 0}
    text = f"{len(angles)} views of {bins} bins, noise {settings.noise or 0:.3g} of the mean"
    found.add("simulation", scan, text, "--views, --noise")
    shape = (len(rows), *whole.shape[1:]) if settings.volume else whole.shape[1:]
    truth = truth[slices.start : slices.stop]
    return CalibratedScan(
        sinogram, geometry, bin_length, shape, found, slices, scanned.start, truth
    )
