"""The LRNN paper's claims, for docs/papers.md. Each is a few runs of `inrfit compare`: the models
at their published settings, and at ours. An interrupted run goes on with the same command.

DATA holds kodim03.png, kodim13.png and kodim23.png, SIREN's gt_bach.wav and gt_counting.wav, and
chest_512_hu.npy, in any subfolders. The sizes are cut down for a CPU; --full takes the paper's.
"""

import argparse
from pathlib import Path

import numpy as np
import soundfile
from harness import CAMERAMAN, SAMPLES
from PIL import Image
from skimage.transform import downscale_local_mean, radon

from inr_cli.cli.app import main

PAPER_SIDE = 256
BUDGET = 197_267
CROPS = 30
EXCERPT = 0.1  # seconds


def find(name):
    return next(options.data.rglob(name))


def compare(name, task, path, models, *flags, **settings):
    assignments = [f"--set={key.replace('__', '.')}={value}" for key, value in settings.items()]
    command = ["compare", task, path, "--models", models, "--seeds", 1, *flags, *assignments]
    command += ["--out", options.out / name, "--quiet", "--no-figure"]
    command += ["--threads", options.threads] if options.threads else []
    print("\ninrfit", *command, flush=True)
    try:
        main(list(map(str, command)))
    except SystemExit as ended:
        if ended.code not in (0, 1):  # 1: a fit failed, which its table says
            raise


def published(share):
    """The paper preset for a signal whose axes are this share of the paper's. The coordinates span
    that share too: the published ω would otherwise reach the pixel pitch, which favours SIREN."""
    return {"model__input_scale": share, "model__width": "null"}


def pictures(name, path, side, models, target):
    flags = ["--params", BUDGET * side**2 // PAPER_SIDE**2, "--target-psnr", target]
    theirs = published(side / PAPER_SIDE)
    compare(f"{name}-theirs", "image", path, models, "--preset", "paper", *flags, **theirs)
    compare(f"{name}-ours", "image", path, models, "--single", *flags)


def cameraman():
    side = PAPER_SIDE if options.full else 64
    path = options.out / "cameraman.png"
    Image.open(CAMERAMAN).reduce(PAPER_SIDE // side).save(path)
    pictures("cameraman", path, side, "lrnn,spder,wire,siren", 108)


def crops():
    """Grey crops at random places. The small ones come from pictures halved in size."""
    side, random = (PAPER_SIDE if options.full else 32), np.random.default_rng(0)
    folder = options.out / "crops"
    folder.mkdir(exist_ok=True)
    for k in range(CROPS):
        picture = Image.open(find(f"kodim{('03', '13', '23')[k % 3]}.png")).convert("L")
        picture = picture.reduce(1 if options.full else 2)
        left, top = (random.integers(length - side) for length in picture.size)
        picture.crop((left, top, left + side, top + side)).save(folder / f"{k}.png")
    pictures("crops", folder, side, "lrnn,spder,siren", 40)


def audio():
    """The loudest excerpt, at the paper's parameters a sample and its scale of time."""
    for clip in ("bach", "counting"):
        path = find(f"gt_{clip}.wav")
        samples, rate = soundfile.read(path)
        length = len(samples) if options.full else round(EXCERPT * rate)
        parts = samples[: len(samples) // length * length].reshape(-1, length)
        share = length / len(samples)
        excerpt = {"start": parts.var(1).argmax() * length / rate, "duration": length / rate}
        common = ["audio", path, "lrnn,spder,siren", "--params", round(BUDGET * share)]
        compare(f"{clip}-theirs", *common, "--preset", "paper", **excerpt, **published(100 * share))
        compare(f"{clip}-ours", *common, "--single", **excerpt)


def poisson():
    path, models = SAMPLES / "poisson.yaml", "lrnn,siren,kan"
    small, steps = (16_000, 5000) if options.full else (600, 1000)
    adam = ["--preset", "adam", "--steps", steps]
    compare("poisson-theirs", "pde", path, models, *adam, "--params", small, points=256)
    compare("poisson-large", "pde", path, "siren", *adam, "--params", small * 132 // 16, points=256)
    compare("poisson-ours", "pde", path, models, "--params", 600, "--steps", 40, grow=False)


def ct():
    """Projected by scikit-image without noise, with the paper's 50 views for 256 pixels."""
    side = PAPER_SIDE if options.full else 64
    views, along = round(50 * side / PAPER_SIDE), np.arange(side) - side // 2
    image = (np.load(find("chest_512_hu.npy")).clip(-1000, 1000) + 1000) / 2000
    truth = downscale_local_mean(image, 512 // side) * (np.hypot(along[:, None], along) <= side / 2)
    path, truth_path = options.out / "sinogram.npy", options.out / "truth.npy"
    np.save(truth_path, truth)
    np.save(path, radon(truth, np.arange(views) * 180 / views))
    flags = ["--truth", truth_path, "--params", 180_000 * side**2 // PAPER_SIDE**2]
    theirs = published(side / PAPER_SIDE)
    compare("ct-theirs", "ct", path, "lrnn,wire,siren", "--preset", "paper", *flags, **theirs)
    compare("ct-ours", "ct", path, "lrnn,wire,siren", *flags)


if __name__ == "__main__":
    claims = {claim.__name__: claim for claim in (cameraman, crops, audio, poisson, ct)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("claims", nargs="+", choices=claims)
    parser.add_argument("--full", action="store_true", help="the paper's sizes; it needs a GPU")
    parser.add_argument("--out", type=Path, default=Path("runs/papers"))
    parser.add_argument("--threads")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for name in options.claims:
        claims[name]()
