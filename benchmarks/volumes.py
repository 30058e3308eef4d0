"""Volumes beside cosines and SPERR.

python benchmarks/volumes.py DATA [--only quality|files|sizes]
"""

import argparse
from pathlib import Path

import imagecodecs
import numpy as np
from harness import SCRATCH, check, finish, fit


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


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quality, files, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--keep", type=Path, default=SCRATCH, help="where the files' runs go")
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data)
    finish()
