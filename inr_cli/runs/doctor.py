"""What this machine offers, and whether the kernels work on it."""

import platform
import time
from importlib import metadata
from typing import Any

import torch

from inr_cli.fields.network import CHAIN_KERNELS, linear_network, serves
from inr_cli.fitting.fit import FitOptions, fit
from inr_cli.fitting.plan import plan
from inr_cli.kernels.compute import Compute
from inr_cli.kernels.selfcheck import KERNELS
from inr_cli.metrics import decibels
from inr_cli.process import available_cores
from inr_cli.runs.report import versions
from inr_cli.solvers.marquardt import is_fused
from inr_cli.solvers.scheduler import Goal
from inr_cli.terms.samples import GridSamples

_OPTIONAL = ("triton", "submitit", "pillow-heif", "av")


def _installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _devices() -> dict[str, str]:
    vectors = torch.backends.cpu.get_cpu_capability()
    found = {"cpu": f"{available_cores()} core(s), {platform.machine()}, {vectors}"}
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        found[f"cuda:{index}"] = (
            f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, sm_{gpu.major}{gpu.minor}"
        )
    return found | ({"mps": "Apple GPU"} if torch.backends.mps.is_available() else {})


def _self_check(compute: Compute) -> dict[str, str]:
    kernels, like = compute.kernels, torch.ones(1, device=compute.device)
    fused = {name: kernels.usable(name, kind, like) for name, kind in KERNELS}
    fused |= {name: serves(name, like, kernels) for name in CHAIN_KERNELS}
    fused["marquardt_step"] = is_fused(linear_network(2), like, kernels)
    return {
        name: f"failed: {kernels.failures[name]}"
        if name in kernels.failures
        else "ok"
        if ok
        else "plain torch"
        for name, ok in fused.items()
    }


def _speed(settings: Any, compute: Compute) -> dict[str, float]:
    """The fit of a 128×128 picture of Brownian noise."""
    noise = torch.randn(1, 128, 128, generator=torch.Generator().manual_seed(0)).cumsum(1).cumsum(2)
    picture = ((noise - noise.min()) / (noise.max() - noise.min())).to(compute.device)
    start, compiling = time.perf_counter(), compute.kernels.compile_seconds
    options = FitOptions(settings, compute, goal=Goal(1e-12))
    outcome = fit(plan((128, 128), 1, False, settings), [GridSamples(picture)], options).outcome
    seconds = time.perf_counter() - start - (compute.kernels.compile_seconds - compiling)
    return {"values": picture.numel(), "psnr": decibels(1, outcome.loss), "seconds": seconds}


def examine(settings: Any, compute: Compute) -> dict[str, Any]:
    return {
        "versions": versions() | {package: _installed(package) for package in _OPTIONAL},
        "devices": _devices(),
        "device": str(compute.device),
        "backend": compute.kernels.name,
        "kernels": _self_check(compute),
        "speed": _speed(settings, compute),
    }
