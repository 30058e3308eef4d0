"""Single-threaded workers. Two of them on separate chunks beat two threads in one small product."""

import threading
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
    """A worker's thread count also becomes that of any later thread. So all start at once, and the
    caller's count is then set again."""
    own, started = torch.get_num_threads(), threading.Barrier(threads)
    pool = ThreadPoolExecutor(threads, "inrfit", _prepare_worker)
    wait([pool.submit(started.wait) for _ in range(threads)])
    torch.set_num_threads(own)
    return pool


def share(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> list[Result]:
    """Do the jobs on `threads` workers, and return the results in order."""
    futures = [_pool(threads).submit(work, job) for job in jobs]
    wait(futures)  # so that no worker is still writing when an error is raised
    return [future.result() for future in futures]
