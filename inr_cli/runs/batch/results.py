"""results.csv and index.html, with a row for each input and setting ever run into a folder.

Shards and Slurm jobs share them: each merges its rows into a ledger, under a lock.
"""

import json
import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from inr_cli.formats import migrations
from inr_cli.formats.files import cannot_write, write_text
from inr_cli.formats.guard import Guard
from inr_cli.formats.ownership import BATCH_FILES, LEDGER, own_files
from inr_cli.formats.sheets import write_csv
from inr_cli.runs import pages, scores
from inr_cli.runs.batch.item import Item
from inr_cli.tasks.registry import find_task

Row = dict[str, Any]
_LOCK = ".results.lock"
_SAVE_SECONDS = 30


def _key(item: Item) -> str:
    request = item.request
    parts = [
        request.task,
        str(request.input.absolute()),
        request.preset,
        {**request.settings, **request.flags},
    ]
    return json.dumps(parts, sort_keys=True, default=str)


def _row(item: Item) -> Row:
    request, given = item.request, {**item.request.settings, **item.request.flags}
    row: Row = {"input": str(request.input), "task": request.task, "status": item.status}
    row |= {
        "model": given.pop("model", None),
        "seed": given.pop("seed", None),
        "preset": request.preset,
    }
    row["settings"] = " ".join(f"{key}={value}" for key, value in scores.flatten(given).items())
    if item.run:
        report = item.run.report
        row |= {"model": report["model"]["name"], "seed": report["seed"]}
        row |= {"parameters": report["model"]["parameters"], **scores.flatten(report["metrics"])}
        row |= {"exact": report["written"]["exact"], "reached_target": item.reached_target}
        row |= {"stop_reason": report["stop_reason"], "steps": report["steps"]}
        row |= {"seconds": report["seconds"]["fit"], "folder": item.run.folder.name}
        row |= {"version": report["versions"]["inrfit"]}
    return row | {"error": item.problem}


def tally(rows: list[Row]) -> str:
    done = sum(row["status"] == "done" for row in rows)
    failed = sum(row["status"] == "failed" for row in rows)
    text = f"{done:,} done, {failed:,} failed"
    if interrupted := len(rows) - done - failed:
        text += f", {interrupted:,} interrupted"
    if all(row.get("reached_target") is None for row in rows):
        return f"{text}."
    # An input that failed before its fit counts as a miss.
    aimed = [row for row in rows if row.get("reached_target", False) is not None]
    reached = sum(bool(row.get("reached_target")) for row in aimed)
    return f"{text}; {reached:,} of {len(aimed):,} reached the target ({reached / len(aimed):.1%})."


def check_root(root: Path, guard: Guard) -> None:
    guard.chosen([root / name for name in BATCH_FILES], own_files(root))


class Results:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.rows: dict[str, Row] = {}
        self.save()  # a folder that cannot be written fails now, before any fit

    def add(self, item: Item) -> None:
        self.rows[_key(item)] = _row(item)
        if time.monotonic() > self._next_save:
            self.save()

    def _earlier(self) -> dict[str, Row]:
        """The ledger, less the runs and the failed inputs that have been deleted since."""
        try:
            ledger = migrations.ledger(json.loads((self.root / LEDGER).read_bytes()))["rows"]
        except (OSError, ValueError):
            return {}
        paths = {
            key: self.root / row["folder"] if "folder" in row else json.loads(key)[1]
            for key, row in ledger.items()
        }
        return {key: row for key, row in ledger.items() if os.path.lexists(paths[key])}

    def save(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with FileLock(self.root / _LOCK):
                if self.rows:
                    self._write(self._earlier() | self.rows)
        except OSError as error:
            raise cannot_write(self.root, error) from error
        self._next_save = time.monotonic() + _SAVE_SECONDS

    def _write(self, ledger: dict[str, Row]) -> None:
        write_text(self.root / LEDGER, json.dumps({"format": migrations.FORMAT, "rows": ledger}))
        # One run folder can be asked for in several ways; it is listed once for each input.
        distinct = {
            (row["input"], row.get("folder") or key): row for key, row in sorted(ledger.items())
        }
        rows = list(distinct.values())
        widest = max(rows, key=len)
        write_csv(self.root / "results.csv", (dict.fromkeys(widest) | row for row in rows))
        headline = dict.fromkeys(key for row in rows for key in find_task(row["task"]).headline)
        shown = [key for key in headline if any(row.get(key) is not None for row in rows)]
        columns = ["model", "seed", "settings", "parameters", *shown, "seconds", "stop_reason"]
        pages.write_page(
            self.root / "index.html",
            "index.html",
            title=f"Results in {self.root.resolve().name}",
            tally=tally(rows),
            header=[scores.label(key) for key in columns],
            failed=[row for row in rows if row["status"] == "failed"],
            rows=[
                (
                    row["input"],
                    quote(row["folder"]),
                    [scores.number(key, row.get(key)) for key in columns],
                )
                for row in rows
                if "folder" in row
            ],
        )
