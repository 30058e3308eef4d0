"""What a user waits for, against `import torch` and against a checkout of version 1.

DATA holds the Kodak pictures and audio/gt_bach.wav; see docs/benchmarks.md.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from harness import CAMERAMAN, INRFIT, SCRATCH, check, finish, fit, measured, paper_steps
from scale import crops

import inr_cli
from inr_cli import process
from inr_cli.kernels.compute import select
from inr_cli.kernels.cpu import ops
from inr_cli.kernels.cpu.linalg import factorize, scratch


def commands(data, old):
    def seconds(*command):
        return min(measured(*command)[2] for _ in range(3))

    unit, run = seconds(sys.executable, "-c", "import torch"), SCRATCH / "run"
    print(f"import torch: {unit:.2f} s")
    default = ("image", CAMERAMAN, "--out", run, "--quiet")
    check("the default command", seconds(*INRFIT, *default, "--force") / unit, at_most=2.4)
    quick = {
        "finished": default,
        "info": ("info", run),
        "help": ["--help"],
        "typo": ("image", "no"),
    }
    for name, words in quick.items():
        check(name, seconds(*INRFIT, *words) / unit, at_most=0.6)


def factorisations_alone(task, path):
    """The seconds that a fit's Gram matrices and Cholesky factors take with nothing around them."""
    calls, step = [], ops.marquardt_step

    def counted(shape, blocks, tensors, solves, worthwhile):
        calls.append((blocks, tensors[2].shape[2], len(tensors[0]) if solves else 0))
        return step(shape, blocks, tensors, solves, worthwhile)

    ops.marquardt_step = counted
    inr_cli.fit(task, path, out_root=SCRATCH, force=True, figure=False)
    ops.marquardt_step = step
    blocks, samples, _ = max(calls, key=lambda call: (call[1], sum(h * d for h, d, _ in call[0])))
    rows, order = (
        [n for block in blocks for n in block[:2]],
        min(samples, sum(h * d for h, d, _ in blocks)),
    )
    pairs, compute, repeats = ops._pairs(*rows), select("cpu"), 500

    def work(_):
        x, u, none = scratch(sum(rows), samples), scratch(order + 3, order), scratch(0, order)
        x[:, :samples] = np.random.default_rng(0).normal(size=(sum(rows), samples))
        for _ in range(repeats):
            factorize(x, pairs, samples, np.float32(1), none, u)

    for _ in range(2):  # the first may compile
        start = time.perf_counter()
        compute.each(work, range(compute.threads))
    each = (time.perf_counter() - start) / (repeats * compute.threads)
    return each * sum(count for shape, _, count in calls if shape == blocks)


def defaults(data, old):
    cases = (
        ("image", CAMERAMAN),
        ("image", data / "images/kodim13.png"),
        ("audio", data / "audio/gt_bach.wav"),
    )
    for task, path in cases:
        before, after = fit(task, path, source=old), fit(task, path, "--no-figure")
        seconds, limit = after["seconds"]["fit"], factorisations_alone(task, path)
        print(
            f"{path.name}: {before['seconds']['fit']:.2f} s before, {seconds:.2f} s now, "
            f"{seconds / limit:.2f} times its factorisations alone"
        )
        check("PSNR", after["metrics"]["psnr"], at_least=120)
        check("exact, if it was", after["written"]["exact"], at_least=before["written"]["exact"])
        check("time", seconds / before["seconds"]["fit"], at_most=0.55)


def paper(data, old):
    steps = paper_steps("cpu", ("ours", "products", "own-products"))
    check("a step, against torch's products", steps["ours"][0] / steps["products"][0], at_most=1.8)
    print(f"and {steps['ours'][0] / steps['own-products'][0]:.2f} times those on inrfit's kernel")


def budgets(data, old):
    report = fit("image", CAMERAMAN, "--params", "32k", "--steps", 30, "--no-figure")
    check("PSNR at 32k", report["metrics"]["psnr"], at_least=39)
    check("parameters", report["model"]["parameters"], at_most=32_000)
    totals = []
    for source in (old, None):
        paths = sorted((data / "images").glob("kodim*.png"))
        reports = [fit("image", path, "--preset", "fast", source=source) for path in paths]
        check("the least PSNR", min(report["metrics"]["psnr"] for report in reports), at_least=40)
        parameters = sum(report["model"]["parameters"] for report in reports)
        totals.append((parameters, sum(report["seconds"]["fit"] for report in reports)))
        print(f"fast: {totals[-1][0]:,} parameters in {totals[-1][1]:.1f} s")
    check("parameters", totals[1][0] / totals[0][0], at_most=0.5)
    check("time", totals[1][1] / totals[0][1], at_most=1.3)


def batch(data, old):
    command = [*INRFIT, "image", crops(data, SCRATCH / "crops", 1000, 32), "--preset", "fast"]
    command += ["--jobs", 2, "--quiet", "--out-root"]
    before = measured(*command, SCRATCH / "old", source=old)[2]
    drawn = measured(*command, SCRATCH / "new")[2]
    bare = measured(*command, SCRATCH / "bare", "--no-figure")[2]
    print(f"1,000 pictures: {before:.0f} s before, {drawn:.0f} s now, {bare:.0f} s with no figures")
    check("time", drawn / before, at_most=0.5)
    check("time with --no-figure", bare / before, at_most=0.2)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, defaults, paper, budgets, batch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("old", type=Path, help="a checkout of commit 3931cf7")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    process.tune()
    for source in (options.old, None):  # fills the kernel caches
        fit("image", CAMERAMAN, "--max-side", 32, source=source)
    for name in options.only:
        parts[name](options.data, options.old)
    finish()
