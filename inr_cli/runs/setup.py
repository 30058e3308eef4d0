"""A requested run: its settings, its folder, and whether anything is left to fit."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError
from inr_cli.fields.models import allowing_plugin, plugin_file
from inr_cli.formats import limits, ownership
from inr_cli.formats.files import first_bytes
from inr_cli.formats.folders import digest
from inr_cli.formats.guard import Guard
from inr_cli.formats.models import StoredModel, read_model, rebuilding
from inr_cli.runs import presets
from inr_cli.runs.folder import RunFolder, default_name, identity
from inr_cli.runs.listener import Listener
from inr_cli.runs.resolve import resolve_given
from inr_cli.runs.scores import Report
from inr_cli.settings import RunSettings
from inr_cli.tasks.registry import find_task

LARGE_INPUT = 5_000_000  # values; above this the default preset is `fast`


@dataclass(frozen=True)
class Request:
    """Everything that says what to fit and where to put it."""

    task: str
    input: Path
    preset: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # as --set
    flags: Mapping[str, Any] = field(default_factory=dict)  # these win over `settings`
    out: Path | None = None
    out_root: Path = Path("runs")
    device: str = "auto"
    threads: int | None = None
    force: bool = False
    wait: bool = False  # for another process that is writing the same run
    figure: bool = True  # write summary.png and report.html
    save: bool = True  # write anything at all
    gpu_jobs: int = 1  # processes that share the GPU's memory

    def resolve(
        self, preset: str | None, folder: Path = presets.FOLDER
    ) -> tuple[RunSettings, set[str]]:
        targets, given = find_task(self.task).targets, {**self.settings, **self.flags}
        replaced = dict.fromkeys(targets) if given.keys() & set(targets) else {}
        overrides = (replaced, self.settings, self.flags)
        settings, keys = resolve_given(self.task, preset, overrides, folder)
        name = getattr(getattr(settings, "model", None), "name", None)
        if plugin_file(name) != self.plugin:
            raise InputError(
                f"The plug-in {name} is code, and a setting never runs code. "
                f"If you trust that file, name it with --model {name}."
            )
        return settings, keys

    @property
    def plugin(self) -> Path | None:
        """The one file that may be imported. Only the flag can name it."""
        return plugin_file(self.flags.get("model"))

    def resolved(self) -> RunSettings:
        return self.resolve(self.preset)[0]


def input_path(task: str, source: Any, rate: int | None) -> Path:
    """A path as it is, or an array as a file in memory."""
    if isinstance(source, str | os.PathLike):
        if rate is not None:
            raise InputError("rate= is for an array of sound. A file has its own.")
        return Path(source)
    from inr_cli.formats.memory import as_file

    suffix = find_task(task).array_suffix
    if suffix is None:
        raise InputError(f"The task '{task}' takes the path of a file, not an array.")
    return as_file(source, suffix, rate)


@dataclass(frozen=True)
class Unsaved:
    """What a run folder would hold."""

    model: StoredModel
    figure: Callable[[], bytes]


@dataclass(frozen=True)
class Run:
    """A fit. In a notebook it shows its figure."""

    folder: Path  # with `save=False`, where it would have been
    report: Report
    reused: bool = False  # it was already finished, and nothing was fitted
    unsaved: Unsaved | None = field(default=None, repr=False)

    @property
    def reached_target(self) -> bool | None:
        """None where there is no target. Version 1 recorded only why a fit stopped."""
        return self.report.get("reached_target", self.report["stop_reason"] == "target" or None)

    def load(self, device: str = "auto", plugin: str | Path | None = None) -> Any:
        """The fitted model; see `inr_cli.load`."""
        return load(self.unsaved.model if self.unsaved else self.folder, device, plugin=plugin)

    def _repr_png_(self) -> bytes | None:
        if self.unsaved:
            return self.unsaved.figure()
        path = self.folder / ownership.FIGURES[0]
        return path.read_bytes() if path.exists() else None


def load(
    source: str | Path | StoredModel,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    plugin: str | Path | None = None,
) -> Any:
    stored = source if isinstance(source, StoredModel) else read_model(Path(source))
    from inr_cli.kernels.compute import select

    task, compute = find_task(stored.task), select(device, backend, threads)
    file = plugin_file(str(plugin)) or Path(plugin) if plugin else None  # :NAME may follow
    with rebuilding(Path("The model" if stored is source else str(source))), allowing_plugin(file):
        return task.open(stored, compute)


class Setup:
    """A request, settled: its settings and its folder. Nothing has been written yet."""

    def __init__(self, request: Request) -> None:
        self.started = time.perf_counter()
        self.request, self.task = request, find_task(request.task)
        self.preset = request.preset
        self.settings, self.given = request.resolve(self.preset)
        self.large = self._count_values() if self.task.count_values else 0
        if self.large:
            self.preset = "fast"
            self.settings, self.given = request.resolve(self.preset)
        self._refuse_before_hashing()
        linked = self.task.linked_files(request.input)
        if request.plugin:
            linked = [*linked, request.plugin]
        self.digest = digest(request.input)
        self.guard = Guard([request.input, *linked, *self.settings.other_inputs()], request.force)
        if self.preset and Path(self.preset).name != ownership.CONFIG:  # a run's own may go
            self.guard.inputs.append(Path(self.preset))
        self.folder = self._folder(self.digest + "".join(map(digest, linked)))

    def _count_values(self) -> int:
        """The input's size, if that is what chooses its preset."""
        assert self.task.count_values is not None
        values = self.task.count_values(self.request.input, self.settings)
        return values if self.preset is None and values > LARGE_INPUT else 0

    def _refuse_before_hashing(self) -> None:
        """A file that may be over a limit is read first, as its header refuses it at once."""
        path = self.request.input
        if self.task.count_values or path.is_dir():
            return
        if first_bytes(path) and path.stat().st_size > limits.TEXT_BYTES:
            from inr_cli.kernels.compute import select

            self.task.prepare(path, self.settings, select("cpu"))

    def _folder(self, content: str) -> RunFolder:
        request, variants = self.request, [self.settings]
        with suppress(InputError):  # a preset that version 1 did not have
            variants.append(request.resolve(self.preset, presets.RELEASED)[0])
        ids = identity(request.task, content, variants)
        model = getattr(getattr(self.settings, "model", None), "name", request.task)
        paths = [request.out_root / default_name(request.input, model, each) for each in ids]
        path = request.out or next((path for path in paths if path.exists()), paths[0])
        names = [n for n in ownership.RUN_FILES if request.figure or n not in ownership.FIGURES]
        return RunFolder(path, ids, [*names, *self.task.outputs(self.settings)])

    def finished(self, listener: Listener | None = None) -> Run | None:
        report = (
            None if self.request.force or not self.request.save else self.folder.finished_report()
        )
        if report is None:
            return None
        if lack := self.folder.lacking(report):
            if listener:
                listener.say(f"{self.folder.path} was finished, but {lack}. It is fitted again.")
            return None
        return Run(self.folder.path, report, reused=True)
