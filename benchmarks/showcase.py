"""Draw the README's picture: four inputs, and what inrfit makes of each.

python benchmarks/showcase.py docs/images/showcase.png
"""

import sys

import numpy as np
import pydicom.examples
from harness import CAMERAMAN, SAMPLES, SCRATCH
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

import inr_cli

GREY = {"cmap": "gray", "vmin": 0, "vmax": 1}


def fit(task, source, **options):
    return inr_cli.fit(task, source, out_root=SCRATCH, figure=False, **options)


def exact(before, after):
    run = fit("image", CAMERAMAN)
    before.imshow(Image.open(CAMERAMAN), cmap="gray")
    after.imshow(run.load().render(), **GREY)
    return "A picture", f"Its exact fit: {run.report['metrics']['psnr']:.0f} dB"


def repaired(before, after):
    clean, lost = Image.open(SAMPLES / "astronaut.png"), Image.new("1", (128, 128))
    for line in [(5, 20, 120, 45), (30, 125, 75, 0), (0, 100, 127, 85)]:
        ImageDraw.Draw(lost).line(line, fill=1, width=3)
    noisy = np.asarray(clean) / 255 + np.random.default_rng(0).normal(0, 0.08, (128, 128, 3))
    noisy[np.asarray(lost)] = np.nan
    run = fit("image", noisy, denoise=True)
    before.imshow(np.nan_to_num(noisy, nan=1).clip(0, 1))
    after.imshow(run.load().render(scale=2).clip(0, 1))
    return "Noise and scratches", "Filled and denoised"


def tomography(before, after):
    scan = pydicom.examples.ct
    hounsfield = scan.pixel_array * float(scan.RescaleSlope) + float(scan.RescaleIntercept)
    run = fit("ct", hounsfield, simulate=True, views=30, noise=0.002)
    window = GREY | {"vmin": 0.3, "vmax": 0.9}
    before.imshow(np.load(run.folder / "fbp.npy"), **window)
    after.imshow(np.load(run.folder / "reconstruction.npy"), **window)
    classical, ours = run.report["baselines"]["fbp"]["psnr"], run.report["metrics"]["psnr"]
    return f"30 CT views: {classical:.0f} dB by FBP", f"Reconstructed: {ours:.0f} dB"


def equation(before, after):
    run = fit("pde", SAMPLES / "burgers.yaml", tolerance=1e-3)
    spec = "u_t + u*u_x = nu*u_xx\n\nt = 0: u = -sin(pi*x)\n\nboundary: u = 0"
    before.text(0.08, 0.5, spec, family="monospace", size=12, va="center")
    before.set(box_aspect=1, facecolor="0.95")
    solution = np.load(run.folder / "reconstruction.npz")["u"]
    after.imshow(solution, cmap="RdBu_r", origin="lower", extent=(0, 1, 0, 1))
    after.set(xlabel="t", ylabel="x")
    return "An equation", "Its solution, u(x, t)"


if __name__ == "__main__":
    figure = Figure((11, 6), layout="constrained")
    columns = figure.subplots(2, 4).T
    for draw, pair in zip((exact, repaired, tomography, equation), columns, strict=True):
        for axes, title in zip(pair, draw(*pair), strict=True):
            axes.set(xticks=[], yticks=[])
            axes.set_title(title, size=11)
    figure.savefig(sys.argv[1], dpi=100)
