"""What the commands that apply a Linearizer or a Vector Network share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from typer import Option

from inr_cli.errors import InputError


def option(metavar: str, text: str, **more: Any) -> Any:
    return Option(metavar=metavar, help=text, **more)


def open_model(path: Path, task: str, flags: dict[str, Any]) -> Any:
    from inr_cli.formats.models import MODEL_NAME, read_model, rebuilding
    from inr_cli.kernels.compute import select
    from inr_cli.tasks.registry import find_task

    if path.is_dir() and not (path / MODEL_NAME).exists():
        raise InputError(f"{path} holds no model. Fit one with 'inrfit {task} fit', and give that.")
    stored, compute = read_model(path, task), select(flags["device"], "reference", flags["threads"])
    with rebuilding(path):
        return find_task(task).open(stored, compute)


def check_outputs(
    outputs: Iterable[Path | None], suffixes: Sequence[str], inputs: Iterable[Path | None]
) -> None:
    """Refuse a name before the work is done, and never write over an input."""
    taken = [path.resolve() for path in inputs if path]
    for path in filter(None, outputs):
        if path.suffix.lower() not in suffixes:
            raise InputError(f"Cannot write {path}. End its name in {' or '.join(suffixes)}.")
        if path.resolve() in taken:
            raise InputError(f"{path} is named twice, and would be overwritten. Choose another.")
        taken.append(path.resolve())


def print_summary(summary: dict[str, Any], as_json: bool) -> None:
    from inr_cli.cli import display
    from inr_cli.runs import scores
    from inr_cli.runs.report import strict

    summary = strict({"warnings": [], **summary})
    for warning in summary["warnings"]:
        display.tell(f"Warning: {warning}", "yellow")
    if as_json:
        display.print_json(summary)
        return
    shown = {
        k: v for k, v in scores.flatten(summary).items() if v is not None and k != "data_range"
    }
    display.print_facts((scores.label(k), scores.number(k, v)) for k, v in shown.items())
