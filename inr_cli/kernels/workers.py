"""Single-threaded workers. Two of them on separate chunks beat two threads in one small product."""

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


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, "inrfit", _prepare_worker)


def share(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> list[Result]:
    """Do the jobs on `threads` workers, and return the results in order."""
    futures = [_pool(threads).submit(work, job) for job in jobs]
    wait(futures)  # so that no worker is still writing when an error is raised
    return [future.result() for future in futures]
