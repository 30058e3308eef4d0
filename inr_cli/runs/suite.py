"""`inrfit compare suite`: a comparison for each column of a file, and one table of them all."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from inr_cli.errors import InputError, unknown
from inr_cli.formats.files import write_text
from inr_cli.formats.guard import Guard
from inr_cli.formats.migrations import FORMAT
from inr_cli.formats.ownership import COMPARISON_FILES, own_files
from inr_cli.formats.sheets import write_csv
from inr_cli.formats.yamlfile import read_mapping
from inr_cli.runs import compare_table, scores
from inr_cli.runs.batch.manifest import OneOrMore, preset_in
from inr_cli.runs.compare import Count, ModelComparison
from inr_cli.runs.compare_summary import HELD_OUT, Row
from inr_cli.runs.folder import default_name, hashed
from inr_cli.runs.listener import Listener
from inr_cli.runs.resolve import explain_invalid
from inr_cli.runs.setup import FILE_SETTINGS, Request
from inr_cli.settings import Settings
from inr_cli.tasks.registry import find_task

_FILES = tuple(name for name in COMPARISON_FILES if not name.endswith(".png"))


class Column(Settings):
    task: str
    inputs: OneOrMore[Path]
    truth: Path | None = None
    preset: str | None = None
    settings: dict[str, Any] = Field({})
    score: str | None = None  # None: the task's first that every run has

    def scores(self) -> tuple[str, ...]:
        known = (*find_task(self.task).headline, *HELD_OUT)
        if self.score and self.score not in known:
            raise unknown("score", self.score, known)
        return (self.score,) if self.score else known


def _read(path: Path) -> dict[str, Column]:
    document = read_mapping(path)
    if document.keys() != {"columns"} or not isinstance(entries := document["columns"], dict):
        raise InputError(
            f"{path} must hold only 'columns', with a task and inputs under each name."
        )
    if not entries:
        raise InputError(f"{path} has no columns. Add one.")
    columns = {}
    for name, entry in entries.items():
        try:
            columns[str(name)] = Column.model_validate(entry)
        except ValidationError as error:
            raise explain_invalid(error, Column, f"the column '{name}' of {path}") from None
    return columns


def _request(base: Request, column: Column, out: Path) -> Request:
    """Paths start from the file's folder. The command's own settings win, where a task has them."""
    folder, own = base.input.parent, dict(column.settings)
    own |= {"truth": str(column.truth)} if column.truth else {}
    for key in own.keys() & {*FILE_SETTINGS, "reference", "init"}:
        path = folder / Path(str(own[key])).expanduser()
        own[key] = str(path) if key != "angles" or path.is_file() else own[key]
    fields = find_task(column.task).settings.model_fields
    return replace(
        base,
        task=column.task,
        preset=base.preset or preset_in(folder, column.task, column.preset),
        settings=own | {k: v for k, v in base.settings.items() if k.partition(".")[0] in fields},
        flags={key: value for key, value in base.flags.items() if key in fields},
        out=out,
    )


class Suite:
    """It checks every column before the first fit."""

    def __init__(self, base: Request, models: list[str], seeds: int, direct: bool) -> None:
        """`base.input` is the file."""
        self.source, self.models, self.columns = base.input, models, _read(base.input)
        self.id = hashed(str(base.input.absolute()))
        self.folder = base.out or base.out_root / default_name(base.input, "compare", self.id)
        guard = Guard([base.input], base.force)
        guard.chosen([self.folder / name for name in _FILES], own_files(self.folder))
        self.comparisons: dict[str, ModelComparison] = {}
        for name, column in self.columns.items():
            inputs = [base.input.parent / path.expanduser() for path in column.inputs]
            try:
                column.scores()
                request = replace(_request(base, column, self._subfolder(name)), input=inputs[0])
                self.comparisons[name] = ModelComparison(request, inputs, models, seeds, direct)
            except InputError as error:
                raise InputError(f"In the column '{name}': {error}") from error
        self._check_used(base)
        each = self.comparisons.values()
        self.notes = [note for comparison in each for note in comparison.notes]
        self.requests = [request for comparison in each for request in comparison.requests]

    def _subfolder(self, name: str) -> Path:
        taken = {each.folder.name for each in self.comparisons.values()}
        plain = re.sub(r"\W+", "_", name.lower())[:40].strip("_") or "column"
        return self.folder / (f"{plain}-{hashed(name)[:8]}" if plain in taken else plain)

    def _check_used(self, base: Request) -> None:
        schemas = [find_task(column.task).settings for column in self.columns.values()]
        fields = {key for schema in schemas for key in schema.model_fields}
        for key in (*base.settings, *base.flags):
            if key.partition(".")[0] not in fields:
                raise unknown("setting", key, fields)

    def run(self, jobs: int, listener: Listener, count: Count) -> Row:
        """Fit what is not finished yet, write the table, and return it."""
        tables, tally = {}, _Tally(count)
        for name, comparison in self.comparisons.items():
            tables[name] = comparison.run(jobs, listener, tally.of_next())
        table = self._joined(tables)
        sheet, markdown, latex, summary = (self.folder / name for name in _FILES)
        write_text(summary, json.dumps(table, indent=2, allow_nan=False) + "\n")
        write_csv(sheet, map(_flat, [*table["models"], *table["baselines"]]))
        write_text(markdown, compare_table.as_markdown(table))
        write_text(latex, compare_table.as_latex(table))
        return table

    def _joined(self, tables: dict[str, Row]) -> Row:
        columns, rows = {}, dict[str, dict[str, Row]](models={}, baselines={})
        for name, table in tables.items():
            first, keys = table["models"][0], self.columns[name].scores()
            key = next((key for key in keys if key in first), keys[0])
            columns[name] = {"task": table["task"], "score": key, "inputs": first["inputs"]}
            columns[name] |= {"seeds": first["seeds"], "folder": self.comparisons[name].folder.name}
            for kind, by_model in rows.items():
                for row in (row for row in table[kind] if kind == "models" or key in row):
                    joined = by_model.setdefault(row["model"], {"model": row["model"], "cells": {}})
                    joined["cells"][name] = row
        notes = [f"{name}: {note}" for name, table in tables.items() for note in table["notes"]]
        return {
            "schema": 1,
            "format": FORMAT,
            "task": "suite",
            "id": self.id,
            "input": str(self.source),
            "files": list(_FILES),
            "columns": columns,
            **{kind: list(by_model.values()) for kind, by_model in rows.items()},
            "notes": notes,
            "failures": [failure for table in tables.values() for failure in table["failures"]],
        }


def _flat(row: Row) -> Row:
    """With a key COLUMN.FIGURE for every figure."""
    cells = scores.flatten(row["cells"])
    return {"model": row["model"]} | {k: v for k, v in cells.items() if not k.endswith(".model")}


class _Tally:
    """Adds each comparison's counts to those of the ones before it."""

    def __init__(self, count: Callable[..., None]) -> None:
        self.count, self.total = count, [0.0] * 4

    def of_next(self) -> Count:
        before = self.total

        def count(*own: float) -> None:
            self.total = [a + b for a, b in zip(before, own, strict=True)]
            self.count(*map(int, self.total[:3]), self.total[3])

        return count
