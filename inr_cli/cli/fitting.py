"""From a fitting command's flags to its runs and its exit code."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import inr_cli
from inr_cli.cli.batch import run_batch
from inr_cli.cli.flags import fit_options
from inr_cli.errors import InputError

if TYPE_CHECKING:
    from inr_cli.runs.setup import Run


def fit_one(task: str, path: Path, flags: dict[str, Any]) -> "Run":
    """Fit one input and print its report. A flag's name is its setting's (dotted) key."""
    from inr_cli.cli import display
    from inr_cli.runs.run import Interrupted

    options = fit_options(flags)
    try:
        with display.Bar(flags["quiet"]) as bar:
            run = inr_cli.fit(
                task, path, out=flags["out"], listener=bar, **options.pop("flags"), **options
            )
    except Interrupted as stop:
        if stop.run:
            display.print_run(stop.run, path, flags["json"], bar.said)
        elif flags["json"]:
            display.print_failure(task, path, "Interrupted.")
        kept = "The best result so far is saved" if stop.run else "The earlier run is kept"
        display.tell(f"Interrupted. {kept}; the same command resumes.")
        raise typer.Exit(128 + stop.signal) from None
    except Exception as error:
        error.run = task, path  # type: ignore[attr-defined]  # for its line of JSON
        raise
    display.print_run(run, path, flags["json"], bar.said)
    if run.report.get("failure"):
        raise typer.Exit(1)
    return run


def fit_inputs(task: str, inputs: Sequence[Path], flags: dict[str, Any]) -> None:
    """One file is one run. Several, a folder or a pattern are a batch."""
    from inr_cli.cli.display import tell
    from inr_cli.runs.inputs import expand
    from inr_cli.runs.setup import Request
    from inr_cli.runs.truths import paired

    notes: list[str] = []
    paths = expand(task, inputs, flags["out_root"] or Path("runs"), notes)
    for note in notes:
        tell(f"Warning: {note}", "yellow")
    if flags["out"] and len(paths) > 1:
        raise InputError(
            f"--out is one input's folder, and there are {len(paths)}. Use --out-root."
        )
    batch_flags = flags["shard"] or flags["slurm"]
    if flags["out"] and batch_flags:
        raise InputError("--shard and --slurm write into --out-root, not --out.")
    if flags["out"] or (len(paths) == 1 and paths == list(inputs) and not batch_flags):
        fit_one(task, paths[0], flags)
        return
    options = fit_options(flags)
    run_batch(paired([Request(task, path, **options) for path in paths]), flags)
