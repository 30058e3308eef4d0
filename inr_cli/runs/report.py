"""The one writer of a run folder's files."""

import base64
import json
import platform
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from inr_cli.formats import yamlfile
from inr_cli.formats.files import write_text
from inr_cli.formats.models import MODEL_NAME, write_model
from inr_cli.formats.sheets import write_csv
from inr_cli.kernels.compute import Compute
from inr_cli.runs import pages, scores
from inr_cli.runs.folder import REPORT, RunFolder
from inr_cli.runs.scores import Report, strict
from inr_cli.solvers.loop import Stage
from inr_cli.tasks.base import Result, RunSettings
from inr_cli.version import __version__

SCHEMA = 1
_ALWAYS = ("psnr", "ssim", "mse", "data_range")  # null where a task has none


@dataclass
class Record:
    """What the runner knows about a run, beside the task's result."""

    task: str
    path: Path
    digest: str
    settings: RunSettings
    compute: Compute
    started: float  # on `time.perf_counter`, less any time spent before resuming
    stages: list[Stage] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)


@cache
def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numba", "numpy")}
    return {"inrfit": __version__, "python": platform.python_version(), **libraries}


def write_run(folder: RunFolder, record: Record, result: Result) -> Report:
    """The model goes first, as the hardest thing to make again; the report marks the end."""
    start, path = time.perf_counter(), folder.path
    folder.clear()
    result.stored.meta["model"] = strict(result.model)
    write_model(path / MODEL_NAME, result.stored)
    config = yamlfile.dump({"task": record.task, **record.settings.model_dump(mode="json")})
    write_text(path / "config.yaml", config)
    write_csv(path / "history.csv", _history(record.stages))
    written = result.write(path)
    title = f"{record.path.name}: {result.model['name']}, {result.model['parameters']:,} parameters"
    figure = pages.write_figure(
        path / "summary.png", lambda f: result.draw(f, record.stages), title
    )
    now = time.perf_counter()
    record.seconds |= {"write": now - start, "total": now - record.started}
    report = strict(_report(folder, record, result, written))
    text = json.dumps(report, indent=2, allow_nan=False) + "\n"
    header, rows = scores.scores(report)
    pages.write_page(
        path / "report.html",
        "report.html",
        title=title,
        report=report,
        figure=base64.b64encode(figure).decode(),
        header=header,
        rows=rows,
        facts=scores.facts(report),
        config=config,
        json=text,
    )
    write_text(path / REPORT, text)
    return report


def _history(stages: list[Stage]) -> Iterator[dict[str, Any]]:
    elapsed = 0.0
    for stage in stages:
        for step, seconds, loss in stage.outcome.history:
            row = {"stage": stage.name, "step": step, "seconds": round(elapsed + seconds, 4)}
            yield row | {"loss": loss, stage.display.key: stage.display.value(loss)}
        elapsed += stage.outcome.seconds


def _report(folder: RunFolder, record: Record, result: Result, written: dict[str, Any]) -> Report:
    reasons = [stage.outcome.reason for stage in record.stages]
    reason = next((bad for bad in ("interrupted", "diverged") if bad in reasons), reasons[-1])
    steps, failure = sum(stage.outcome.steps for stage in record.stages), result.failure
    if reason == "diverged":
        failure = f"The fit diverged at step {steps:,}; the best weights before that were saved."
        failure += " Lower the learning rate."
    return {
        "schema": SCHEMA,
        "task": record.task,
        "id": folder.id,
        "input": {"path": str(record.path), "sha256": record.digest, "shape": result.shape},
        "model": result.model | {"bytes": (folder.path / MODEL_NAME).stat().st_size},
        "metrics": result.metrics | {key: result.metrics.get(key) for key in _ALWAYS},
        "written": {"psnr": None, "exact": False} | written,
        "baselines": result.baselines,
        "stop_reason": reason,
        "failure": failure,
        "steps": steps,
        "seconds": record.seconds,
        "device": str(record.compute.device),
        "backend": record.compute.kernels.name,
        "threads": record.compute.threads,
        "seed": record.settings.seed,
        "versions": versions(),
        "warnings": result.warnings + record.compute.warnings(),
        **result.extra,
    }
