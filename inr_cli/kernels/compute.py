"""Where a run computes: its device, its kernels, and how it cuts work into chunks."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from inr_cli.errors import FitError, InputError, unknown
from inr_cli.kernels import workers
from inr_cli.kernels.backend import REFERENCE, Backend, backend_for

Job = TypeVar("Job")
Result = TypeVar("Result")

CPU_CHUNK_BYTES = 8 << 20  # a worker's share of the last-level cache
_SMALLEST_CHUNK_BYTES = 1 << 16


@dataclass
class Compute:
    device: torch.device
    kernels: Backend
    threads: int = 1
    chunk_bytes: int = CPU_CHUNK_BYTES
    notices: list[str] = field(default_factory=list)

    def each(self, work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
        """Do independent jobs: on all cores of a CPU, or one after another on a GPU."""
        if self.device.type == "cpu":
            return workers.share(work, jobs, self.threads)
        return [work(job) for job in jobs]

    def upload(self, tensor: torch.Tensor) -> torch.Tensor:
        return upload(tensor, self.device)

    def chunk_size(self, item_bytes: int) -> int:
        return max(1, self.chunk_bytes // item_bytes)

    def chunked(self, work: Callable[[slice], Result], count: int, item_bytes: int) -> list[Result]:
        """Call `work` on slices that cover range(count). Out of memory halves them and goes on.

        `work` must change nothing until it has made its last large allocation.
        """
        size = self.chunk_size(item_bytes)
        if self.device.type == "cpu":
            return self.each(work, even_slices(count, -(-count // size)))
        results: list[Result] = []
        start = 0
        while start < count:
            stop = min(count, start + self.chunk_size(item_bytes))
            try:
                results.append(work(slice(start, stop)))
                start = stop
            except torch.OutOfMemoryError:
                self._halve_chunks((stop - start) * item_bytes, stop - start == 1)
        return results

    def _halve_chunks(self, failed_bytes: int, indivisible: bool) -> None:
        if indivisible or failed_bytes <= _SMALLEST_CHUNK_BYTES:
            raise FitError(
                f"{self.device} is out of memory even for the smallest chunk. "
                "Free some, lower --params, or use --device cpu."
            )
        self.chunk_bytes = failed_bytes // 2
        self.notice(f"{self.device} ran out of memory, so the work went on in smaller chunks.")

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def for_float64(self) -> "Compute":
        """This device, or the CPU where it has no float64."""
        if self.device.type != "mps":
            return self
        self.notice("Apple's mps has no float64, so this fit ran on the CPU.")
        self.device, self.chunk_bytes = torch.device("cpu"), CPU_CHUNK_BYTES
        return self

    def warnings(self) -> list[str]:
        return self.notices + [
            f"The {self.kernels.name} kernel '{name}' failed its self-check ({why}), "
            "so plain torch ran in its place."
            for name, why in self.kernels.failures.items()
        ]


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to a device. Only CUDA can do so safely without waiting, from pinned memory."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def even_slices(count: int, parts: int) -> list[slice]:
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def available_cores() -> int:
    """The cores that this process may use, which a scheduler may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def choose_device(name: str) -> torch.device:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise InputError(f"Unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    gpus, has_mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= gpus:
        why = f"torch sees {gpus} CUDA device(s)" if torch.version.cuda else "torch is a CPU build"
        raise InputError(f"--device {name} is not available: {why}. Use --device cpu or auto.")
    if device.type == "mps" and not has_mps:
        raise InputError("--device mps is not available here. Use --device cpu or auto.")
    return device


def select(device: str = "auto", backend: str = "auto", threads: int | None = None) -> Compute:
    """Set torch up for a run."""
    if backend not in ("auto", "reference"):
        raise unknown("back end", backend, ("auto", "reference"))
    chosen = choose_device(device)
    kernels = backend_for(chosen) if backend == "auto" else REFERENCE
    compute = Compute(chosen, kernels, threads or available_cores())
    torch.set_num_threads(compute.threads)
    if chosen.type == "cuda":
        torch.set_float32_matmul_precision("highest")  # TF32 would cap a fit near 60 dB
        compute.chunk_bytes = torch.cuda.mem_get_info(chosen)[0] // 4
    elif chosen.type == "mps":
        compute.chunk_bytes = torch.mps.recommended_max_memory() // 8
    return compute
