"""Runs the loop for a task, and adds what only observes it: progress, checkpoints and signals."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from inr_cli.errors import InputError
from inr_cli.formats.models import StoredModel, read_model, write_model
from inr_cli.kernels.compute import Compute
from inr_cli.runs.folder import CHECKPOINT, RunFolder
from inr_cli.runs.listener import Listener
from inr_cli.solvers import loop
from inr_cli.solvers.loop import Learner, Limits, LossDisplay, Outcome, Stage, State
from inr_cli.version import __version__

CHECKPOINT_SECONDS = 20.0
_CHECKPOINT_COST = 30  # a slow disk gets this many times a write's duration between writes
_PLAIN_LOSS = LossDisplay()


class Stop:
    """Turns the first Ctrl-C or SIGTERM into a request to stop. A second Ctrl-C ends the run."""

    def __init__(self) -> None:
        self.signal: int | None = None

    def _handle(self, number: int, _: Any) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = self.signal or number

    @contextmanager
    def listening(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


class RunTrainer:
    """Implements `Trainer`. The checkpoint holds every stage so far, finished ones too."""

    def __init__(self, folder: RunFolder, compute: Compute, listener: Listener, stop: Stop) -> None:
        self.folder, self.say = folder.path, listener.say
        self.stages: list[Stage] = []
        self.earlier_seconds = 0.0  # spent before this process resumed the fit
        self._stamp = {"id": folder.id, "version": __version__}
        self._compute, self._listener, self._stop = compute, listener, stop
        self._finished: State = {}
        self._saved = self._read_checkpoint()
        self._next_save = time.perf_counter() + CHECKPOINT_SECONDS
        self._frozen = False  # steps after an interruption only complete the outputs

    def clock(self) -> float:
        """Stands still while kernels compile."""
        return time.perf_counter() - self._compute.kernels.compile_seconds

    def run(
        self,
        learner: Learner,
        limits: Limits,
        name: str = "fit",
        display: LossDisplay = _PLAIN_LOSS,
        watch: Callable[[Outcome], None] | None = None,
    ) -> Outcome:
        prefix, stage = f"{len(self.stages)}/", Stage(name, display, self._resume(learner))
        self.stages.append(stage)

        def state() -> State:
            return {prefix + key: value for key, value in learner.state_dict().items()}

        def observe(outcome: Outcome) -> None:
            self._listener.progress(stage)
            if watch:
                watch(outcome)
            interrupted = outcome.reason == "interrupted"
            if not self._frozen and (interrupted or time.perf_counter() > self._next_save):
                self._write_checkpoint(state())
                self._frozen = interrupted

        loop.run(
            learner, limits, stage.outcome, observe, lambda: bool(self._stop.signal), self.clock
        )
        self._finished |= {key: _snapshot(value) for key, value in state().items()}
        return stage.outcome

    def release(self) -> None:
        """Free the states kept for checkpoints."""
        self._finished, self._saved = {}, None

    def _read_checkpoint(self) -> StoredModel | None:
        if not (self.folder / CHECKPOINT).exists():
            return None
        try:
            saved = read_model(self.folder / CHECKPOINT, "checkpoint")
            if saved.meta.get("stamp") == self._stamp:
                self.say("Resuming from the checkpoint.")
                return saved
        except InputError:
            pass
        self.say("The checkpoint is damaged or from another version, so the fit starts again.")
        return None

    def _resume(self, learner: Learner) -> Outcome:
        index, saved = len(self.stages), self._saved
        if saved is None or index >= len(saved.meta["outcomes"]):
            return Outcome()
        mine = [key for key in saved.tensors if key.startswith(f"{index}/")]
        learner.load_state_dict({key.partition("/")[2]: saved.tensors.pop(key) for key in mine})
        outcome = Outcome(**saved.meta["outcomes"][index])
        outcome.reason = None if outcome.reason == "interrupted" else outcome.reason
        self.earlier_seconds += outcome.seconds
        return outcome

    def _write_checkpoint(self, state: State) -> None:
        start = time.perf_counter()
        meta = {"stamp": self._stamp, "outcomes": [asdict(stage.outcome) for stage in self.stages]}
        tensors = self._finished | {key: _snapshot(value) for key, value in state.items()}
        write_model(self.folder / CHECKPOINT, StoredModel("checkpoint", meta, tensors))
        now = time.perf_counter()
        self._next_save = now + max(CHECKPOINT_SECONDS, _CHECKPOINT_COST * (now - start))


def _snapshot(tensor: Any) -> Any:
    """A later stage may train the same tensor in place."""
    return tensor.detach().to("cpu", copy=True)
