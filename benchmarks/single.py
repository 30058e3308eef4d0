"""Single networks on the CPU: the cost of the paper's step, and how soon the cameraman is reached.

The last comparison needs `pip install siren-pytorch`.
"""

import csv
import math
import time
from pathlib import Path

import torch
from harness import CAMERAMAN, check, finish, fit, paper_steps

from inr_cli.formats.images import read_image
from inr_cli.runs.resolve import resolve

STEPS_A_PASS = math.ceil(256 * 256 / resolve("image", None, {"single": True}).solver.batch)


def first_reaching(report, level):
    """Passes and seconds, counting only scores on all the pixels: those at the end of a pass."""
    with (Path(report["folder"]) / "history.csv").open() as file:
        for row in csv.DictReader(file):
            if int(row["step"]) % STEPS_A_PASS == 0 and float(row["psnr"]) >= level:
                return int(row["step"]) // STEPS_A_PASS, float(row["seconds"])
    return math.inf, math.inf


def convergence(model):
    """The rate decays over a run, so each budget of passes gets a run of its own."""
    for passes, level in ((10, 40), (30, 50)):
        flags = ["--single", "--params", "200k", "--model", model, "--steps", passes * STEPS_A_PASS]
        report = fit("image", CAMERAMAN, *flags, "--device", "cpu")
        print(
            f"{model}, {passes} passes: {report['metrics']['psnr']:.1f} dB "
            f"in {report['seconds']['fit']:.1f} s"
        )
        check(f"passes to {level} dB", first_reaching(report, level)[0], at_most=passes)
    return report


def siren_pytorch(level, cap):
    """Seconds, steps and PSNR when it reaches `level` or `cap` seconds, with published settings."""
    from siren_pytorch import SirenNet

    torch.manual_seed(0)
    y = torch.tensor(read_image(CAMERAMAN).floats()).view(-1, 1) * 2 - 1
    x = torch.cartesian_prod(*[torch.linspace(-1, 1, 256)] * 2)
    model = SirenNet(dim_in=2, dim_hidden=256, dim_out=1, num_layers=4, w0=30, w0_initial=30)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    start, steps, best = time.perf_counter(), 0, -math.inf
    while best < level and time.perf_counter() - start < cap:
        loss = (model(x) - y).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        steps, best = steps + 1, max(best, 10 * math.log10(4 / loss.item()))
    return time.perf_counter() - start, steps, best


if __name__ == "__main__":
    steps = paper_steps("cpu")
    check("times faster than plain torch", steps["plain"][0] / steps["ours"][0], at_least=10)
    check("times faster than torch.compile", steps["compiled"][0] / steps["ours"][0], at_least=2)
    check("GB", steps["ours"][1], at_most=1)
    reports = {model: convergence(model) for model in ("lrnn", "siren", "spder")}
    passes, ours = first_reaching(reports["siren"], 35)
    theirs, count, psnr = siren_pytorch(35, cap=31 * ours)
    print(f"35 dB: ours after {passes} passes and {ours:.2f} s;", end=" ")
    print(f"siren-pytorch is at {psnr:.1f} dB after {count} steps and {theirs:.0f} s")
    check("times sooner than siren-pytorch, at least", theirs / ours, at_least=30)
    finish()
