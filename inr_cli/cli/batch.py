"""Many inputs: `inrfit batch`, and what any fitting command does with more than one."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inr_cli.cli.flags import MACHINE, MANY, fit_options, with_flags
from inr_cli.errors import InputError

if TYPE_CHECKING:
    from inr_cli.cli.display import Bar
    from inr_cli.runs.batch.item import Item
    from inr_cli.runs.run import Request
    from inr_cli.runs.trainer import Stop


@with_flags("set", "steps", "time", "out_root", "json", "quiet", "force", *MACHINE, *MANY)
def batch(
    manifest: Annotated[Path, typer.Argument(metavar="MANIFEST.yaml", help="See docs/batches.md.")],
    **flags: Any,
) -> None:
    """Fit inputs × models × settings × seeds, here or on Slurm."""
    from inr_cli.runs.batch.manifest import read_manifest

    run_batch(read_manifest(manifest, flags["out_root"], fit_options(flags)), flags)


def _shard(requests: list["Request"], text: str | None) -> list["Request"]:
    found = re.fullmatch(r"(\d+)/(\d+)", text or "0/1")
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard takes I/N with I from 0 to N-1, such as 0/4, not '{text}'.")
    return requests[int(found[1]) :: int(found[2])]


def _check(requests: list["Request"], flags: dict[str, Any]) -> None:
    """A mistake that every input would share is one error, before anything runs."""
    from inr_cli.kernels.compute import choose_device

    if flags["slurm_set"] and not flags["slurm"]:
        raise InputError("--slurm-set has no effect without --slurm. Add it.")
    if not flags["slurm"]:
        choose_device(flags["device"])
    for request in {repr((r.preset, r.settings)): r for r in requests}.values():
        request.resolved()


def _items(
    requests: list["Request"], flags: dict[str, Any], stop: "Stop", bar: "Bar"
) -> Iterator["Item"]:
    from inr_cli.runs.batch import local, slurm
    from inr_cli.runs.resolve import parse_assignments

    if flags["slurm"] and requests:
        settings = slurm.slurm_settings(parse_assignments(flags["slurm_set"] or []))
        return slurm.run_on_slurm(requests, settings, stop, bar)
    return local.run_here(requests, flags["jobs"], stop, bar)


def _announce(item: "Item", bar: "Bar", as_json: bool) -> None:
    from inr_cli.cli.display import print_json

    path = str(item.request.input)
    if item.problem:
        bar.warn(
            f"Failed: {item.problem}"
            if path in item.problem
            else f"Failed: {path}: {item.problem}",
            "red",
        )
    for warning in item.run.report["warnings"] if item.run and not item.run.reused else ():
        if (line := f"Warning: {path}: {warning}") not in bar.said:  # as for another seed
            bar.said.add(line)
            bar.warn(line)
    if as_json and item.run:
        report = item.run.report
        print_json(
            report | {"input": report["input"] | {"path": path}, "folder": str(item.run.folder)}
        )
    elif as_json:
        failure = item.error or "Interrupted."
        print_json(
            {"schema": 1, "task": item.request.task, "input": {"path": path}, "failure": failure}
        )


def run_batch(requests: list["Request"], flags: dict[str, Any]) -> None:
    from inr_cli.cli import display
    from inr_cli.runs.batch.results import Results, tally
    from inr_cli.runs.trainer import Stop

    root = requests[0].out_root
    _check(requests, flags)
    requests = [replace(request, wait=True) for request in _shard(requests, flags["shard"])]
    results, stop, start, reused, failed = Results(root), Stop(), time.monotonic(), 0, 0
    with display.Bar(flags["quiet"], len(requests)) as bar, stop.listening():
        for item in _items(requests, flags, stop, bar):
            _announce(item, bar, flags["json"])
            results.add(item)
            reused, failed = (
                reused + bool(item.run and item.run.reused),
                failed + bool(item.problem),
            )
            bar.count(len(results.rows), reused, failed, time.monotonic() - start)
        results.save()
    if reused:
        display.tell(f"{reused:,} were already finished, and were not fitted again.")
    if not flags["json"]:
        summary = tally(list(results.rows.values()))
        display.print_facts(
            [("batch", summary), ("table", root / "results.csv"), ("page", root / "index.html")]
        )
    if stop.signal:
        display.tell("Interrupted. The same command goes on from here.")
    raise typer.Exit(128 + stop.signal if stop.signal else 1 if failed else 0)
