"""A fit between its samples: enlargements, tile edges, derivatives and resampling.

python benchmarks/between.py DATA [OLD] [--only pictures|formulas|tones|moire|saved]
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from harness import CAMERAMAN, INRFIT, SAMPLES, SCRATCH, check, finish, measured
from PIL import Image
from skimage import data

import inr_cli

KODAK = (1, 3, 8, 13, 19, 23)
# Fits what each line of its input asks for, and prints the report with the fit's CPU seconds.
WORKER = """
import json, sys, time, numpy, inr_cli
from inr_cli.tasks.image.job import ImageJob

def timed(job, trainer, fit=ImageJob.fit):
    start = time.process_time()
    fit(job, trainer)
    timed.seconds = time.process_time() - start

ImageJob.fit = timed
inr_cli.fit("image", numpy.random.rand(32, 32), threads=1, save=False)  # loads the kernels
for line in sys.stdin:
    run = inr_cli.fit("image", **json.loads(line), threads=1, figure=False, force=True)
    print(json.dumps(run.report | {"cpu": timed.seconds}), flush=True)
"""


def worker(source):
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-P", "-c", WORKER], env=environment, **pipes)


def psnr(found, truth):
    return -10 * np.log10(np.mean(np.square(found - truth)))


def relative(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def edge_ratio(model, tile):
    """At 8×, the mean step across the tiles' edges over that between any other two pixels. Each
    step is taken along lines through the middles of the pixels, and halfway between them."""
    (height, width), sums = model.field.layout.shape, np.zeros(2)
    for axis, (length, across) in enumerate([(height, width), (width, height)]):
        pairs = (np.arange(length - 1)[:, None] + [7 / 16, 9 / 16]).ravel()
        mesh = np.meshgrid(pairs, np.arange(2 * across - 1) / 2, indexing="ij")
        points = np.stack(mesh[::-1] if axis == 0 else mesh, -1).reshape(-1, 2)
        values = model.at(points).reshape(length - 1, 2, -1)
        steps = np.abs(values[:, 1] - values[:, 0]).mean(1)
        edge = np.arange(1, length) % tile[axis] == 0
        sums += steps[edge].mean(), steps[~edge].mean()
    return sums[0] / sums[1]


def picture_scores(process, path, truth, **request):
    request |= {"input": str(path), "out": str(SCRATCH / f"run{process.pid}")}
    print(json.dumps(request), file=process.stdin, flush=True)
    report = json.loads(process.stdout.readline())
    model = inr_cli.load(request["out"], threads=1)
    with Image.open(path) as image:
        lanczos = np.asarray(image.resize(truth.shape[1::-1], Image.Resampling.LANCZOS)) / 255
    return {
        "pixels": report["metrics"]["psnr"],
        "between": report["metrics"].get("between", np.nan),
        "at 2×": psnr(model.render(2), truth),
        "Lanczos": psnr(lanczos, truth),
        "edges": edge_ratio(model, report["model"]["tile"]),
        "size": report["model"]["parameters_per_value"],
        "exact": report["written"]["exact"],
        "seconds": report["cpu"],
    }


def halved():
    """Each input's path, and the picture that it was averaged from."""
    yield CAMERAMAN, data.camera() / 255
    for name in (f"kodim{number:02}.png" for number in KODAK):
        with Image.open(options.data / "images" / name) as whole:
            width, height = (options.crop,) * 2 if options.crop else whole.size
            left, top = (whole.width - width) // 2, (whole.height - height) // 2
            image = whole.crop((left, top, left + width, top + height))
            image.reduce(2).save(SCRATCH / name)
            yield SCRATCH / name, np.asarray(image) / 255


def show(name, row):
    print(f"{name}:", ", ".join(f"{key} {value:.3f}" for key, value in row.items()), flush=True)


def pictures():
    workers = {"new": worker(None)} | ({"old": worker(options.old)} if options.old else {})
    for preset in ("default", "fast", "compact"):
        rows, means = {name: [] for name in workers}, {}
        for path, truth in halved():
            for name, process in workers.items():
                rows[name].append(picture_scores(process, path, truth, preset=preset))
                show(f"{preset}, {path.name}, {name}", rows[name][-1])
        for name, each in rows.items():
            means[name] = {key: np.mean([row[key] for row in each]) for key in each[0]}
            show(f"{preset}, mean, {name}", means[name])
        check_pictures(preset, **means)
    for process in workers.values():
        process.communicate()


def check_pictures(preset, new, old=None):
    check("steps at the tiles' edges, over those elsewhere", new["edges"], at_most=1.1)
    if preset == "default":
        check("exact", new["exact"], at_least=1)
        check("parameters a value", new["size"], at_most=3)
        check("dB below Lanczos at 2×", new["Lanczos"] - new["at 2×"], at_most=0.2)
        if old:
            check("seconds, over OLD's", new["seconds"] / old["seconds"], at_most=1.5)
    elif old:
        check("dB gained at 2×", new["at 2×"] - old["at 2×"], at_least=0.5)
        check("dB lost at the pixels", old["pixels"] - new["pixels"], at_most=0.3)
        check("parameters, over OLD's", new["size"] / old["size"], at_most=1.001)


FORMULAS = {  # each with its grid's side
    "image": [
        (96, lambda x, y: (x / 6).sin() * (y / 9).cos() + x * y / 9000),
        (70, lambda x, y: (0.45 * x - 0.2 * y).sin() + 0.5 * (0.5 * y + 1).cos()),
        (100, lambda x, y: (-((x - 40) ** 2 + 2 * (y - 55) ** 2) / 400).exp()),
    ],
    "volume": [
        (20, lambda z, y, x: (x / 3).sin() + (y / 4).cos() * z / 20),
        (24, lambda z, y, x: (x / 4).sin() * (y / 5).cos() * (z / 6 + 1).sin()),
        (30, lambda z, y, x: (-((x - 13) ** 2 + (y - 17) ** 2 + (z - 14) ** 2) / 90).exp()),
    ],
}


def derivative_errors(task, preset, side, formula):
    """Of the gradient and the Laplacian, in percent."""
    axes = 2 if task == "image" else 3
    grid = torch.from_numpy(np.indices((side,) * axes)).double()
    values = formula(*(grid.flip(0) if task == "image" else grid)).float().numpy()
    model = inr_cli.fit(task, values, preset=preset, save=False, threads=1).load()
    points = np.random.default_rng(0).uniform(0, side - 1, (4000, axes))
    slope = torch.func.grad(lambda point: formula(*point))
    gradient = torch.vmap(slope)(torch.from_numpy(points))
    hessian = torch.vmap(torch.func.jacrev(slope))(torch.from_numpy(points))
    wanted = {"gradient": gradient, "laplacian": hessian.diagonal(0, 1, 2).sum(1)}
    return [
        100 * relative(model.differentiated(kind, lambda m: m.at(points))[:, 0], truth.numpy())
        for kind, truth in wanted.items()
    ]


def formulas():
    for task, others in (("image", ["fast"]), ("volume", ["exact", "fast"])):
        for preset in ("default", *others):
            errors = [derivative_errors(task, preset, *each) for each in FORMULAS[task]]
            gradient, laplacian = np.max(errors, 0)
            print(f"{task}, {preset}: at worst {gradient:.2f}% and {laplacian:.1f}%")
            check("the gradient's error, %", gradient, at_most=15 if preset == "fast" else 2)
            if preset != "fast":
                check("the Laplacian's error, %", laplacian, at_most=10)


def tones():
    """A tenth of a second of floats. The lower rate is scored without 5 ms at each end, where a
    tone that starts at once has every frequency."""
    snr, slopes, aliases = [], [], []
    for rate in (44100, 48000):
        for hertz in (100, 440, 1000, 3000, 7000, 9001, 11000, 13000, 15000, 17000, 18000):
            angle, finer = (2 * np.pi * hertz * np.arange(r // 10) / r for r in (rate, 96000))
            tone = np.float32(np.sin(angle) / 2)
            model = inr_cli.fit("audio", tone, rate=rate, save=False, threads=1).load()
            snr.append(-20 * np.log10(relative(model.render(96000)[:, 0], np.sin(finer) / 2)))
            slope = model.differentiated("gradient", lambda m: m.render()).ravel()
            slopes.append(100 * relative(slope, np.pi * hertz * np.cos(angle)))
            if hertz > 9000:
                aliases.append(20 * np.log10(tone.std() / model.render(16000)[80:-80].std()))
    check("the least SNR at 96 kHz", min(snr), at_least=70)
    check("the slope's largest error, %", max(slopes), at_most=0.5)
    check("dB down at 16 kHz, at least", min(aliases), at_least=70)


def moire():
    """A zone plate whose frequency reaches the pixels' limit at the middle of each side."""
    radius = np.hypot(*(np.indices((256, 256)) - 127.5))
    plate = np.uint8(np.round(127.5 + 127.5 * np.cos(np.pi * radius**2 / 256)))
    small = inr_cli.fit("image", plate, save=False, threads=1).load().render(0.25)
    centres = np.abs(4 * np.indices(small.shape) - 126)
    # From 1.5 times the smaller picture's limit along either axis, to where the input aliases.
    beyond = (centres.max(0) > 48) & (np.hypot(*centres) < 120)
    pillow = Image.fromarray(np.float32(plate / 255)).resize((64, 64), Image.Resampling.LANCZOS)
    ours, theirs = (2 * np.abs(np.asarray(x) - 0.5)[beyond].max() for x in (small, pillow))
    print(
        f"the rings that are left: {ours:.1%} of the contrast; with Pillow's Lanczos {theirs:.1%}"
    )
    check("moiré, over Pillow's", ours / theirs, at_most=1.01)


def saved():
    """Models of formats 1 and 2, rendered by this version and by OLD."""
    fixtures, largest = SAMPLES.parent / "tests" / "fixtures", 0.0
    for path in sorted(fixtures.glob("v[12]/**/*.safetensors")) if options.old else []:
        task = getattr(inr_cli.load(path), "task", None) if "plugin" not in str(path) else None
        if task not in ("image", "audio", "volume", "ct"):
            continue
        flags, renders = ("--rate", 96000) if task == "audio" else ("--scale", 2.5), []
        for source in (None, options.old):
            out = SCRATCH / f"{path.parent.name}-{path.stem}-{bool(source)}.npy"
            measured(*INRFIT, "render", path, *flags, "--out", out, source=source)
            renders.append(np.load(out))
        largest = max(largest, np.abs(renders[0] - renders[1]).max())
        print(path.relative_to(fixtures), flush=True)
    check("the largest change in a render", largest, at_most=2e-5)  # float32's rounding


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pictures, formulas, tones, moire, saved)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("old", type=Path, nargs="?", help="a checkout to compare with")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--crop", type=int, metavar="SIDE", help="of the Kodak pictures; even")
    options = parser.parse_args()
    for name in options.only:
        parts[name]()
    finish()
