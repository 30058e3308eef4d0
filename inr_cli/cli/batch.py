"""Many inputs: `inrfit batch`, and what any fitting command does with more than one."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inr_cli.cli.flags import MACHINE, MANY, WRITING, fit_options, with_flags
from inr_cli.errors import InputError

if TYPE_CHECKING:
    from inr_cli.cli.display import Bar
    from inr_cli.runs.batch.item import Item
    from inr_cli.runs.setup import Request
    from inr_cli.runs.stop import Stop


@with_flags("operator", "loss", "set", "steps", "time", *WRITING, *MACHINE, *MANY)
def batch(
    manifest: Annotated[Path, typer.Argument(metavar="MANIFEST.yaml", help="See docs/batches.md.")],
    **flags: Any,
) -> None:
    """Fit inputs × models × settings × seeds, here or on Slurm."""
    from inr_cli.cli.display import tell
    from inr_cli.runs.batch.manifest import read_manifest

    notes: list[str] = []
    requests = read_manifest(manifest, flags["out_root"], fit_options(flags), notes)
    for note in notes:
        tell(f"Warning: {note}", "yellow")
    run_batch(requests, flags)


def _shard(requests: list["Request"], text: str | None) -> list["Request"]:
    found = re.fullmatch(r"(\d+)/(\d+)", text or "0/1")
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard takes I/N with I from 0 to N-1, such as 0/4, not '{text}'.")
    return requests[int(found[1]) :: int(found[2])]


def _check(requests: list["Request"], flags: dict[str, Any]) -> None:
    """A mistake that every input would share is one error, before anything runs."""
    from inr_cli.formats.guard import Guard
    from inr_cli.runs.batch.results import check_root

    if flags["slurm_set"] and not flags["slurm"]:
        raise InputError("--slurm-set has no effect without --slurm. Add it.")
    if not flags["slurm"] and flags["device"] not in ("auto", "cpu"):
        from inr_cli.kernels.devices import check_device

        check_device(flags["device"])
    for request in {repr((r.preset, r.settings)): r for r in requests}.values():
        request.resolved()
    check_root(requests[0].out_root, Guard([each.input for each in requests], flags["force"]))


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
    from inr_cli.cli.display import print_failure, print_report

    path = str(item.request.input)
    if item.problem:
        named = item.problem if path in item.problem else f"{path}: {item.problem}"
        bar.warn(f"Failed: {named}", "red")
    for warning in item.run.report["warnings"] if item.run and not item.run.reused else ():
        if (line := f"Warning: {path}: {warning}") not in bar.said:  # as for another seed
            bar.said.add(line)
            bar.warn(line)
    if as_json and item.run:
        print_report(item.run, path)
    elif as_json:
        print_failure(item.request.task, path, item.error or "Interrupted.")


def run_batch(requests: list["Request"], flags: dict[str, Any]) -> None:
    from inr_cli.cli import display
    from inr_cli.runs.batch.results import Results, tally
    from inr_cli.runs.stop import Stop

    root = requests[0].out_root
    _check(requests, flags)
    requests = [replace(request, wait=True) for request in _shard(requests, flags["shard"])]
    results, stop, start = Results(root), Stop(), time.monotonic()
    reused = failed = 0
    with display.Bar(flags["quiet"], len(requests)) as bar, stop.listening():
        try:
            for item in _items(requests, flags, stop, bar):
                results.add(item)
                _announce(item, bar, flags["json"])
                reused += bool(item.run and item.run.reused)
                failed += bool(item.problem)
                bar.count(len(results.rows), reused, failed, time.monotonic() - start)
        finally:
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
