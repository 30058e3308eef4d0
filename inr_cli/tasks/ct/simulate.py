"""A picture as a slice: the truth to score against, or the object of a simulated scan."""

import math
from pathlib import Path

import numpy as np
import torch

from inr_cli.errors import InputError
from inr_cli.formats.images import read_image
from inr_cli.kernels.compute import Compute
from inr_cli.tasks.ct import angles as angle_lists
from inr_cli.tasks.ct.geometry import Geometry
from inr_cli.tasks.ct.projector import Projector
from inr_cli.tasks.ct.scan import Findings, Measurements, beam
from inr_cli.tasks.ct.settings import CtSettings

_DEFAULT_VIEWS = 60


def read_slice(path: Path, found: Findings) -> np.ndarray:
    """Grey values (H, W). A clinical slice is windowed, since its padding would swamp the range."""
    picture = read_image(path)
    pixels = picture.pixels
    if pixels.dtype.kind != "u" and pixels.min() <= -900:
        found.warnings.append(f"{path.name} is in Hounsfield units: -1000..1000 became 0..1.")
        return (pixels[..., 0].clip(-1000, 1000) + 1000) / 2000
    values = picture.floats().astype(np.float64)
    return values[..., :3] @ [0.2125, 0.7154, 0.0721] if values.shape[2] > 2 else values[..., 0]


def read_truth(path: Path, size: int | None, found: Findings) -> np.ndarray:
    truth = read_slice(path, found)
    if truth.shape != (size or len(truth),) * 2:
        raise InputError(
            f"{path} has shape {truth.shape}. The truth must be square, of side --size."
        )
    return truth


def _square(image: np.ndarray, size: int | None) -> np.ndarray:
    extra = [max(image.shape) - side for side in image.shape]
    image = np.pad(image, [(n // 2, n - n // 2) for n in extra])
    if size in (None, len(image)):
        return image
    from skimage.transform import resize_local_mean

    return resize_local_mean(image, (size, size))


def simulate(path: Path, settings: CtSettings, compute: Compute) -> Measurements:
    """Three rays a bin, where the reconstruction uses one, so the two models are not the same."""
    found = Findings()
    image = read_slice(path, found)
    truth = _square(image, settings.size)
    if len(truth) < 4 or not truth.max() > 0:
        raise InputError(f"{path} is blank or under 4 pixels wide, so there is nothing to scan.")
    size, (source, bin_length) = len(truth), beam(settings, {}, found)
    along = np.arange(size) - (size - 1) / 2
    radius = max(size / 2, np.hypot(along[:, None], along)[truth != 0].max() + 1)
    if source <= max(1.05 * radius, size / math.sqrt(2)):
        raise InputError("The source lies inside the picture. Raise --source-distance.")
    bins = math.ceil(2 * radius / math.sqrt(1 - (radius / source) ** 2))
    text = settings.angles or ("180" if math.isinf(source) else "360")
    angles = angle_lists.listed(text)
    angles = (
        angle_lists.spread(text, settings.views or _DEFAULT_VIEWS) if angles is None else angles
    )
    angles = angle_lists.to_radians(angles, settings.radians and bool(settings.angles))
    center = (bins - 1) / 2 if settings.center is None else settings.center
    geometry = Geometry(angles, bins, center, size, (size - 1) / 2, 1.0, source)
    attenuation = torch.from_numpy(truth * bin_length).float().to(compute.device)
    clean = (
        Projector(geometry, compute, per_bin=3, ray_by_ray=True)
        .forward(attenuation)
        .cpu()
        .double()
        .numpy()
    )
    spread = (settings.noise or 0) * abs(clean.mean())
    sinogram = clean + np.random.default_rng(settings.seed).normal(0, spread, clean.shape)
    scan = {"views": len(angles), "bins": bins, "noise": settings.noise or 0}
    text = f"{len(angles)} views of {bins} bins, noise {settings.noise or 0:.3g} of the mean"
    found.add("simulation", scan, text, "--views, --noise")
    return Measurements(sinogram, geometry, bin_length, image.shape, found, truth)
