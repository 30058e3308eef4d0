"""Time one full-batch gradient of the paper's LRNN on 256×256 pixels, in one of several ways.

single.py and gpu.py run this once for each way, so that each has its own peak memory.
"""

import json
import sys
import time

import torch
from torch import nn

from inr_cli import process
from inr_cli.fitting.init import from_samples
from inr_cli.fitting.plan import plan
from inr_cli.kernels.compute import select
from inr_cli.runs.resolve import resolve
from inr_cli.terms.samples import GridSamples

PIXELS, WIDTH, FACTORS = 256 * 256, 106, 16


class PlainLayer(nn.Module):
    """The layer as one would first write it."""

    def __init__(self, inputs):
        super().__init__()
        self.project, self.norm = nn.Linear(inputs, WIDTH * FACTORS), nn.LayerNorm(WIDTH)
        self.a, self.b, self.v = (
            nn.Parameter(torch.rand(WIDTH, FACTORS) * 2 - 1) for _ in range(3)
        )

    def forward(self, x):
        u = 30 * (self.a * self.project(x).unflatten(1, (WIDTH, FACTORS)) + self.b)
        return self.norm((1 + self.v * u.sin() * (u.abs() + 1e-12).sqrt() / FACTORS**0.5).prod(2))


def in_torch(compute, compiled):
    model = nn.Sequential(PlainLayer(2), PlainLayer(WIDTH), nn.Linear(WIDTH, 1)).to(compute.device)
    assert sum(p.numel() for p in model.parameters()) == 197_267
    x, y = (torch.rand(PIXELS, n, device=compute.device) for n in (2, 1))
    chunk = 512 if compiled and compute.device.type == "cpu" else PIXELS
    model = torch.compile(model) if compiled else model

    def step():
        for part, wanted in zip(x.split(chunk), y.split(chunk), strict=True):
            (model(part) - wanted).square().sum().backward()

    return step


def ours(compute):
    samples = GridSamples(torch.rand(1, 256, 256, device=compute.device))
    init = from_samples(plan((256, 256), 1, False, resolve("image", "paper")), samples, 0)
    objective = samples.objective(init, None, 0, compute)
    return lambda: objective.gradients(init.field.banks, 0)


def products(compute, matmul=torch.matmul):
    """The three large matrix products of the second layer, and nothing else."""
    chunk = 256 if compute.device.type == "cpu" else PIXELS
    weight, h = (torch.rand(1, n, WIDTH, device=compute.device) for n in (WIDTH * FACTORS, chunk))

    def work(_):
        u = matmul(weight, h.mT)
        return matmul(u, h)[0, 0, 0] + matmul(weight.mT, u)[0, 0, 0]

    return lambda: compute.each(work, range(PIXELS // chunk))


def own_products(compute):
    """The same on inrfit's kernel, which on some CPUs is quicker than torch's."""
    return products(compute, compute.kernels.matmul)


def seconds(step, device, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)  # the first includes any compiling


if __name__ == "__main__":
    way, compute = sys.argv[1], select(sys.argv[2])
    process.tune()
    compute.configure()
    makers = {"ours": ours, "products": products, "own-products": own_products}
    step = makers[way](compute) if way in makers else in_torch(compute, way == "compiled")
    on_gpu = compute.device.type == "cuda"
    result = {"seconds": seconds(step, compute.device, 10 if on_gpu else 4 if way in makers else 2)}
    print(
        json.dumps(
            result
            | {"device_gigabytes": torch.cuda.max_memory_allocated() / 1e9 if on_gpu else None}
        )
    )
