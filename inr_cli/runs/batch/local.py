"""Run requests on this machine. Each of several jobs has a process, so a crash costs one input."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any

import torch

from inr_cli.kernels.compute import available_cores, choose_device
from inr_cli.runs.batch.item import Item, attempt
from inr_cli.runs.listener import Listener
from inr_cli.runs.run import Request
from inr_cli.runs.trainer import Stop


def run_here(
    requests: Sequence[Request], jobs: int, stop: Stop, listener: Listener
) -> Iterator[Item]:
    """Yields each item as it ends. After a signal nothing new starts, and running fits save."""
    if min(jobs, len(requests)) > 1:
        yield from _in_processes(deque(requests), min(jobs, len(requests)), stop)
        return
    for request in requests:
        if stop.signal:
            return
        item = attempt(request, listener)
        stop.signal = stop.signal or item.signal
        yield item


def _serve(connection: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # between fits; the parent passes it on
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            connection.send(attempt(connection.recv()))


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


class _Worker:
    def __init__(self, slot: int, jobs: int, request: Request) -> None:
        self.slot, self.jobs = slot, jobs
        context = multiprocessing.get_context("spawn")  # a fork would inherit threads and CUDA
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()
        self.give(request)

    def give(self, request: Request) -> None:
        self.request, device = request, choose_device(request.device)
        spread = device.type == "cuda" and device.index is None
        name = f"cuda:{self.slot % torch.cuda.device_count()}" if spread else request.device
        threads = request.threads or max(1, available_cores() // self.jobs)
        with suppress(OSError):  # a dead worker shows when its answer is read
            self.connection.send(replace(request, device=name, threads=threads))

    def answer(self, stop: Stop) -> Item:
        try:
            return self.connection.recv()
        except (EOFError, OSError):
            self.process.join()
        if stop.signal:
            return Item(self.request, signal=stop.signal)
        code = self.process.exitcode
        return Item(
            self.request,
            error=f"Its process died (exit {code}), perhaps out of memory. Lower --jobs.",
        )

    def close(self) -> None:
        self.connection.close()
        self.process.terminate()
        self.process.join()


def _in_processes(queue: deque[Request], jobs: int, stop: Stop) -> Iterator[Item]:
    busy, told = [_Worker(slot, jobs, queue.popleft()) for slot in range(jobs)], False
    try:
        while busy:
            if stop.signal and not told:
                told = True
                for worker in busy:
                    worker.process.terminate()
            ready = wait([worker.connection for worker in busy], timeout=0.2)
            for worker in [worker for worker in busy if worker.connection in ready]:
                item = worker.answer(stop)
                stop.signal = stop.signal or item.signal
                if queue and not stop.signal and worker.process.is_alive():
                    worker.give(queue.popleft())
                else:
                    busy.remove(worker)
                    worker.close()
                    if queue and not stop.signal:
                        busy.append(_Worker(worker.slot, jobs, queue.popleft()))
                yield item
    finally:
        for worker in busy:
            worker.close()
