"""Several models on one input, on equal terms: the same budget, limits and seeds."""

import json
import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError, unknown
from inr_cli.formats.files import write_text
from inr_cli.formats.folders import digest
from inr_cli.formats.guard import Guard
from inr_cli.formats.ownership import COMPARISON_FILES, own_files
from inr_cli.formats.sheets import write_csv
from inr_cli.kernels.compute import select
from inr_cli.runs import pages, scores
from inr_cli.runs.compare_figure import draw
from inr_cli.runs.folder import default_name, identity
from inr_cli.runs.listener import Listener
from inr_cli.runs.run import execute
from inr_cli.runs.setup import Request, Run
from inr_cli.tasks.registry import TASKS, find_task

Row = dict[str, Any]


def _on_equal_terms(base: Request, models: list[str], seeds: int) -> dict[str, list[Request]]:
    comparison = find_task(base.task).comparison
    if comparison is None:
        raise unknown(
            "task to compare on", base.task, [t for t in TASKS if find_task(t).comparison]
        )
    shared = dict(base.settings)
    if base.preset is None or comparison.budget_with_presets:
        shared = {**comparison.budget, **shared}

    def request(model: str, **flags: Any) -> Request:
        return replace(base, settings=shared, flags={**base.flags, "model": model, **flags})

    resolved = [request(model).resolved() for model in models]
    if any(getattr(settings, "single", False) for settings in resolved):
        shared["single"] = True  # one model that has no tiles decides for all
    first = resolved[0].seed
    return {model: [request(model, seed=first + k) for k in range(seeds)] for model in models}


def _summary(name: str, runs: list[Run], headline: tuple[str, ...]) -> Row:
    reports = [run.report for run in runs]
    row: Row = {"model": name, "parameters": reports[0]["model"]["parameters"], "seeds": len(runs)}
    row["steps"] = round(statistics.mean(report["steps"] for report in reports))
    row["seconds"] = statistics.mean(report["seconds"]["fit"] for report in reports)
    for key in headline:
        values = [report["metrics"].get(key) for report in reports]
        if all(isinstance(value, float) for value in values):
            row[key] = statistics.mean(values)
            row[f"{key}_sd"] = statistics.stdev(values) if len(values) > 1 else None
    return row | {"failed": sum(bool(report.get("failure")) for report in reports)}


def compare(base: Request, models: list[str], seeds: int, listener: Listener) -> tuple[Path, Row]:
    """Runs one at a time, so that the timings are comparable. Returns the folder and the table."""
    if not models or len(set(models)) < len(models):
        raise InputError("--models takes different names with commas, such as lrnn,siren.")
    task, requests = find_task(base.task), _on_equal_terms(base, models, seeds)
    every = [request.resolved() for each in requests.values() for request in each]
    content = digest(base.input) + "".join(identity(base.task, "", every))
    name = default_name(base.input, "compare", identity(base.task, content, [base.resolved()])[0])
    folder = base.out or base.out_root / name
    sheet, picture, summary = paths = [folder / name for name in COMPARISON_FILES]
    Guard([base.input, *every[0].other_inputs()], base.force).chosen(paths, own_files(folder))
    for each in requests.values():  # a model that is refused should not come up after an hour
        task.prepare(base.input, each[0].resolved(), select(base.device))
    runs: dict[str, list[Run]] = {model: [] for model in models}
    for model, each in requests.items():
        for request in each:
            listener.say(f"{model}, seed {request.flags['seed']}")
            runs[model].append(execute(replace(request, out=None, out_root=folder), listener))
    baselines = runs[models[0]][0].report["baselines"]
    table: Row = {
        "schema": 1,
        "task": base.task,
        "input": str(base.input),
        "models": [_summary(model, each, task.headline) for model, each in runs.items()],
        "baselines": [
            {"model": key} | {k: v[k] for k in task.headline if k in v}
            for key, v in baselines.items()
        ],
        "runs": {model: [run.folder.name for run in each] for model, each in runs.items()},
    }
    # The summary goes first, since it marks the others as inrfit's own.
    write_text(summary, json.dumps(table, indent=2, allow_nan=False) + "\n")
    write_csv(sheet, [*table["models"], *table["baselines"]])
    pages.write_figure(
        picture, lambda f: draw(f, task, base.input, every[0], runs), base.input.name
    )
    return folder, table


def as_text(table: Row) -> tuple[list[str], list[list[str]]]:
    rows = [*table["models"], *table["baselines"]]
    headline = find_task(table["task"]).headline
    keys = ["parameters", "steps", "seconds", *(key for key in headline if key in rows[0])]

    def cell(row: Row, key: str) -> str:
        text, spread = scores.number(key, row.get(key)), row.get(f"{key}_sd")
        text = f"{row[key]:.1f}" if key == "seconds" and key in row else text
        if spread is None:
            return text
        return f"{text} ± {scores.number(key, spread).removesuffix(' dB')}"

    names = [
        f"{row['model']} (failed)" if row["failed"] else row["model"] for row in table["models"]
    ]
    names += [scores.label(row["model"]) for row in table["baselines"]]
    return ["model", *map(scores.label, keys)], [
        [name, *(cell(row, key) for key in keys)] for name, row in zip(names, rows, strict=True)
    ]
