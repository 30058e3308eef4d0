"""Quality against parameters and against seconds: tiles, single networks and the hash grid.

Three Kodak pictures in DATA are cut to their central 256×256 pixels, in grey, like the cameraman.
"""

import argparse
from pathlib import Path

import numpy as np
from harness import CAMERAMAN, SCRATCH
from matplotlib.figure import Figure
from PIL import Image

import inr_cli
from inr_cli import process

BUDGETS = (8000, 16_000, 32_000, 64_000)
TIMED_BUDGET, STEP_FACTORS = 32_000, (0.1, 0.3, 1, 3)  # the lower row: times a method's steps
METHODS = {
    "tiles, lrnn": ({"model": "lrnn", "steps": 30}, "C0o-"),
    "tiles, siren": ({"model": "siren", "steps": 30}, "C1o-"),
    "single, lrnn": ({"model": "lrnn", "single": True, "steps": 300}, "C0s--"),
    "single, siren": ({"model": "siren", "single": True, "steps": 300}, "C1s--"),
    "hash grid": ({"model": "hashgrid", "steps": 300}, "C2^:"),
}


def pictures(data):
    yield CAMERAMAN
    for path in (data / f"images/kodim{number}.png" for number in ("03", "13", "23")):
        with Image.open(path) as image:
            left, top = (side // 2 - 128 for side in image.size)
            image.convert("L").crop((left, top, left + 256, top + 256)).save(SCRATCH / path.name)
        yield SCRATCH / path.name


def point(path, budget, options):
    """Parameters, seconds and PSNR."""
    run = inr_cli.fit("image", path, out_root=SCRATCH, figure=False, params=budget, **options)
    return (
        run.report["model"]["parameters"],
        run.report["seconds"]["fit"],
        run.report["metrics"]["psnr"],
    )


def draw(paths, out):
    figure = Figure((3.3 * len(paths), 6.2), layout="constrained")
    columns = figure.subplots(2, len(paths), sharey="col", squeeze=False).T
    for path, (by_size, by_time) in zip(paths, columns, strict=True):
        for name, (options, style) in METHODS.items():
            size, _, psnr = np.array([point(path, b, options) for b in BUDGETS]).T
            print(path.stem, name, "by parameters:", psnr.round(1))
            by_size.semilogx(size, psnr, style, label=name, markersize=4)
            timed = [options | {"steps": round(k * options["steps"])} for k in STEP_FACTORS]
            _, seconds, psnr = np.array([point(path, TIMED_BUDGET, each) for each in timed]).T
            print(path.stem, name, "by seconds:", psnr.round(1), seconds.round(1), flush=True)
            by_time.semilogx(seconds, psnr, style, markersize=4)
        by_size.set(title=path.stem, xlabel="parameters", ylabel="PSNR (dB)")
        by_size.set_xticks(BUDGETS, [f"{budget // 1000}k" for budget in BUDGETS])
        by_time.set(xlabel=f"seconds, with {TIMED_BUDGET // 1000}k parameters", ylabel="PSNR (dB)")
        by_time.set_xticks([0.1, 1, 10], ["0.1", "1", "10"])
        for axes in (by_size, by_time):
            axes.minorticks_off()
            axes.grid(alpha=0.3)
    columns[0, 0].legend(frameon=False)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("curves.png"))
    options = parser.parse_args()
    process.tune()
    for warm_up, _ in METHODS.values():  # so that no point includes loading kernels
        point(CAMERAMAN, TIMED_BUDGET, warm_up | {"steps": 2})
    draw(list(pictures(options.data)), options.out)
