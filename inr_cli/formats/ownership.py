"""Which files in a folder are the results of a run, a batch or a comparison."""

import json
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

MODEL, REPORT, CHECKPOINT = "model.safetensors", "report.json", "checkpoint.safetensors"
CONFIG, HISTORY = "config.yaml", "history.csv"
FIGURES = ("summary.png", "report.html")
RUN_FILES = (MODEL, CONFIG, HISTORY, *FIGURES, REPORT)  # of every task
UNFINISHED = ".unfinished"  # a run under way: its id, then the files that it may write, a line each
LEDGER, BATCH_FILES = ".results.json", ("results.csv", "index.html")
COMPARISON_FILES = ("compare.csv", "compare.md", "compare.tex", "compare.png", "compare.json")
_COMPARISON_IN_VERSION_1 = ("compare.csv", "compare.png", "compare.json")

# A report of version 1 names only its main result.
_MORE_IN_VERSION_1 = {
    "ct": ["reconstruction.tif", "reconstruction.png", "fbp.npy", "tv.npy"],
    "linearizer": ["previews/[01][0-9]0.png"],
}


def read_summary(path: Path) -> dict[str, Any]:
    """A report.json or compare.json that inrfit wrote, or else nothing."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) and {"schema", "task"} <= found.keys() else {}


def unfinished(folder: Path) -> list[str]:
    with suppress(OSError, ValueError):
        return (folder / UNFINISHED).read_text(encoding="utf-8").splitlines()
    return []


def matching(folder: Path, patterns: list[str]) -> set[Path]:
    """The existing files. No pattern reaches out of the folder, whoever wrote it."""
    inside = (
        p for p in patterns if p and not Path(p).anchor and ".." not in PurePosixPath(p).parts
    )
    return {path for pattern in inside for path in folder.glob(pattern) if not path.is_dir()}


def run_files(folder: Path) -> set[Path]:
    names: list[str] = []
    if report := read_summary(folder / REPORT):
        names += report.get("files") or _version_1_names(report)
    if marker := unfinished(folder):
        names += [CHECKPOINT, *(marker[1:] or _MORE_IN_VERSION_1["linearizer"])]
    return matching(folder, names)


def _version_1_names(report: dict[str, Any]) -> list[str]:
    names = [*RUN_FILES, report.get("written", {}).get("file", "")]
    names += _MORE_IN_VERSION_1.get(report["task"], [])
    return [*names, "sinogram.npy"] if "simulation" in report.get("scan", {}) else names


def own_files(folder: Path) -> set[Path]:
    names: list[str] = []
    with suppress(OSError):  # a folder that cannot be entered
        if (folder / LEDGER).exists():
            names += [*BATCH_FILES, "slurm-logs/*"]
    if summary := read_summary(folder / COMPARISON_FILES[-1]):
        names += COMPARISON_FILES if "files" in summary else _COMPARISON_IN_VERSION_1
    return run_files(folder) | matching(folder, names)
