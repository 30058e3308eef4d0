"""One network of 197,267 parameters to the LRNN paper's PSNR, and what it gives between the pixels.

DATA holds images/kodim13.png; see docs/benchmarks.md. The case `paper` takes some 7 minutes.
"""

import argparse
from pathlib import Path

import numpy as np
from harness import CAMERAMAN, SCRATCH, check, finish, fit
from PIL import Image
from skimage import data
from skimage.metrics import peak_signal_noise_ratio

import inr_cli

BUDGET = 197_267


def between_pixels(enlarged):
    """PSNR against the 512×512 original of the cameraman."""
    return peak_signal_noise_ratio(data.camera() / 255, enlarged.clip(0, 1), data_range=1)


def reach(path, target, *flags, source=None):
    report = fit("image", path, "--target-psnr", target, *flags, source=source)
    print(
        f"{path.name} to {target} dB: {report['model']['parameters']:,} parameters, "
        f"{report['steps']} steps, fit {report['seconds']['fit']:.1f} s"
    )
    if path == CAMERAMAN:
        print(f"  at 2×: {between_pixels(inr_cli.load(report['folder']).render(2)):.2f} dB")
    check("PSNR", report["metrics"]["psnr"], at_least=target)
    return report["seconds"]["fit"]


def single(path, target, source=None):
    flags = ["--single", "--params", BUDGET, "--model", options.model]
    return reach(path, target, *flags, source=source)


def paper():
    reach(CAMERAMAN, 107.9, "--preset", "paper")


def cameraman():
    check("seconds", single(CAMERAMAN, 108), at_most=240)


def kodak():
    """The centre of the most detailed of our Kodak pictures, in grey."""
    path = SCRATCH / "kodim13.png"
    Image.open(options.data / "images" / path.name).convert("L").crop((256, 128, 512, 384)).save(
        path
    )
    check("seconds", single(path, 108), at_most=240)


def low():
    seconds = single(CAMERAMAN, 50)
    if options.old:
        check("time against the old", seconds / single(CAMERAMAN, 50, options.old), at_most=1)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (paper, cameraman, kodak, low)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--model", default="lrnn")
    parser.add_argument("--old", type=Path, help="a checkout of an earlier version, for `low`")
    options = parser.parse_args()
    bicubic = Image.open(CAMERAMAN).resize((512, 512), Image.Resampling.BICUBIC)
    print(f"bicubic at 2×: {between_pixels(np.asarray(bicubic) / 255):.2f} dB")
    for name in options.cases:
        cases[name]()
    finish()
