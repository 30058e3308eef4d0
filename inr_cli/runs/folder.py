"""A run folder: its name, what it already holds, and how new results take the place of old ones."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError
from inr_cli.formats import ownership
from inr_cli.formats.files import PARTIAL, cannot_write, write_text
from inr_cli.formats.folders import digest
from inr_cli.formats.guard import Guard
from inr_cli.formats.ownership import CHECKPOINT, MODEL, REPORT, UNFINISHED
from inr_cli.settings import RunSettings

_LOCK = ".lock"


def identity(task: str, content: str, variants: list[RunSettings]) -> list[str]:
    """A hash of the input and the settings, for each variant of them. A setting at its schema's
    default is left out, so that adding one does not make finished runs look new."""
    others = [digest(path) for path in variants[0].other_inputs()]
    values = (settings.model_dump(mode="json", exclude_defaults=True) for settings in variants)
    texts = (json.dumps([task, content, others, each], sort_keys=True) for each in values)
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]


def default_name(path: Path, model: str, run_id: str) -> str:
    stem = re.sub(r"[^\w.+-]+", "_", path.stem or path.resolve().name).strip("._-") or "input"
    model = re.sub(r"\W+", "_", model.rpartition(":")[2])[:40]  # of a plug-in, its class
    return f"{stem.encode()[:100].decode(errors='ignore')}-{model}-{run_id[:8]}"


class RunFolder:
    def __init__(self, path: Path, ids: list[str], outputs: list[str]) -> None:
        """`ids` are the run's own, and then those that earlier versions gave the same run.
        `outputs` are the names or patterns of all that it may write."""
        self.path, self.ids, self.id, self.outputs = path, ids, ids[0], outputs
        self.staging = path / f"{PARTIAL}run"  # new results gather here until they are whole
        self.replacing = False  # a finished run is here, and stays until then

    @property
    def previews(self) -> Path:
        return self.staging if self.replacing else self.path

    def _finished(self) -> dict[str, Any]:
        report = ownership.read_summary(self.path / REPORT)
        return {} if report.get("stop_reason") == "interrupted" else report

    def finished_report(self) -> dict[str, Any] | None:
        report = self._finished()
        return report if report.get("id") in self.ids else None

    def lacking(self, report: dict[str, Any]) -> str | None:
        """What keeps a finished run from being whole."""
        model = self.path / MODEL
        if not model.exists() or model.stat().st_size != report["model"]["bytes"]:
            return f"its {MODEL} is missing or cut off"
        if "files" not in report:  # version 1
            return None
        wanted = {*report["files"], *ownership.FIGURES}.intersection(self.outputs)
        missing = sorted(name for name in wanted if not (self.path / name).exists())
        return f"it has no {missing[0]}" if missing else None

    def check(self, guard: Guard) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a run needs a folder. Change --out.")
        earlier = ownership.run_files(self.path)
        marker = ownership.unfinished(self.path)
        owner = ownership.read_summary(self.path / REPORT).get("id") or next(iter(marker), None)
        other = owner is not None and owner not in self.ids
        names = [*self.outputs, CHECKPOINT]
        taken = {*earlier, *ownership.matching(self.path, names), *(self.path / n for n in names)}
        guard.chosen(taken, () if other else earlier, "a different run" if other else "")

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """The operating system drops the lock if the process dies."""
        from filelock import FileLock, Timeout

        new, lock = not self.path.exists(), FileLock(self.path / _LOCK, blocking=wait)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is writing to {self.path}. Wait for it, or change --out."
            ) from None
        except OSError as error:
            raise cannot_write(self.path, error) from error
        try:
            yield
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)
            with suppress(OSError):
                if not ownership.run_files(self.path):
                    (self.path / UNFINISHED).unlink(missing_ok=True)
                (self.path / _LOCK).unlink()
                if new:
                    self.path.rmdir()  # only if it is empty
            lock.release()

    def begin(self) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)
        for leftover in self.path.glob(f"{PARTIAL}*"):
            leftover.unlink()
        self.replacing = bool(self._finished())
        # Until it commits, a run writes in place only its model and its previews.
        early = [] if self.replacing else [name for name in self.outputs if "/" in name]
        earlier = ownership.run_files(self.path)
        spared = self.path / MODEL not in earlier and (self.path / MODEL).exists()
        self._mark([CHECKPOINT, *early, *self._names(earlier), *([] if spared else [MODEL])])

    def _mark(self, names: list[str]) -> None:
        write_text(self.path / UNFINISHED, "\n".join([self.id, *names]))

    def _names(self, paths: set[Path]) -> list[str]:
        return [path.relative_to(self.path).as_posix() for path in paths]

    def new_files(self) -> list[str]:
        """What the run has written, but for its report."""
        staged = ownership.matching(self.staging, ["**/*"])
        previews = ownership.matching(self.previews, [name for name in self.outputs if "/" in name])
        names = {path.relative_to(self.staging).as_posix() for path in staged}
        return sorted(names | {path.relative_to(self.previews).as_posix() for path in previews})

    def commit(self, names: list[str]) -> None:
        """Put the staged files in place. The report goes first and comes last, since it marks a
        finished run; meanwhile the marker says which files are the run's."""
        earlier = ownership.run_files(self.path) - {self.path / CHECKPOINT}
        self._mark([*names, *self._names(earlier)])
        try:
            (self.path / REPORT).unlink(missing_ok=True)
            for path in earlier - {self.path / name for name in names}:
                path.unlink()
                if path.parent != self.path and not any(path.parent.iterdir()):
                    path.parent.rmdir()
            for name in sorted(names, key=lambda name: name == REPORT):
                if (self.staging / name).exists():
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    (self.staging / name).replace(self.path / name)
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def finish(self) -> None:
        for name in (CHECKPOINT, UNFINISHED):
            (self.path / name).unlink(missing_ok=True)
