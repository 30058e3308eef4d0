"""How a run speaks to whoever started it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from inr_cli.loop import Stage


class Listener:
    """Hears how a run is going. This one says nothing; the command line's draws a progress bar."""

    raised = False  # an error, which is then the caller's own and no fault of the device

    def say(self, text: str) -> None:
        pass

    def progress(self, stage: "Stage") -> None:
        pass


class Status(NamedTuple):
    """Where a fit stands."""

    stage: str
    step: int
    seconds: float
    loss: float
    fraction: float  # of the stage, from 0 to 1


class Callback(Listener):
    def __init__(self, function: Callable[[Status], object], also: Listener | None) -> None:
        self.function, self.also = function, also or Listener()

    def say(self, text: str) -> None:
        self.also.say(text)

    def progress(self, stage: "Stage") -> None:
        now = stage.outcome
        try:
            self.function(Status(stage.name, now.steps, now.seconds, now.loss, now.fraction))
        except Exception:
            self.raised = True
            raise
        self.also.progress(stage)
