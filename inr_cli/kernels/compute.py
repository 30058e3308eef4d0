"""Where a run computes: its device, its kernels, and how it cuts work into chunks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from inr_cli.errors import FitError, out_of_memory, unknown
from inr_cli.kernels import workers
from inr_cli.kernels.backend import REFERENCE, Backend, backend_for
from inr_cli.kernels.devices import choose_device, jobs_on_one
from inr_cli.process import available_cores

Job = TypeVar("Job")
Result = TypeVar("Result")

CPU_CHUNK_BYTES = 8 << 20  # a worker's share of the last-level cache
_LARGEST_CHUNK_BYTES = 2 << 30  # on a GPU; more gains nothing, and delays Ctrl-C
_SMALLEST_CHUNK_BYTES = 1 << 16


@dataclass
class Compute:
    device: torch.device
    kernels: Backend
    threads: int = 1
    chunk_bytes: int = CPU_CHUNK_BYTES
    notices: list[str] = field(default_factory=list)

    def configure(self) -> None:
        workers.set_own_threads(self.threads)
        for switch in _precision_switches() if self.device.type == "cuda" else ():
            switch.fp32_precision = "ieee"  # TF32 has 10 bits, which would cap a fit near 60 dB

    @contextmanager
    def configured(self) -> Iterator[None]:
        """Set torch up for this work, and afterwards leave the process as it was."""
        threads, random_state = torch.get_num_threads(), torch.get_rng_state()
        precisions = [(switch, switch.fp32_precision) for switch in _precision_switches()]
        try:
            self.configure()
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_rng_state(random_state)
            for switch, precision in precisions if self.device.type == "cuda" else ():
                switch.fp32_precision = precision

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
            except RuntimeError as error:
                if not out_of_memory(error):
                    raise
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


def _precision_switches() -> list[Any]:
    return [torch.backends.cuda.matmul, torch.backends.cudnn.conv]  # type: ignore[attr-defined]


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to a device. Only CUDA can do so safely without waiting, from pinned memory."""
    if device.type == "cuda" and tensor.is_cpu:
        # Pinning keeps the strides and then copies, which fails for an expanded tensor.
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def even_slices(count: int, parts: int) -> list[slice]:
    return [slice(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def select(
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    jobs: int = 1,
    job: int | None = None,
) -> Compute:
    """For one `job` of so many, which share the GPUs."""
    if backend not in ("auto", "reference"):
        raise unknown("back end", backend, ("auto", "reference"))
    chosen, notices = choose_device(device, job)
    kernels = backend_for(chosen) if backend == "auto" else REFERENCE
    compute = Compute(chosen, kernels, threads or available_cores(), notices=notices)
    if chosen.type != "cpu":
        cuda = chosen.type == "cuda"
        free = (
            torch.cuda.mem_get_info(chosen)[0] if cuda else torch.mps.recommended_max_memory() // 2
        )
        compute.chunk_bytes = min(free // (4 * jobs_on_one(device, jobs)), _LARGEST_CHUNK_BYTES)
    return compute
