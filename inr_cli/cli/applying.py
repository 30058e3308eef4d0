"""What the commands that apply a Linearizer or a Vector Network share."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError


def open_model(path: Path, task: str, flags: dict[str, Any]) -> Any:
    from inr_cli.formats.models import model_file, read_model, rebuilding
    from inr_cli.kernels.compute import select
    from inr_cli.tasks.registry import find_task

    if path.is_dir() and not model_file(path).exists():
        raise InputError(f"{path} holds no model. Fit one with 'inrfit {task} fit', and give that.")
    stored, compute = read_model(path, task), select(flags["device"], "reference", flags["threads"])
    compute.configure()  # the process is the command's own
    with rebuilding(path):
        return find_task(task).open(stored, compute)


def check_outputs(
    outputs: Iterable[Path | None], suffixes: Sequence[str], inputs: Iterable[Path | None]
) -> None:
    from inr_cli.formats.guard import Guard

    Guard(inputs).named(outputs, suffixes)


def print_summary(summary: dict[str, Any], as_json: bool) -> None:
    from inr_cli.cli import display
    from inr_cli.runs import scores
    from inr_cli.runs.scores import strict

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
