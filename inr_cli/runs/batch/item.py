"""One input of a batch, which succeeds or fails alone."""

from dataclasses import dataclass

from inr_cli.errors import explain
from inr_cli.runs.listener import Listener
from inr_cli.runs.run import Interrupted, execute
from inr_cli.runs.setup import Request, Run


@dataclass(frozen=True)
class Item:
    request: Request
    run: Run | None = None
    error: str | None = None
    signal: int | None = None  # that interrupted it

    @property
    def problem(self) -> str | None:
        return self.error or (self.run.report.get("failure") if self.run else None)

    @property
    def status(self) -> str:
        if self.problem:
            return "failed"
        unfinished = self.run is None or self.run.report["stop_reason"] == "interrupted"
        return "interrupted" if unfinished else "done"

    @property
    def reached_target(self) -> bool | None:
        return self.run.reached_target if self.run else None


def attempt(request: Request, listener: Listener | None = None) -> Item:
    try:
        return Item(request, execute(request, listener))
    except Interrupted as stop:
        return Item(request, stop.run, signal=stop.signal)
    except Exception as error:
        return Item(request, error=explain(error))
