"""How a run speaks to whoever started it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inr_cli.solvers.loop import Stage


class Listener:
    """Hears how a run is going. This one says nothing; the command line's draws a progress bar."""

    def say(self, text: str) -> None:
        pass

    def progress(self, stage: "Stage") -> None:
        pass
