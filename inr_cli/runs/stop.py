"""Signals as a request to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Stop:
    """Turns the first signal into a request to stop. A second Ctrl-C ends the run."""

    def __init__(self) -> None:
        self.signal: int | None = None

    def _handle(self, number: int, _: Any) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = self.signal or number

    @contextmanager
    def listening(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        # An ignored SIGHUP stays ignored, as nohup asks.
        ignored = {n for n in _SIGNALS[2:] if signal.getsignal(n) == signal.SIG_IGN}
        numbers = set(_SIGNALS) - ignored if main else set()
        previous = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
