"""Runs the loop for a task, and adds what only observes it: progress, checkpoints and signals."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from inr_cli import loop
from inr_cli.errors import InputError
from inr_cli.formats.models import StoredModel, read_model, write_model
from inr_cli.formats.ownership import CHECKPOINT
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Learner, Limits, LossDisplay, Outcome, Stage, State, Stepper
from inr_cli.runs.folder import RunFolder
from inr_cli.runs.listener import Listener
from inr_cli.runs.stop import Stop

CHECKPOINT_SECONDS = 20.0
_CHECKPOINT_COST = 30  # a slow disk gets this many times a write's duration between writes
_PLAIN_LOSS = LossDisplay()


class RunTrainer:
    """Implements `Trainer`. The checkpoint holds every stage so far, finished ones too."""

    def __init__(
        self,
        folder: RunFolder | None,
        layout: int,
        compute: Compute,
        listener: Listener,
        stop: Stop,
    ) -> None:
        """`layout` is the task's number for what its learners save. With no folder, nothing is."""
        self.folder, self.say = folder.previews if folder else None, listener.say
        self._checkpoint = folder.path / CHECKPOINT if folder else None
        self.stages: list[Stage] = []
        self.earlier_seconds = 0.0  # spent before this process resumed the fit
        self._stamp = {"id": folder and folder.identity.settings_id, "layout": layout}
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
            self._save_if_due(outcome, state)

        loop.run(
            learner, limits, stage.outcome, observe, lambda: bool(self._stop.signal), self.clock
        )
        self._finished |= {key: _snapshot(value) for key, value in state().items()}
        return stage.outcome

    def aside(self, learner: Stepper, limits: Limits, name: str) -> None:
        stage = Stage(name, _PLAIN_LOSS, Outcome())

        def observe(outcome: Outcome) -> None:
            self._listener.progress(stage)
            self._save_if_due(outcome, dict)

        loop.run(
            learner, limits, stage.outcome, observe, lambda: bool(self._stop.signal), self.clock
        )

    def keep(self, name: str, work: Callable[[], State]) -> State:
        prefix, before = f"{name}/", dict(self._finished)
        result = self._take_saved(prefix)
        if self._saved and result:
            for index in range(len(self.stages), int(result["stages"])):
                stage_name, display = self._saved.meta["stages"][index]
                self.stages.append(Stage(stage_name, LossDisplay(**display), self._outcome(index)))
        else:
            result = {key: value.cpu() for key, value in work().items()}
            result["stages"] = torch.tensor(len(self.stages))
        self._finished = before | {prefix + key: value for key, value in result.items()}
        return result

    def _save_if_due(self, outcome: Outcome, state: Callable[[], State]) -> None:
        interrupted = outcome.reason == "interrupted"
        if not self._frozen and (interrupted or time.perf_counter() > self._next_save):
            self._write_checkpoint(state())
            self._frozen = interrupted

    def release(self, save: bool) -> None:
        """Free the states kept for checkpoints. If `save`, or if the fit was long, they are
        written first, so that a crash from here on costs no fitting."""
        long = sum(stage.outcome.seconds for stage in self.stages) > CHECKPOINT_SECONDS
        if (save or long) and not self._frozen:
            self._write_checkpoint({})
        self._finished, self._saved = {}, None

    def _read_checkpoint(self) -> StoredModel | None:
        if not self._checkpoint or not self._checkpoint.exists():
            return None
        try:
            saved = read_model(self._checkpoint, "checkpoint")
            if saved.meta.get("stamp") == self._stamp:
                self.say("Resuming from the checkpoint.")
                return saved
        except InputError:
            pass
        self.say(
            "The checkpoint is damaged, or from another run or version, so the fit starts again."
        )
        return None

    def _resume(self, learner: Learner) -> Outcome:
        index, saved = len(self.stages), self._saved
        if saved is None or index >= len(saved.meta["outcomes"]):
            return Outcome()
        learner.load_state_dict(self._take_saved(f"{index}/"))
        return self._outcome(index)

    def _take_saved(self, prefix: str) -> State:
        tensors = self._saved.tensors if self._saved else {}
        keys = [key for key in tensors if key.startswith(prefix)]
        return {key.removeprefix(prefix): tensors.pop(key) for key in keys}

    def _outcome(self, index: int) -> Outcome:
        assert self._saved is not None
        outcome = Outcome(**self._saved.meta["outcomes"][index])
        outcome.reason = None if outcome.reason == "interrupted" else outcome.reason
        self.earlier_seconds += outcome.seconds
        return outcome

    def _write_checkpoint(self, state: State) -> None:
        if self._checkpoint is None:
            return
        start = time.perf_counter()
        meta = {
            "stamp": self._stamp,
            "outcomes": [asdict(stage.outcome) for stage in self.stages],
            "stages": [(stage.name, asdict(stage.display)) for stage in self.stages],
        }
        tensors = self._finished | state
        write_model(self._checkpoint, StoredModel("checkpoint", meta, tensors))
        now = time.perf_counter()
        self._next_save = now + max(CHECKPOINT_SECONDS, _CHECKPOINT_COST * (now - start))


def _snapshot(tensor: Any) -> Any:
    """A later stage may train the same tensor in place."""
    return tensor.detach().to("cpu", copy=True)
