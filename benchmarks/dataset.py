"""A network for each MNIST digit, against batched Adam in plain torch, and a classifier on them.

DATA holds mnist/t10k-images-idx3-ubyte.gz and its labels.
"""

import argparse
import math
import resource
import time
from pathlib import Path

import numpy as np
import torch
from harness import CAMERAMAN, SCRATCH, check, finish, fit

from inr_cli.formats.datasets import read_idx

PARAMETERS, ADAM_DIGITS = 340, 32


def median_psnr(found, digits):
    return float((-10 * (found - digits).square().mean(1).log10()).median())


def batched_adam(digits, steps, rate=0.12, omega=8, width=16):
    """SIRENs of 337 parameters from one start: their median PSNR, and CPU seconds a digit."""
    generator, axis = torch.Generator().manual_seed(0), (torch.arange(28) + 0.5) / 14 - 1
    x, layers = torch.cartesian_prod(axis, axis).expand(len(digits), -1, -1), []
    for rows, columns, bound in ((2, width, omega), (width, width, 0.3), (width, 1, 0.1)):
        weight = bound * (2 * torch.rand(rows, columns, generator=generator) - 1)
        bias = math.pi * torch.rand(1, columns, generator=generator) * (columns > 1)
        layers.append([t.repeat(len(digits), 1, 1).requires_grad_() for t in (bias, weight)])

    def network():
        h = x
        for bias, weight in layers[:-1]:
            h = torch.baddbmm(bias, h, weight).sin()
        return torch.baddbmm(layers[-1][0], h, layers[-1][1])[..., 0]

    groups = [{"params": own} for own in layers]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
    rates = [5 * rate, rate, rate / 5]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rates, steps, pct_start=0.1)
    start = time.process_time()
    for _ in range(steps):
        optimizer.zero_grad()
        (network() - digits).square().sum().backward()
        optimizer.step()
        schedule.step()
    seconds = (time.process_time() - start) / len(digits)
    return median_psnr(network().detach().clamp(0, 1), digits), seconds


def accuracy(features, labels):
    """Of an MLP with one hidden layer, trained on four fifths and scored on the rest."""
    torch.manual_seed(0)
    split, x = len(labels) * 4 // 5, torch.from_numpy(features).float()
    x = (x - x[:split].mean(0)) / (x[:split].std(0) + 0.01 * x[:split].std(0).mean())
    parts = torch.nn.Linear(x.shape[1], 256), torch.nn.ReLU(), torch.nn.Dropout(0.3)
    model = torch.nn.Sequential(*parts, torch.nn.Linear(256, 10))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.1)
    for _ in range(20):
        for batch in torch.randperm(split).split(128):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[batch]), labels[batch]).backward()
            optimizer.step()
    return float((model.eval()(x[split:]).argmax(1) == labels[split:]).float().mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=15)
    options = parser.parse_args()
    torch.set_num_threads(1)
    path = options.data / "mnist" / "t10k-images-idx3-ubyte.gz"
    pixels = read_idx(path)[: options.count]
    if options.count < 10_000:
        np.save(path := SCRATCH / "digits.npy", pixels)
    fit("image", CAMERAMAN, "--max-side", 32)  # fills the kernel cache
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    report = fit("dataset", path, "--params", PARAMETERS, "--steps", options.steps, "--threads", 1)
    ours = (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / len(pixels)
    weights, scores = np.load(Path(report["folder"]) / "weights.npy"), report["metrics"]
    print(f"{len(pixels):,} digits, {1e3 * ours:.1f} CPU ms each")
    print(f"the worst has {scores['worst_psnr']:.1f} dB")
    check("the median PSNR", scores["median_psnr"], at_least=29)
    check("parameters each", weights.shape[1], at_most=PARAMETERS)
    check("GB", report["gigabytes"], at_most=1.5)
    check("the time outside the fit", 1 - report["seconds"]["fit"] / report["wall"], at_most=0.1)
    digits = torch.from_numpy(pixels[:ADAM_DIGITS] / 255).float().flatten(1)
    for steps in (400, 550, 750, 1000, 2000):
        psnr, theirs = batched_adam(digits, steps)
        print(f"Adam, {steps} steps: {psnr:.1f} dB, {1e3 * theirs:.0f} CPU ms each", flush=True)
        if psnr >= 29:
            break
    check("Adam's time to 29 dB, over our whole command's", theirs / ours, at_least=5)
    labels = read_idx(options.data / "mnist" / "t10k-labels-idx1-ubyte.gz")
    labels = torch.from_numpy(labels[: len(pixels)]).long()
    for name, features in {"weights": weights, "pixels": pixels.reshape(len(pixels), -1)}.items():
        print(f"a classifier on the {name}: {accuracy(features, labels):.1%}")
    finish()
