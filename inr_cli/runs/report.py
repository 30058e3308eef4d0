"""The one writer of a run folder's files."""

import base64
import json
import math
import platform
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from inr_cli import metrics
from inr_cli.errors import InrError
from inr_cli.formats import yamlfile
from inr_cli.formats.files import write_text
from inr_cli.formats.folders import digest
from inr_cli.formats.migrations import FORMAT
from inr_cli.formats.models import write_model
from inr_cli.formats.ownership import CONFIG, FIGURES, HISTORY, LIVE, MODEL, REPORT
from inr_cli.formats.sheets import write_csv
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Reason, Stage
from inr_cli.runs import pages, scores
from inr_cli.runs.live import Live
from inr_cli.runs.scores import Report, strict
from inr_cli.runs.setup import Setup
from inr_cli.tasks.base import Result
from inr_cli.version import __version__

SCHEMA = 1
_GOOD_FILE, _MOST_LOST = 40.0, 10.0  # dB; down to the first, rounding and codecs may take any toll
_MOST_HELD, _MOST_LINKED = 1_500_000, 32_000_000  # bytes of a model, for its live page
_ALWAYS = ("psnr", "ssim", "mse", "data_range")  # null where a task has none
_MISSED: dict[Reason | None, str] = {
    "steps": "Allow more --steps.",
    "time": "Allow more --time.",
    "converged": "The fit stopped improving: raise --params, or lower the target.",
}


@dataclass
class Record:
    """What the runner knows about a run, beside the task's result."""

    setup: Setup
    compute: Compute
    stages: list[Stage]
    earlier_seconds: float = 0.0  # spent before it was resumed
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def reason(self) -> Reason | None:
        reasons = [stage.outcome.reason for stage in self.stages]
        worst: tuple[Reason, ...] = ("interrupted", "diverged")
        return next((bad for bad in worst if bad in reasons), reasons[-1])

    @property
    def targets(self) -> dict[str, float]:
        values = {key: getattr(self.setup.settings, key) for key in self.setup.task.targets}
        return {key: value for key, value in values.items() if value is not None}

    def unread(self) -> list[str]:
        unread = self.setup.settings.unread()
        keys = sorted(unread.keys() & self.setup.given)
        return [f"The setting {key} has no effect with {unread[key]}." for key in keys]

    def missed(self) -> list[str]:
        """A warning for a target of the user's own."""
        given = [f"{key} {self.targets[key]:g}" for key in self.targets if key in self.setup.given]
        if not given or self.reason not in _MISSED:
            return []
        return [f"The target ({', '.join(given)}) was not reached. {_MISSED[self.reason]}"]


@cache
def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("torch", "numba", "numpy")}
    return {"inrfit": __version__, "python": platform.python_version(), **libraries}


def write_run(record: Record, result: Result) -> Report:
    """The files are staged, and replace an earlier run's only once they are all whole."""
    start, setup = time.perf_counter(), record.setup
    path = setup.folder.staging
    write_model(path / MODEL, result.stored)
    config = yamlfile.dump({"task": setup.request.task, **setup.settings.model_dump(mode="json")})
    write_text(path / CONFIG, config)
    write_csv(path / HISTORY, _history(record.stages))
    report = make_report(record, result, (path / MODEL).stat().st_size, result.write(path))
    _drop_if_damaged(path, report)
    figure_name, page_name = FIGURES
    pending = [REPORT]
    if setup.request.figure:
        figure = pages.write_figure(path / figure_name, *drawing(record, result, report))
        live = _live(record, result, report)
        pending.append(page_name)
    now = time.perf_counter()
    report["seconds"] |= {
        "write": now - start,
        "total": now - setup.started + record.earlier_seconds,
    }
    report["files"] = sorted([*setup.folder.new_files(), *pending])
    text = json.dumps(report, indent=2, allow_nan=False) + "\n"
    if setup.request.figure:
        header, rows = scores.scores(report)
        pages.write_page(
            path / page_name,
            "report.html",
            title=_title(report),
            report=report,
            figure=base64.b64encode(figure).decode(),
            sounds={name: base64.b64encode(wav).decode() for name, wav in result.sounds().items()},
            live=live,
            header=header,
            rows=rows,
            facts=scores.facts(report),
            config=config,
            json=text,
        )
    write_text(path / REPORT, text)
    setup.folder.commit(report["files"])
    return report


def _live(record: Record, result: Result, report: Report) -> dict[str, str]:
    """For report.html: the `page` itself, a `link` to it, or a `note` on why there is none."""
    if "field" not in result.stored.meta:
        return {}
    if report["model"]["bytes"] > _MOST_LINKED:
        return {"note": "'inrfit export RUN --out live.html' writes a page that shows it live."}
    is_held = report["model"]["bytes"] <= _MOST_HELD
    try:
        model = record.setup.task.open(result.stored, record.compute)
        page = Live(model).page(_title(report), with_still=not is_held)
    except InrError as error:
        return {"note": f"There is no live view. {error}"}
    if is_held:
        return {"page": page}
    write_text(record.setup.folder.staging / LIVE, page)
    return {"link": LIVE}


def _drop_if_damaged(folder: Path, report: Report) -> None:
    """A reconstruction that reads back far below the model's score must not pass for it."""
    model, written = report["metrics"], report["written"]
    promised = math.inf if model["mse"] == 0 else model["psnr"]
    if promised is None or written["psnr"] is None:
        return
    if written["psnr"] < min(promised, _GOOD_FILE) - _MOST_LOST:
        (folder / written["file"]).unlink()
        report["failure"] = report["failure"] or (
            f"{written['file']} read back at only {written['psnr']:.1f} dB, far below the model, "
            "and was not kept. 'inrfit render' to a .npy file gives the model's values."
        )
        report["written"] = {"psnr": None, "exact": False}


def _title(report: Report) -> str:
    model, name = report["model"], Path(report["input"]["path"]).name
    return f"{name}: {model['name']}, {model['parameters']:,} parameters"


def drawing(record: Record, result: Result, report: Report) -> tuple[Any, str, str]:
    """The arguments of `pages.as_png`."""
    return lambda figure: result.draw(figure, record.stages), _title(report), scores.caption(report)


def _history(stages: list[Stage]) -> Iterator[dict[str, Any]]:
    elapsed = 0.0
    for stage in stages:
        for step, seconds, loss in stage.outcome.history:
            row = {"stage": stage.name, "step": step, "seconds": round(elapsed + seconds, 4)}
            yield row | {"loss": loss, stage.display.key: stage.display.value(loss)}
        elapsed += stage.outcome.seconds


def make_report(record: Record, result: Result, size: int, written: dict[str, Any]) -> Report:
    """`size` is that of the model file, in bytes."""
    setup, failure = record.setup, result.failure
    steps = sum(stage.outcome.steps for stage in record.stages)
    if record.reason == "diverged":
        best = result.extra.get("best_step")
        kept = "its best weights" if best is None else f"the weights of step {best:,} of {steps:,}"
        failure = f"The fit diverged; {kept} were saved. {setup.settings.steadier()}"
    has_ssim = math.isfinite(result.metrics.get("ssim") or math.nan)
    source = setup.request.input
    stated: Report = {"path": str(source), "sha256": setup.digest, "shape": result.shape}
    stated["others_sha256"] = [digest(path) for path in setup.settings.other_inputs()]
    report = {
        "schema": SCHEMA,
        "format": FORMAT,
        "task": setup.request.task,
        **asdict(setup.folder.identity),
        "input": stated | {"bytes": None if source.is_dir() else source.stat().st_size},
        "model": result.model | {"bytes": size},
        "metrics": result.metrics | {key: result.metrics.get(key) for key in _ALWAYS},
        "written": {"psnr": None, "exact": False} | written,
        "baselines": result.baselines,
        "ssim_window": metrics.SSIM_WINDOW_TEXT if has_ssim else None,
        "stop_reason": record.reason,
        "reached_target": record.reason == "target" and not failure if record.targets else None,
        "failure": failure,
        "steps": steps,
        "seconds": record.seconds,
        "device": str(record.compute.device),
        "backend": record.compute.kernels.name,
        "threads": record.compute.threads,
        "seed": setup.settings.seed,
        "versions": versions(),
        "warnings": record.unread() + result.warnings + record.missed() + record.compute.warnings(),
        **result.extra,
    }
    return strict(report)
