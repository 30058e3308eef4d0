"""Several models on the same inputs, on equal terms: the same budget, limits and seeds."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError, unknown
from inr_cli.fields.models import allowing_plugin
from inr_cli.formats.files import write_text
from inr_cli.formats.folders import digest
from inr_cli.formats.guard import Guard
from inr_cli.formats.migrations import FORMAT
from inr_cli.formats.ownership import COMPARISON_FILES, own_files, read_comparison
from inr_cli.formats.sheets import write_csv
from inr_cli.kernels.compute import select
from inr_cli.kernels.devices import check_device
from inr_cli.runs import compare_table, pages
from inr_cli.runs.batch.item import Item
from inr_cli.runs.batch.local import run_here
from inr_cli.runs.batch.results import Results, check_root
from inr_cli.runs.compare_figure import draw
from inr_cli.runs.compare_summary import Items, Row, summarize
from inr_cli.runs.folder import Identity, default_name, hashed, move_aside
from inr_cli.runs.inputs import expand
from inr_cli.runs.listener import Listener
from inr_cli.runs.run import Interrupted
from inr_cli.runs.setup import Request
from inr_cli.runs.stop import Stop
from inr_cli.runs.truths import paired
from inr_cli.tasks.registry import TASKS, find_task

# Told after each run: how many have ended, were reused and failed, and the seconds so far.
Count = Callable[[int, int, int, float], None]


def _on_equal_terms(base: Request, models: list[str], direct: bool) -> list[Request]:
    """A request for each model. Its tuning may choose its solver's settings, but not its budget."""
    rules = find_task(base.task).comparison
    if rules is None:
        comparable = [name for name in TASKS if find_task(name).comparison]
        raise unknown("task to compare on", base.task, comparable)
    shared = dict(base.settings)
    if base.preset is None or rules.budget_with_presets:
        shared = {**rules.budget, **shared}

    def requests() -> list[Request]:
        return [replace(base, settings=shared, flags={**base.flags, "model": m}) for m in models]

    def values(key: str) -> set[Any]:
        return {getattr(request.resolved(), key, None) for request in requests()}

    restores = (
        values("mask") != {None} or True in values("denoise") or values("upscale") - {None, 1}
    )
    if direct and restores:  # or else every model would only copy the same restored signal
        shared = {"direct": True, **shared}
    if True in values("single"):
        shared["single"] = True  # one model that has no tiles decides for all
    if None not in values("params"):  # that overrides the rule's budget, and needs no warning
        shared = {k: v for k, v in shared.items() if k != "params_per_value" or k in base.settings}
    elif len(budgets := values("params_per_value")) > 1:
        shared["params_per_value"] = min(budgets)
    return requests()


class ModelComparison:
    """It checks everything that it can before the first fit."""

    def __init__(
        self,
        base: Request,
        inputs: Sequence[Path],
        models: list[str],
        seeds: int,
        direct: bool = True,
    ) -> None:
        """`direct`: a mask, noise or enlarging implies --direct."""
        if not models or len(set(models)) < len(models):
            raise InputError("--models takes different names with commas, such as lrnn,siren.")
        check_device(base.device)
        by_model = _on_equal_terms(base, models, direct)
        self.base, self.task, self.models = base, find_task(base.task), models
        self.notes: list[str] = []
        self.paths = expand(base.task, inputs, base.out or base.out_root, self.notes)
        first = by_model[0].resolved().seed
        variants = [
            replace(request, flags={**request.flags, "seed": seed})
            for request in by_model
            for seed in range(first, first + seeds)
        ]
        self.id = self._id(inputs, variants)
        self.folder = base.out or base.out_root / default_name(inputs[0], "compare", self.id)
        self.requests = paired(
            [
                replace(variant, input=path, out=None, out_root=self.folder, wait=True)
                for path in self.paths
                for variant in variants
            ]
        )
        self._check_folder(by_model)
        self._check_models([each for each in self.requests if each.flags["seed"] == first])

    def _id(self, inputs: Sequence[Path], variants: list[Request]) -> str:
        """A folder counts by its name, so that its comparison goes on after a file is added."""
        content = [digest(p) if p.is_file() else str(p.absolute()) for p in inputs]
        ids = [Identity.of(self.base.task, "", _unpaired(each).resolve()).id for each in variants]
        return hashed(content, ids)

    def _check_folder(self, by_model: list[Request]) -> None:
        plugins = [file for request in by_model for file in request.plugins]
        others = by_model[0].resolved().other_inputs()
        guard = Guard([*self.paths, *plugins, *others], self.base.force)
        guard.chosen([self.folder / name for name in COMPARISON_FILES], own_files(self.folder))
        check_root(self.folder, guard)

    def _check_models(self, requests: list[Request]) -> None:
        """A model that is refused should not come up after an hour. An input that every model
        refuses is at fault itself, and will fail alone."""
        errors: list[InputError] = []
        for path in self.paths:
            by_model = [each for each in requests if each.input == path]
            refusals = [error for each in by_model if (error := self._refusal(each))]
            if not refusals:
                return
            if len(refusals) < len(by_model):
                raise refusals[0]
            errors += refusals
        raise errors[0]

    def _refusal(self, request: Request) -> InputError | None:
        try:
            with allowing_plugin(request.plugin):
                if self.task.check_input:
                    self.task.check_input(request.input, request.resolved())
                self.task.prepare(request.input, request.resolved(), select("cpu"))
        except InputError as error:
            return error
        return None

    def run(self, jobs: int, listener: Listener, count: Count) -> Row:
        """Fit what is not finished yet, write the tables and the figure, and return the summary."""
        items = self._fit(jobs, listener, count)
        if (earlier := read_comparison(self.folder)) and earlier["id"] is None:
            names = [name for name in COMPARISON_FILES if name in earlier["files"]]
            aside = move_aside(self.folder, [n for n in names if (self.folder / n).exists()])
            listener.say(
                f"Warning: An earlier version's tables were here. They are now in {aside}."
            )
        table = summarize(self.base.task, self.base.input, items)
        if jobs > 1:
            table["notes"].append(f"{jobs} fits ran at once, which affects their seconds.")
        table |= {"format": FORMAT, "id": self.id, "files": list(COMPARISON_FILES)}
        sheet, markdown, latex, picture, summary = (self.folder / n for n in COMPARISON_FILES)
        # The summary goes first, since it marks the others as inrfit's own.
        write_text(summary, json.dumps(table, indent=2, allow_nan=False) + "\n")
        write_csv(sheet, [*table["models"], *table["baselines"]])
        write_text(markdown, compare_table.as_markdown(table))
        write_text(latex, compare_table.as_latex(table))
        title = self.paths[0].name if len(self.paths) == 1 else f"{len(self.paths):,} inputs"
        pages.write_figure(picture, lambda figure: draw(figure, self.task, items), title)
        return table

    def _fit(self, jobs: int, listener: Listener, count: Count) -> Items:
        results, stop, start = Results(self.folder), Stop(), time.monotonic()
        ended: dict[tuple[Path, str, int], Item] = {}
        reused = failed = 0
        with stop.listening():
            try:
                for item in run_here(self.requests, jobs, stop, listener):
                    results.add(item)
                    ended[_key(item.request)] = item
                    reused += bool(item.run and item.run.reused)
                    failed += bool(item.problem)
                    count(len(ended), reused, failed, time.monotonic() - start)
            finally:
                results.save()
        if stop.signal:
            raise Interrupted(None, stop.signal)
        items: Items = {model: [] for model in self.models}
        for request in self.requests:
            items[request.flags["model"]].append(ended[_key(request)])
        return items


def _unpaired(request: Request) -> Request:
    """Without its folders of truths or masks, which grow with the inputs."""
    given = {**request.settings, **request.flags}
    folders = [key for key in ("truth", "mask") if given.get(key) and Path(given[key]).is_dir()]
    return replace(request, flags={**request.flags, **dict.fromkeys(folders)})


def _key(request: Request) -> tuple[Path, str, int]:
    return request.input, request.flags["model"], request.flags["seed"]
