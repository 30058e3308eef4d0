"""Volumes beside cosines and SPERR, and scattered points beside a thin-plate spline.

python benchmarks/volumes.py DATA [--only quality|files|sizes|heights|rows]
"""

import argparse
from pathlib import Path

import imagecodecs
import numpy as np
from harness import SCRATCH, check, finish, fit
from matplotlib.cbook import get_sample_data
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import map_coordinates

import inr_cli

CORNER, SIDE = np.array([512_000.0, 5_403_000.0]), 4000.0  # metres


def saved(array):
    np.save(SCRATCH / "input.npy", array)
    return SCRATCH / "input.npy"


def sperr(values, size):
    """The PSNR of SPERR's stream of so many bytes."""
    stream = imagecodecs.sperr_encode(values, level=8 * size / values.size, mode="bpp")
    error = np.mean(np.square(imagecodecs.sperr_decode(stream).reshape(values.shape) - values))
    return 10 * np.log10(np.ptp(values) ** 2 / error)


def quality(data):
    for name in ("vorticity.npy", "head_ct.npy"):
        report = fit("volume", data / "volumes" / name)
        model, ours = report["model"], report["metrics"]["psnr"]
        cosines = report["baselines"]["lowest_cosines"]["psnr"]
        codec = sperr(np.load(data / "volumes" / name).astype(np.float32), model["bytes"])
        print(
            f"{name}: {model['parameters']:,} parameters, {model['bytes']:,} bytes, {ours:.1f} dB "
            f"in {report['seconds']['fit']:.1f} s; cosines {cosines:.1f} dB; SPERR {codec:.1f} dB"
        )
        check("dB above the cosines", ours - cosines, at_least=3)


def files(data):
    for name in ("example4d.nii.gz", "phantom_dicom", "carphone.mp4"):
        report = fit("volume", data / "volumes" / name, root=options.keep)
        cosines = report["baselines"]["lowest_cosines"]["psnr"]
        print(
            f"{name}, {report['input']['shape']}: {report['metrics']['psnr']:.1f} dB in "
            f"{report['seconds']['fit']:.0f} s, {report['gigabytes']:.2f} GB; cosines {cosines:.1f}"
        )


def sizes(data):
    """The vorticity mirrored, so that each size is as hard. Five steps each."""
    values, rates = np.load(data / "volumes/vorticity.npy").astype(np.float32), []
    for side in (119, 256):  # 10 times the voxels
        padded = np.pad(values, [(0, max(0, side - n)) for n in values.shape], "symmetric")
        report = fit("volume", saved(padded[:side, :side, :side]), "--steps", 5)
        rates.append(report["seconds"]["fit"] / side**3)
        print(f"{side}³: {report['metrics']['psnr']:.1f} dB, fit {report['seconds']['fit']:.0f} s")
    check("time per voxel, large over small", rates[1] / rates[0], at_most=1.3)
    check("GB", report["gigabytes"], at_most=2)


def hills(points):
    x, y = ((points - CORNER) / SIDE).T
    waves = 30 * np.sin(7 * x + 1) * np.cos(5 * y) + 8 * np.sin(23 * x * y)
    return 400 + waves + 120 * np.exp(-40 * ((x - 0.3) ** 2 + (y - 0.6) ** 2))


def terrain(points):
    """Real, rough ground: the elevation model among Matplotlib's samples."""
    elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(float)
    return map_coordinates(elevation, (340 * (points - CORNER) / SIDE).T)


def survey(surface, count, noise):
    """The report, and our RMS error at fresh points over the spline's, whose smoothing is chosen
    against the truth."""
    random = np.random.default_rng(options.seed)
    points, fresh = (CORNER + SIDE * random.random((n, 2)) for n in (count, 5000))
    values = surface(points) + noise * random.standard_normal(count)
    report = fit("points", saved(np.column_stack([points, values])))
    estimates = [inr_cli.load(report["folder"]).at(fresh)[:, 0]]
    for smoothing in np.geomspace(1e-5, 1, 11) if noise else [0]:
        spline = RBFInterpolator(points / SIDE, values, 50 if count > 5000 else None, smoothing)
        estimates.append(spline(fresh / SIDE))
    ours, *splines = np.sqrt(np.mean(np.square(estimates - surface(fresh)), 1))
    print(
        f"{surface.__name__}, {count:,} rows, noise {noise} m: {ours:.3g} m, spline "
        f"{min(splines):.3g} m; {report['model']['parameters']:,} parameters, "
        f"fit {report['seconds']['fit']:.0f} s, command {report['wall']:.0f} s"
    )
    return report, ours / min(splines)


def heights(_):
    for surface, noise in ((hills, 0), (hills, 2), (terrain, 0), (terrain, 20)):
        check("error over the spline's", survey(surface, 2000, noise)[1], at_most=1)


def rows(_):
    for surface, noise in ((hills, 2), (terrain, 0)):
        check("GB", survey(surface, 200_000, noise)[0]["gigabytes"], at_most=2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, files, sizes, heights, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seed", type=int, default=0, help="of the scattered points")
    parser.add_argument("--keep", type=Path, default=SCRATCH, help="where the files' runs go")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data)
    finish()
