"""Single-threaded workers. Two of them on separate chunks beat two threads in one small product."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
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


@dataclass
class _Team:
    """GNU OpenMP's threads do not survive a fork, and the thread that led them then waits for them
    for ever. Workers lead none, so a forked process still uses all its cores."""

    started: bool = False
    lost: bool = False


_team = _Team()


def set_own_threads(threads: int) -> None:
    """Those of the caller's own torch operations."""
    _team.started = True
    torch.set_num_threads(1 if _team.lost else threads)


def _after_fork() -> None:
    _pool.cache_clear()  # its threads stayed in the parent
    if _team.started:
        _team.lost = True
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def share(work: Callable[[Job], Result], jobs: Iterable[Job], threads: int) -> list[Result]:
    """Do the jobs on `threads` workers, and return the results in order."""
    futures = [_pool(threads).submit(work, job) for job in jobs]
    wait(futures)  # so that no worker is still writing when an error is raised
    return [future.result() for future in futures]
