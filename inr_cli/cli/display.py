"""What the terminal shows. Results go to standard output, and all else to standard error."""

import json
import sys
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
from rich.table import Table
from rich.text import Text

from inr_cli.runs import scores
from inr_cli.runs.listener import Listener

if TYPE_CHECKING:
    from inr_cli.loop import Stage
    from inr_cli.runs.setup import Run

_FIRST_LINE = 3.0  # seconds
_LOG_SECONDS = 15  # between two lines of progress, where there is no terminal for a bar


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit at once, with 1


def console(stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return _Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def plain(text: object, style: str = "") -> Text:
    """Text that carries neither Rich's markup nor a terminal's control codes."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text)), style)


def tell(text: str, style: str = "") -> None:
    with suppress(OSError):  # the terminal may be gone, and the fit must still be saved
        console(stderr=True).print(plain(text, style), soft_wrap=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False), flush=True)


def print_failure(task: str, path: object, failure: str) -> None:
    """The line of JSON for an outcome that has no report."""
    source = {"path": None if path is None else str(path)}
    line = {"schema": 1, "task": task, "input": source, "failure": failure}
    print_json(line | {"reached_target": None, "reused": False})


def print_report(run: "Run", path: object) -> None:
    """`path` is the input as it was named this time."""
    more = {"reached_target": run.reached_target, "reused": run.reused, "folder": str(run.folder)}
    print_json(run.report | {"input": run.report["input"] | {"path": str(path)}} | more)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], numbers: bool = True) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for k, name in enumerate(header):
        table.add_column(plain(name), justify="right" if k and numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console().print(table)


def print_facts(facts: Iterable[tuple[str, object]]) -> None:
    facts = list(facts)
    width = max(len(name) for name, _ in facts) + 2
    for name, text in facts:
        console().print(plain(name.ljust(width), "dim") + plain(text), soft_wrap=True)


def print_run(run: "Run", path: object, as_json: bool, said: Container[str] = ()) -> None:
    """`said` holds the lines shown during the fit, which are not repeated."""
    report = run.report
    if run.reused:
        tell(f"{run.folder} is already finished, so nothing was fitted. --force fits it again.")
    for line in (f"Warning: {warning}" for warning in report["warnings"]):
        if line not in said:
            tell(line, "yellow")
    if as_json:
        print_report(run, path)
    else:
        header, rows = scores.scores(report)
        if rows:
            print_table(header, rows)
            console().print()
        print_facts([*scores.facts(report), ("folder", run.folder)])
    if report.get("failure"):
        tell(f"Error: {report['failure']}", "red")


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Bar(Listener):
    """A progress bar on a terminal, and an occasional line in a log."""

    def __init__(self, quiet: bool, inputs: int = 1) -> None:
        self.quiet, self._console = quiet, console(stderr=True)
        text = [TextColumn(f"{{task.fields[{name}]}}", markup=False) for name in ("name", "status")]
        hidden = quiet or not self._console.is_terminal
        self._bar = Progress(
            text[0],
            BarColumn(),
            text[1],
            console=self._console,
            transient=True,
            disable=hidden,
            redirect_stdout=False,
        )
        self._inputs = inputs
        self.said: set[str] = set()
        self._all = self._bar.add_task("", total=1, name="inputs", status="", visible=inputs > 1)
        self._fit = self._bar.add_task("", total=1, name="starting", status="", visible=inputs == 1)
        self._next_line = {self._all: _FIRST_LINE, self._fit: _FIRST_LINE}

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            with suppress(OSError):
                self._bar.stop()

    def say(self, text: str) -> None:
        if not self.quiet:
            self.said.add(text)
            self.warn(text, "yellow" if text.startswith("Warning:") else "")

    def warn(self, text: str, style: str = "yellow") -> None:
        with suppress(OSError):
            self._console.print(plain(text, style), soft_wrap=True)

    def progress(self, stage: "Stage") -> None:
        outcome = stage.outcome
        if len(outcome.history) == 1:  # a new stage, with a clock of its own
            self._next_line[self._fit] = _FIRST_LINE
        status = f"step {outcome.steps:,}  {stage.display.text(outcome.loss)}"
        self._show(self._fit, stage.name, outcome.fraction, outcome.seconds, status)

    def count(self, ended: int, reused: int, failed: int, seconds: float) -> None:
        """A batch's progress. Finished runs took no time, so they say nothing about the rest."""
        status = f"{ended:,} of {self._inputs:,}" + (f", {failed:,} failed" if failed else "")
        self._show(
            self._all, "inputs", (ended - reused) / max(1, self._inputs - reused), seconds, status
        )

    def _show(self, task: TaskID, name: str, fraction: float, seconds: float, status: str) -> None:
        if fraction > 0:
            status += f"  {duration(seconds * (1 - fraction) / fraction)} left"
        self._bar.update(task, completed=fraction, name=name, status=status, visible=True)
        if self._bar.disable and seconds > self._next_line[task]:
            self._next_line[task] = seconds + _LOG_SECONDS
            self.say(f"{name}: {fraction:.0%}  {status}")
