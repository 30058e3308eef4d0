"""Which device a name stands for, and whether it works."""

import re
import warnings

import torch

from inr_cli.errors import InputError


def check_device(name: str) -> None:
    """From the list of devices alone. It opens no CUDA context, which would take a card in
    exclusive mode from the process that needs it."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if name != "auto" and (why := _why_absent(torch.device(name))):
        raise _unavailable(name, why)


def _unavailable(name: str, why: str) -> InputError:
    return InputError(f"--device {name} is not available: {why}. Use --device cpu or auto.")


def _why_absent(device: torch.device) -> str | None:
    if device.type == "mps" and not torch.backends.mps.is_available():
        return "torch sees no Apple GPU"
    if device.type == "cuda" and (device.index or 0) >= (gpus := torch.cuda.device_count()):
        return f"torch sees {gpus} CUDA device(s)" if torch.version.cuda else "torch is a CPU build"
    return None


def _why_unusable(device: torch.device) -> str | None:
    """A GPU may be listed and yet be too old for this torch, or its driver may: so try it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(2, device=device).sin().sum().item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().splitlines()[0][:200].rstrip(".")
    return None


def choose_device(name: str, job: int | None = None) -> tuple[torch.device, list[str]]:
    """The device, and a notice if `auto` had to pass a GPU by. On a Mac, the CPU has the fused
    kernels and float64, so `auto` takes that. The `job`s of a batch take the GPUs in turn."""
    check_device(name)
    if name == "cpu" or (name == "auto" and torch.cuda.device_count() == 0):
        return torch.device("cpu"), []
    device = torch.device("cuda" if name == "auto" else name)
    if job is not None and name in ("auto", "cuda"):
        device = torch.device("cuda", job % torch.cuda.device_count())
    why = _why_unusable(device)
    if why and name != "auto":
        raise _unavailable(name, why)
    if why:
        return torch.device("cpu"), [f"The GPU does not work ({why}), so the CPU was used."]
    return device, []


def jobs_on_one(name: str, jobs: int) -> int:
    """How many of a batch's jobs share a GPU."""
    return -(-jobs // max(1, torch.cuda.device_count())) if name in ("auto", "cuda") else jobs
