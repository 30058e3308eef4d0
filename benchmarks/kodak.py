"""Quality for a budget: the Kodak pictures at 300k parameters each, on one thread.

With --crop, a central part of each picture gets its share of that budget.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from between import worker
from harness import SCRATCH, check, finish
from PIL import Image

BUDGET = 300_000


def inputs():
    for path in sorted((options.data / "images").glob("kodim*.png"))[:: options.every]:
        with Image.open(path) as image:
            width, height = (options.crop,) * 2 if options.crop else image.size
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image.crop((left, top, left + width, top + height)).save(SCRATCH / path.name)
            yield str(SCRATCH / path.name), BUDGET * width * height // (image.width * image.height)


def means(name, source, **flags):
    """The PSNR and the CPU seconds."""
    process, rows = worker(source), []
    for path, params in inputs():
        request = {"input": path, "preset": "compact", "params": params, "save": False} | flags
        print(json.dumps(request), file=process.stdin, flush=True)
        report = json.loads(process.stdout.readline())
        rows.append((report["metrics"]["psnr"], report["cpu"]))
    process.communicate()
    psnr, seconds = np.mean(rows, 0)
    print(f"{name}: {psnr:.2f} dB in {seconds:.1f} s;", *(f"{x:.1f}" for x, _ in rows), flush=True)
    return psnr, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("old", type=Path, nargs="?", help="a checkout to time against")
    parser.add_argument("--crop", type=int, metavar="SIDE")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only each N-th picture")
    parser.add_argument("--steps", type=int, default=210)
    options = parser.parse_args()
    found = {
        model: means(model, None, model=model, steps=options.steps) for model in ("lrnn", "siren")
    }
    check("dB behind SIREN", found["siren"][0] - found["lrnn"][0], at_most=1.5)
    if options.old:
        unit = means("OLD's lrnn, 30 steps", options.old, steps=30)[1]
        check(
            "seconds, over OLD's", max(seconds for _, seconds in found.values()) / unit, at_most=4
        )
    if not options.crop and options.every == 1:
        check("LRNN", found["lrnn"][0], at_least=44)
        check("SIREN", found["siren"][0], at_least=44.9)
    finish()
