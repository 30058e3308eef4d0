"""A run that has to be fitted: prepare the job, train it, and save it."""

import time
from functools import partial

from inr_cli.errors import InputError, PluginError
from inr_cli.fitting.cost import require_memory
from inr_cli.fitting.settings import SampledSettings
from inr_cli.formats.models import as_bytes, write_model
from inr_cli.formats.ownership import MODEL
from inr_cli.kernels.compute import Compute, select
from inr_cli.runs.listener import Listener
from inr_cli.runs.pages import as_png
from inr_cli.runs.report import Record, drawing, make_report, write_run
from inr_cli.runs.scores import strict
from inr_cli.runs.setup import Run, Setup, Unsaved
from inr_cli.runs.stop import Stop
from inr_cli.runs.trainer import RunTrainer
from inr_cli.tasks.base import Job, Result


def fit_and_write(setup: Setup, listener: Listener) -> tuple[Run | None, int | None]:
    """The run, and the signal that ended it, if one did."""
    request, settings, backend = setup.request, setup.settings, setup.settings.backend
    if setup.values and isinstance(settings, SampledSettings):  # before the input is decoded
        budget = 0 if settings.single else settings.params_per_value * setup.values
        require_memory(setup.values, settings.params or budget)
    compute = select(request.device, backend, request.threads, request.jobs, request.job)
    try:
        return _on_device(setup, listener, compute)
    except Exception as error:
        # A plug-in may well work on the CPU alone.
        refused = isinstance(error, InputError) and not isinstance(error, PluginError)
        own_fault = refused or listener.raised
        if own_fault or request.device != "auto" or compute.device.type == "cpu":
            raise
        why = " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(".")
    compute = select("cpu", backend, request.threads)
    compute.notice(f"The fit failed on the GPU ({why}), so it ran on the CPU.")
    listener.say(f"Warning: {compute.notices[-1]}")
    return _on_device(setup, listener, compute)


def _on_device(setup: Setup, listener: Listener, compute: Compute) -> tuple[Run | None, int | None]:
    request, folder, stop = setup.request, setup.folder, Stop()
    compute.kernels.say = listener.say
    with compute.configured():
        job = setup.task.prepare(request.input, setup.settings, compute)
        if not request.save:
            with stop.listening():
                trainer = RunTrainer(None, 0, compute, listener, stop)
                return _train_in_memory(setup, job, trainer, compute), stop.signal
        with folder.locked(request.wait), stop.listening():
            if run := setup.finished():  # by another process
                return run, None
            folder.check(setup.guard)
            if aside := folder.set_aside():
                compute.notice(f"An earlier version's run was here. It is now in {aside}.")
                listener.say(f"Warning: {compute.notices[-1]}")
            folder.begin()
            trainer = RunTrainer(folder, setup.task.checkpoint, compute, listener, stop)
            return _train(setup, job, trainer, compute), stop.signal


def _fit(setup: Setup, job: Job, trainer: RunTrainer, compute: Compute) -> Record:
    record = Record(setup, compute, trainer.stages)
    for warning in record.unread():
        trainer.say(f"Warning: {warning}")
    record.seconds["compile"], start = -compute.kernels.compile_seconds, trainer.clock()
    job.fit(trainer)
    record.seconds["fit"] = trainer.clock() - start + trainer.earlier_seconds
    record.earlier_seconds = trainer.earlier_seconds
    return record


def _score(job: Job, trainer: RunTrainer, record: Record) -> Result:
    start, result = trainer.clock(), job.result()
    result.stored.meta["model"] = strict(result.model)
    record.seconds["score"] = trainer.clock() - start
    record.seconds["compile"] += record.compute.kernels.compile_seconds
    return result


def _train(setup: Setup, job: Job, trainer: RunTrainer, compute: Compute) -> Run | None:
    folder, record = setup.folder, _fit(setup, job, trainer, compute)
    # From here on a crash loses nothing: the model is saved, or if one is there, a checkpoint.
    occupied = (folder.path / MODEL).exists()
    trainer.release(save=occupied)
    if record.reason == "interrupted" and folder.replacing:
        return None
    if not occupied:
        write_model(folder.path / MODEL, job.stored())
    report = write_run(record, _score(job, trainer, record))
    if record.reason != "interrupted":
        folder.finish()
    return Run(folder.path, report)


def _train_in_memory(setup: Setup, job: Job, trainer: RunTrainer, compute: Compute) -> Run:
    record = _fit(setup, job, trainer, compute)
    result = _score(job, trainer, record)
    record.seconds |= {"write": 0.0, "total": time.perf_counter() - setup.started}
    report = make_report(record, result, len(as_bytes(result.stored)), {})
    report["files"] = []
    figure = partial(as_png, *drawing(record, result, report))
    return Run(setup.folder.path, report, unsaved=Unsaved(result.stored, figure))
