"""Single-threaded workers. Two of them on separate chunks beat two threads in one small product."""

import ctypes
import platform
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")


def _prepare_worker() -> None:
    torch.get_num_threads()  # torch's own first-use set-up would otherwise undo the next line
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


def _keep_freed_memory() -> None:
    """glibc hands each freed chunk-sized tensor back to the system, and the next one then faults
    in page by page, which can cost as much as the arithmetic. Raise its two thresholds."""
    if platform.libc_ver()[0] == "glibc":
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 128 << 20)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    _keep_freed_memory()
    return ThreadPoolExecutor(threads, "inrfit", _prepare_worker)


def share(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> list[Result]:
    """Do the jobs on `threads` workers, and return the results in order."""
    futures = [_pool(threads).submit(work, job) for job in jobs]
    wait(futures)  # so that no worker is still writing when an error is raised
    return [future.result() for future in futures]
