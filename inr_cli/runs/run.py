"""One run, from its request to its report. A finished one is found without loading torch."""

from inr_cli.fields.models import allowing_plugin
from inr_cli.runs.listener import Listener
from inr_cli.runs.setup import Request, Run, Setup


class Interrupted(KeyboardInterrupt):
    """A signal ended a fit. `run` is the best result so far, unless a finished run was kept."""

    def __init__(self, run: Run | None, signal: int) -> None:
        super().__init__(run, signal)
        self.run, self.signal = run, signal


def execute(request: Request, listener: Listener | None = None) -> Run:
    with allowing_plugin(request.plugin):
        return _execute(request, listener or Listener())


def _execute(request: Request, listener: Listener) -> Run:
    setup = Setup(request)
    if run := setup.finished(listener):
        return run
    if (
        request.save and not request.wait
    ):  # fail early; the check that counts is the one under the lock
        setup.folder.check(setup.guard)
    from inr_cli.runs.fitting import fit_and_write

    outcome, signal = fit_and_write(setup, listener)
    if signal:
        raise Interrupted(outcome, signal)
    assert outcome is not None
    return outcome
