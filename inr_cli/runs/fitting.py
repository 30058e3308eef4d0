"""A run that has to be fitted: prepare the job, train it, and save it."""

from inr_cli.formats.models import write_model
from inr_cli.formats.ownership import MODEL
from inr_cli.kernels.compute import Compute, select
from inr_cli.runs.listener import Listener
from inr_cli.runs.report import Record, write_run
from inr_cli.runs.setup import Run, Setup
from inr_cli.runs.stop import Stop
from inr_cli.runs.trainer import RunTrainer
from inr_cli.solvers.loop import Stage
from inr_cli.tasks.base import Job

_ESTIMATE_AFTER = 2.0  # seconds of fitting


class _Estimator(Listener):
    """Tells, once and within seconds, how long a large fit will take."""

    def __init__(self, listener: Listener) -> None:
        self.listener, self.told = listener, False

    def say(self, text: str) -> None:
        self.listener.say(text)

    def progress(self, stage: Stage) -> None:
        outcome = stage.outcome
        due = outcome.seconds > _ESTIMATE_AFTER or outcome.reason
        if due and outcome.fraction > 0 and not self.told:
            self.told = True
            self.say(f"The fit should take roughly {outcome.seconds / outcome.fraction:.0f} s.")
        self.listener.progress(stage)


def fit_and_write(setup: Setup, listener: Listener) -> tuple[Run | None, int | None]:
    """The run, and the signal that ended it, if one did."""
    request, folder, stop = setup.request, setup.folder, Stop()
    compute = select(request.device, setup.settings.backend, request.threads, request.gpu_jobs)
    compute.kernels.say = listener.say
    with compute.configured():
        job = setup.task.prepare(request.input, setup.settings, compute)
        if setup.large:
            listener = _Estimator(listener)
            listener.say(
                f"With {setup.large / 1e6:.1f} million values, this input gets the preset 'fast'. "
                "For an exact fit, add --preset default."
            )
        with folder.locked(request.wait), stop.listening():
            if run := setup.finished():  # by another process
                return run, None
            folder.check(setup.guard)
            folder.begin()
            trainer = RunTrainer(folder, setup.task.checkpoint, compute, listener, stop)
            return _train(setup, job, trainer, compute), stop.signal


def _train(setup: Setup, job: Job, trainer: RunTrainer, compute: Compute) -> Run | None:
    folder, record = setup.folder, Record(setup, compute, trainer.stages)
    for warning in record.unread():
        trainer.say(f"Warning: {warning}")
    compiled, start = compute.kernels.compile_seconds, trainer.clock()
    job.fit(trainer)
    fitted = trainer.clock()
    # From here on a crash loses nothing: the model is saved, or if one is there, a checkpoint.
    occupied = (folder.path / MODEL).exists()
    trainer.release(save=occupied)
    if record.reason == "interrupted" and folder.replacing:
        return None
    if not occupied:
        write_model(folder.path / MODEL, job.stored())
    result = job.result()
    record.earlier_seconds = trainer.earlier_seconds
    record.seconds = {
        "fit": fitted - start + trainer.earlier_seconds,
        "compile": compute.kernels.compile_seconds - compiled,
        "score": trainer.clock() - fitted,
    }
    report = write_run(record, result)
    if record.reason != "interrupted":
        folder.finish()
    return Run(folder.path, report)
