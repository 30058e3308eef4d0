"""Using a fit: evaluating it, its gradient, starting from it, and storing it in 8 bits.

python benchmarks/using.py DATA
"""

import argparse
import json
import sys
import timeit
from itertools import islice
from pathlib import Path

import av
import numpy as np
import onnxruntime
import torch
from harness import CAMERAMAN, INRFIT, SCRATCH, check, finish, fit, measured

import inr_cli

POINTS, CHUNK = 100_000, 4_000
BACKWARD_PASS = """
import sys, torch, inr_cli
inr_cli.load(sys.argv[1]).module()(torch.rand(int(sys.argv[2]), 2) * 255).sum().backward()
"""


def export(run, out, *flags):
    return json.loads(measured(*INRFIT, "export", run, "--out", out, "--json", *flags)[0])


def evaluation(run):
    model, file = inr_cli.load(run), SCRATCH / "model.onnx"
    sizes = export(run, file)
    check("ONNX's bytes over the model's", sizes["bytes"] / sizes["model_bytes"], at_most=1.5)
    page = export(run, SCRATCH / "model.html")
    print(f"the page's bytes over the model's: {page['bytes'] / page['model_bytes']:.2f}")
    module, session = model.module().requires_grad_(False), onnxruntime.InferenceSession(file)
    points = torch.rand(POINTS, 2, generator=torch.Generator().manual_seed(0)) * 255
    ways = {
        "at": lambda: model.at(points.numpy()),
        "module": lambda: [module(part) for part in points.split(CHUNK)],
        "ONNX": lambda: [session.run(None, {"points": p.numpy()}) for p in points.split(CHUNK)],
    }
    for name, way in ways.items():
        print(f"{name}: {POINTS / min(timeit.repeat(way, number=1, repeat=3)):,.0f} points/s")


def memory(small, large):
    """Differences of two peaks, since a child's peak starts at its parent's."""

    def gigabytes(run):
        few, many = (
            measured(sys.executable, "-c", BACKWARD_PASS, run, n)[3] for n in (POINTS, 2 * POINTS)
        )
        return many - few

    narrow, wide = gigabytes(small), gigabytes(large)
    print(f"the module, {POINTS:,} more points: {narrow:.2f} GB; 4 times the tiles: {wide:.2f} GB")
    check("memory, for 4 times the tiles", wide / narrow, at_most=1.5)


def gradient():
    def formula(points):
        x, y = points.unbind(-1)
        return 0.5 + 0.3 * (x / 9).sin() * (y / 13).cos() + 0.1 * ((x + 2 * y) / 7).sin()

    grid = torch.cartesian_prod(torch.arange(96.0), torch.arange(128.0)).flip(1)
    run = inr_cli.fit("image", formula(grid).view(96, 128), save=False)
    points = torch.rand(5000, 2, generator=torch.Generator().manual_seed(0))
    points = (points * torch.tensor([127, 95])).requires_grad_()
    ours, exact = (
        torch.autograd.grad(function(points).sum(), points)[0]
        for function in (run.load().module(), formula)
    )
    check(
        "the gradient's relative error", float((ours - exact).norm() / exact.norm()), at_most=0.03
    )


def next_frame(video):
    with av.open(video) as container:
        frames = [
            frame.to_ndarray(format="rgb24") for frame in islice(container.decode(video=0), 2)
        ]
    for index, frame in enumerate(frames):
        np.save(SCRATCH / f"{index}.npy", frame)
    flags = "--preset", "fast"  # to 40 dB
    first = fit("image", SCRATCH / "0.npy", *flags)
    cold = fit("image", SCRATCH / "1.npy", *flags)
    warm = fit("image", SCRATCH / "1.npy", *flags, "--init", first["folder"])
    for name, run in (("from nothing", cold), ("with --init", warm)):
        print(
            f"{name}: {run['steps']} steps, {run['seconds']['fit']:.2f} s, "
            f"{run['metrics']['psnr']:.1f} dB, {run['model']['parameters']:,} parameters"
        )
    check("steps with --init", warm["steps"] / cold["steps"], at_most=0.7)


def eight_bits(picture):
    run, file = fit("image", picture, "--preset", "compact"), SCRATCH / "small.safetensors"
    found = export(run["folder"], file, "--bits", 8)
    print(f"{picture.name}, compact: {run['metrics']['psnr']:.2f} dB, {run['model']['bytes']:,} B")
    check("dB lost", found["loss_db"], at_most=0.5)
    check("share of the bytes", file.stat().st_size / run["model"]["bytes"], at_most=1 / 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    small = fit("image", CAMERAMAN)["folder"]
    np.save(SCRATCH / "large.npy", np.tile(inr_cli.load(small).render(), (2, 2)))
    evaluation(small)
    memory(small, fit("image", SCRATCH / "large.npy")["folder"])
    gradient()
    next_frame(data / "volumes/carphone.mp4")
    for picture in (CAMERAMAN, data / "images/kodim23.png"):
        eight_bits(picture)
    finish()


if __name__ == "__main__":
    main()
