"""LRNN against SIREN at half a parameter per value, after the same search for each.

The search starts at the defaults, makes one change at a time, and keeps it if it helps on the first
input. Both settings are then scored on the other inputs, which the search never saw.
"""

import argparse
from functools import reduce
from pathlib import Path
from statistics import fmean

import soundfile
from harness import CAMERAMAN, SCRATCH
from PIL import Image

import inr_cli
from inr_cli.fitting.settings import TIGHT_BUDGET
from inr_cli.runs.resolve import resolve

SIDES, LENGTHS = (64, 96, 96, 96), (4096, 8192, 8192)  # the search's input is the smallest
FACTOR = 1.5  # each number is tried times this, and over it
CASES = {
    "tiles": ("image", {"steps": 30}),
    "single": ("image", {"steps": 300, "single": True}),
    "sound": ("audio", {"steps": 30}),
}
NUMBERS = {
    "tiles": ["model.bandwidth", "model.hidden_scale", "model.readout_scale", "solver.damping"],
    "single": ["model.bandwidth", "model.hidden_scale", "solver.rate", "solver.scales.first"],
    "sound": ["margin", "solver.damping", "solver.scales.first", "solver.scales.readout"],
}
SHAPES = {
    "tiles": [{"tile": 24}, {"tile": 32}, {"model.depth": 1}, {"model.depth": 3}],
    "single": [{"model.depth": depth} for depth in (2, 3, 4, 5)],
    "sound": [{"tile": 120}, {"tile": 376}, {"tile": 504}, {"model.depth": 2}],
}
# As many changes for each. LRNN keeps its product: with one factor it would be a SIREN.
OWN = {
    "lrnn": [{"model.factors": 3}, {"model.shared": True}, {"model.layer_norm": False}],
    "siren": [{"model.hidden_bias": 1}, {"model.skew": 1.5}, {"solver.scales.second": 2}],
}
OWN_FOR_SOUND = {  # one layer has no LayerNorm and no hidden weights
    "lrnn": [{"model.factors": 3}, {"model.readout_scale": 1}, {"model.readout_scale": 6}],
    "siren": [{"solver.scales.first": 1}, {"solver.scales.first": 20}, {"solver.damping": 1e-2}],
}


def pictures(data):
    """Grey central crops of pictures halved in size."""
    paths = [data / f"images/kodim{number}.png" for number in ("23", "03", "13")]
    for path, side in zip([*paths, CAMERAMAN], SIDES, strict=True):
        picture = Image.open(path).convert("L").reduce(2)
        left, top = ((length - side) // 2 for length in picture.size)
        picture.crop((left, top, left + side, top + side)).save(SCRATCH / path.name)
        yield SCRATCH / path.name


def sounds(data):
    """The loudest part of each clip's first channel."""
    for name, length in zip(("gt_bach", "gt_counting", "music_brahms"), LENGTHS, strict=True):
        samples, rate = soundfile.read(next(data.glob(f"audio/{name}*")), always_2d=True)
        parts = samples[: len(samples) // length * length, 0].reshape(-1, length)
        soundfile.write(SCRATCH / f"{name}.wav", parts[parts.var(1).argmax()], rate, "FLOAT")
        yield SCRATCH / f"{name}.wav"


def score(case, model, path, changes):
    task, flags = CASES[case]
    how = {"out_root": SCRATCH, "figure": False, "threads": options.threads}
    run = inr_cli.fit(task, path, model=model, settings=TIGHT_BUDGET | changes, **how, **flags)
    return run.report["metrics"]["snr" if task == "audio" else "psnr"]


def trials(case, model):
    task, flags = CASES[case]
    default = resolve(task, None, {"model": model, **flags})
    yield from SHAPES[case]
    yield from (OWN_FOR_SOUND if case == "sound" else OWN)[model]
    for key in NUMBERS[case]:
        value = reduce(getattr, key.split("."), default)
        yield from ({key: float(f"{value * factor:.3g}")} for factor in (FACTOR, 1 / FACTOR))


def search(case, model, path):
    best, kept = score(case, model, path, {}), {}
    print(f"{case}, {model}: {best:.2f} dB", flush=True)
    for change in trials(case, model):
        found = score(case, model, path, kept | change)
        print(f"  {change}: {found:.2f} dB", flush=True)
        if found > best:
            best, kept = found, kept | change
    return kept


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    for case in options.cases:
        first, *others = (sounds if case == "sound" else pictures)(options.data)
        for model in OWN:
            kept = search(case, model, first)
            for changes in ({}, kept):
                found = [score(case, model, path, changes) for path in others]
                each = ", ".join(f"{value:.2f}" for value in found)
                print(
                    f"  unseen, {changes or 'default'}: {fmean(found):.2f} dB ({each})", flush=True
                )
