"""One run: settings, then the task, then the run folder."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inr_cli.formats.files import digest
from inr_cli.formats.models import read_model, rebuilding
from inr_cli.kernels.compute import choose_device, select
from inr_cli.runs.folder import RunFolder, default_name, identity
from inr_cli.runs.listener import Listener
from inr_cli.runs.report import Record, write_run
from inr_cli.runs.resolve import resolve
from inr_cli.runs.scores import Report
from inr_cli.runs.trainer import RunTrainer, Stop
from inr_cli.solvers.loop import Stage
from inr_cli.tasks.base import Job, RunSettings
from inr_cli.tasks.registry import find_task

LARGE_INPUT = 5_000_000  # values; above this the default preset is `fast`


@dataclass(frozen=True)
class Request:
    """Everything that says what to fit and where to put it."""

    task: str
    input: Path
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # as --set
    flags: Mapping[str, Any] = field(default_factory=dict)  # these win over `settings`
    out: Path | None = None
    out_root: Path = Path("runs")
    device: str = "auto"
    threads: int | None = None
    force: bool = False
    wait: bool = False  # for another process that is writing the same run

    def resolved(self, preset: str | None = None) -> RunSettings:
        replaces, given = find_task(self.task).replaces, {**self.settings, **self.flags}
        dropped = {replaces[key]: None for key in replaces.keys() & given.keys()}
        overrides = (dropped, self.settings, self.flags)
        return resolve(self.task, preset or self.preset, *overrides)


@dataclass(frozen=True)
class Run:
    folder: Path
    report: Report
    reused: bool = False  # it was already finished, and nothing was fitted

    def load(self, device: str = "auto") -> Any:
        return load(self.folder, device)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM ended a fit. `run` is the best result so far, which has been saved."""

    def __init__(self, run: Run | None, signal: int) -> None:
        super().__init__(run, signal)
        self.run, self.signal = run, signal


class _Estimator(Listener):
    """Tells, once and within seconds, how long a large fit will take."""

    def __init__(self, listener: Listener) -> None:
        self.listener, self.told = listener, False

    def say(self, text: str) -> None:
        self.listener.say(text)

    def progress(self, stage: Stage) -> None:
        outcome = stage.outcome
        if not self.told and outcome.fraction > 0 and (outcome.seconds > 2 or outcome.reason):
            self.told = True
            self.say(f"The fit should take roughly {outcome.seconds / outcome.fraction:.0f} s.")
        self.listener.progress(stage)


def _settle(request: Request) -> tuple[RunSettings, int | None]:
    """The settings, and the input's size if that is what chose their preset."""
    settings, count = request.resolved(), find_task(request.task).count_values
    if (
        request.preset is None
        and count
        and (values := count(request.input, settings)) > LARGE_INPUT
    ):
        return request.resolved("fast"), values
    return settings, None


def _folder(request: Request, settings: RunSettings, input_digest: str) -> RunFolder:
    linked = "".join(map(digest, find_task(request.task).linked_files(request.input)))
    run_id = identity(request.task, input_digest + linked, settings)
    model = getattr(getattr(settings, "model", None), "name", request.task)
    return RunFolder(
        request.out or request.out_root / default_name(request.input, model, run_id), run_id
    )


def _fit_and_write(job: Job, trainer: RunTrainer, folder: RunFolder, record: Record) -> Run:
    compiled, start = record.compute.kernels.compile_seconds, trainer.clock()
    job.fit(trainer)
    trainer.release()
    fitted = trainer.clock()
    result = job.result()
    record.stages, record.started = trainer.stages, record.started - trainer.earlier_seconds
    record.seconds = {
        "fit": fitted - start + trainer.earlier_seconds,
        "compile": record.compute.kernels.compile_seconds - compiled,
        "score": trainer.clock() - fitted,
    }
    report = write_run(folder, record, result)
    if report["stop_reason"] != "interrupted":
        folder.finish()
    return Run(folder.path, report)


def execute(request: Request, listener: Listener | None = None) -> Run:
    started, listener, stop = time.perf_counter(), listener or Listener(), Stop()
    choose_device(request.device)
    (settings, large), input_digest = _settle(request), digest(request.input)
    folder = _folder(request, settings, input_digest)
    inputs = [request.input, *settings.other_inputs()]
    if not request.force and (report := folder.finished_report()):
        return Run(folder.path, report, reused=True)
    if not request.wait:  # fail early; the check that counts is the one under the lock
        folder.check(inputs, request.force)
    compute = select(request.device, settings.backend, request.threads)
    job = find_task(request.task).prepare(request.input, settings, compute)
    if large:
        listener = _Estimator(listener)
        listener.say(
            f"With {large / 1e6:.1f} million values, this input gets the preset 'fast'. "
            "For an exact fit, add --preset default."
        )
    with folder.locked(request.wait), stop.listening():
        if not request.force and (report := folder.finished_report()):  # by another process
            return Run(folder.path, report, reused=True)
        folder.check(inputs, request.force)
        folder.begin(request.force)
        record = Record(request.task, request.input, input_digest, settings, compute, started)
        run = _fit_and_write(job, RunTrainer(folder, compute, listener, stop), folder, record)
    if stop.signal:
        raise Interrupted(run, stop.signal)
    return run


def load(
    path: str | Path, device: str = "auto", backend: str = "auto", threads: int | None = None
) -> Any:
    stored = read_model(Path(path))
    compute = select(device, backend, threads)
    with rebuilding(Path(path)):
        return find_task(stored.task).open(stored, compute)
