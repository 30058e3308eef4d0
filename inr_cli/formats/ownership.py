"""Which files in a folder are the results of a run, a batch or a comparison."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from inr_cli.formats import migrations
from inr_cli.formats.migrations import Document

MODEL, REPORT, CHECKPOINT = "model.safetensors", "report.json", "checkpoint.safetensors"
CONFIG, HISTORY = "config.yaml", "history.csv"
FIGURES = ("summary.png", "report.html")
LIVE = "live.html"  # beside the figures, where report.html cannot hold it
RUN_FILES = (MODEL, CONFIG, HISTORY, *FIGURES, LIVE, REPORT)  # of every task
UNFINISHED = ".unfinished"  # a run under way: its identity, and the files that it may write
LEDGER, BATCH_FILES = ".results.json", ("results.csv", "index.html")
COMPARISON_FILES = ("compare.csv", "compare.md", "compare.tex", "compare.png", "compare.json")
_NOT_OURS = (OSError, ValueError, LookupError, TypeError, AttributeError)


def _read_summary(path: Path, migration: Callable[[Document], Document]) -> Document:
    with suppress(*_NOT_OURS):
        found = json.loads(path.read_bytes())
        if {"schema", "task"} <= found.keys():
            return migration(found)
    return {}


def read_report(folder: Path) -> Document:
    """The report that inrfit wrote there, or else nothing."""
    return _read_summary(folder / REPORT, migrations.report)


def read_comparison(folder: Path) -> Document:
    return _read_summary(folder / COMPARISON_FILES[-1], migrations.comparison)


def unfinished(folder: Path) -> Document:
    """The marker of a run under way there, or else nothing."""
    with suppress(*_NOT_OURS):
        return migrations.marker((folder / UNFINISHED).read_text(encoding="utf-8"))
    return {}


def matching(folder: Path, patterns: list[str]) -> set[Path]:
    """The existing files. No pattern reaches out of the folder, whoever wrote it."""
    inside = (
        p for p in patterns if p and not Path(p).anchor and ".." not in PurePosixPath(p).parts
    )
    return {path for pattern in inside for path in folder.glob(pattern) if not path.is_dir()}


def run_files(folder: Path) -> set[Path]:
    names = list(read_report(folder).get("files", []))
    if marker := unfinished(folder):
        names += [CHECKPOINT, *marker["files"]]
    return matching(folder, names)


def own_files(folder: Path) -> set[Path]:
    names: list[str] = []
    with suppress(OSError):  # a folder that cannot be entered
        if (folder / LEDGER).exists():
            names += [*BATCH_FILES, "slurm-logs/*"]
    if summary := read_comparison(folder):
        names += summary["files"]
    return run_files(folder) | matching(folder, names)
