"""A requested run: its settings, its folder, and whether anything is left to fit."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError
from inr_cli.fields.models import allowing_plugin, is_whole_network
from inr_cli.formats import limits, ownership
from inr_cli.formats.files import first_bytes
from inr_cli.formats.folders import digest
from inr_cli.formats.guard import Guard
from inr_cli.formats.links import linked_files
from inr_cli.formats.models import StoredModel, as_bytes, read_model, rebuilding
from inr_cli.plugins import FLAGS, plugin_file
from inr_cli.plugins.sources import with_data
from inr_cli.runs.folder import Identity, RunFolder, default_name
from inr_cli.runs.listener import Listener
from inr_cli.runs.resolve import Resolved, resolve_given
from inr_cli.runs.scores import Report
from inr_cli.settings import RunSettings
from inr_cli.tasks.registry import find_task
from inr_cli.version import __version__

FILE_SETTINGS = ("mask", "truth", "angles", "flat", "dark", "targets")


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
    jobs: int = 1  # processes of a batch, which share the machine
    job: int | None = None  # which of them this is

    def resolve(self) -> Resolved:
        whole = bool(self.plugin) and is_whole_network(self.flags["model"])
        resolved = resolve_given(self.task, self.preset, (self.settings, self.flags), whole)
        for flag in FLAGS:
            setting = getattr(resolved.settings, flag, None)
            name = getattr(setting, "name", setting)
            if plugin_file(name) != plugin_file(self.flags.get(flag)):
                raise InputError(
                    f"The plug-in {name} is code, and a setting never runs code. "
                    f"If you trust that file, name it with --{flag} {name}."
                )
        return resolved

    @property
    def plugin(self) -> Path | None:
        """The one file that a model may come from. Only the flag can name it."""
        return plugin_file(self.flags.get("model"))

    @property
    def plugins(self) -> list[Path]:
        """All the files that the flags allow to run."""
        return [file for flag in FLAGS if (file := plugin_file(self.flags.get(flag)))]

    def resolved(self) -> RunSettings:
        return self.resolve().settings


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
    return as_file(source, suffix, rate, find_task(task).takes_complex)


def with_files(task: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Where a setting names a file, Python may give an array, or for `init` a run."""
    return {key: _as_path(task, key, value) for key, value in settings.items()}


def _as_path(task: str, key: str, value: Any) -> Any:
    is_array = hasattr(value, "__array__") or isinstance(value, list | tuple | range)
    if not (isinstance(value, Run) or (key in FILE_SETTINGS and is_array)):
        return value
    from inr_cli.formats import memory

    if isinstance(value, Run):
        return (
            memory.holding("unsaved-run", as_bytes(value.unsaved.model))
            if value.unsaved
            else value.folder
        )
    return memory.as_setting(value, key, sound=find_task(task).array_suffix == ".wav")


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
        """None where there is no target."""
        return self.report["reached_target"]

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
        resolved = request.resolve()
        self.settings, self.given = resolved.settings, resolved.given
        # The header comes before the hash, since it refuses a file that is over a limit at once.
        count = self.task.count_values
        self.values = count(request.input, self.settings) if count else None
        self._refuse_before_hashing()
        linked = self.task.linked_files(request.input)
        linked += [file for other in self.settings.other_inputs() for file in linked_files(other)]
        linked += [file for plugin in request.plugins for file in with_data(plugin)]
        self.digest = digest(request.input)
        self.guard = Guard([request.input, *linked, *self.settings.other_inputs()], request.force)
        if request.preset and Path(request.preset).name != ownership.CONFIG:  # a run's own may go
            self.guard.inputs.append(Path(request.preset))
        content = self.digest + "".join(map(digest, linked))
        self.folder = self._folder(Identity.of(request.task, content, resolved))

    def _refuse_before_hashing(self) -> None:
        """A file that may be over a limit is read first, as its header refuses it at once."""
        path = self.request.input
        if self.task.check_input:
            return self.task.check_input(path, self.settings)
        if self.task.count_values or path.is_dir():
            return
        if first_bytes(path) and path.stat().st_size > limits.TEXT_BYTES:
            from inr_cli.kernels.compute import select

            self.task.prepare(path, self.settings, select("cpu"))

    def _folder(self, identity: Identity) -> RunFolder:
        request = self.request
        model = identity.request["settings"].get("model.name", request.task)
        path = request.out or request.out_root / default_name(request.input, model, identity.id)
        drawn = (*ownership.FIGURES, ownership.LIVE)
        names = [name for name in ownership.RUN_FILES if request.figure or name not in drawn]
        outputs = [*names, *self.task.outputs(self.settings)]
        return RunFolder(path, identity, outputs, (request.task, self.digest))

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
        if listener and (version := report["versions"]["inrfit"]) != __version__:
            listener.say(
                f"{self.folder.path} was fitted by inrfit {version}; this is {__version__}."
            )
        return Run(self.folder.path, report, reused=True)
