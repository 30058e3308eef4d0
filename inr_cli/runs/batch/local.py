"""Run requests on this machine. Each of several jobs has a process, so a crash costs one input."""

import multiprocessing
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any

from inr_cli import process
from inr_cli.runs.batch.item import Item, attempt
from inr_cli.runs.listener import Listener
from inr_cli.runs.setup import Request
from inr_cli.runs.stop import Stop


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


def _serve(connection: Any, lifeline: Any) -> None:
    process.tune()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # between fits; the parent passes it on
    threading.Thread(target=_stop_when_closed, args=(lifeline,), daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            connection.send(attempt(connection.recv()))


def _stop_when_closed(lifeline: Any) -> None:
    """The parent closes this pipe, or dies. On Windows, a signal from outside would kill the fit
    before it saves; one raised here reaches its handler."""
    with suppress(EOFError, OSError):
        lifeline.recv()
    signal.raise_signal(signal.SIGTERM)


class _Worker:
    def __init__(self, slot: int, jobs: int, request: Request) -> None:
        self.slot, self.jobs = slot, jobs
        context = multiprocessing.get_context("spawn")  # a fork would inherit threads and CUDA
        self.connection, theirs = context.Pipe()
        watched, self.lifeline = context.Pipe(duplex=False)
        self.process = context.Process(target=_serve, args=(theirs, watched), daemon=True)
        self.process.start()
        theirs.close()
        watched.close()
        self.give(request)

    def give(self, request: Request) -> None:
        self.request = request
        threads = request.threads or max(1, process.available_cores() // self.jobs)
        request = replace(request, threads=threads, jobs=self.jobs, job=self.slot)
        with suppress(OSError):  # a dead worker shows when its answer is read
            self.connection.send(request)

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
        self.lifeline.close()
        self.process.join()


def _in_processes(queue: deque[Request], jobs: int, stop: Stop) -> Iterator[Item]:
    busy, told = [_Worker(slot, jobs, queue.popleft()) for slot in range(jobs)], False
    try:
        while busy:
            if stop.signal and not told:
                told = True
                for worker in busy:
                    worker.lifeline.close()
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
