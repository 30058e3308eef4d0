"""A run folder: its name, what it already holds, and how new results take the place of old ones."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

from inr_cli.errors import InputError
from inr_cli.formats import ownership
from inr_cli.formats.files import PARTIAL, cannot_write, write_text
from inr_cli.formats.folders import digest
from inr_cli.formats.guard import Guard
from inr_cli.formats.migrations import FORMAT
from inr_cli.formats.ownership import CHECKPOINT, MODEL, REPORT, UNFINISHED
from inr_cli.runs.resolve import Resolved

_LOCK = ".lock"


@dataclass(frozen=True)
class Identity:
    """As a run's report and marker state it. A run is the same if either hash is."""

    id: str  # of the inputs and the request, so that retuning a preset disowns no run
    settings_id: str  # of the inputs and all settings, as a run's config.yaml repeats them
    request: dict[str, Any]

    @classmethod
    def of(cls, task: str, content: str, resolved: Resolved) -> Self:
        """`content` is the input's hash."""
        inputs = [task, content, *map(digest, resolved.settings.other_inputs())]
        every = resolved.settings.model_dump(mode="json")
        return cls(hashed(inputs, resolved.asked), hashed(inputs, every), resolved.asked)

    def matches(self, stated: dict[str, Any]) -> bool:
        return stated["id"] == self.id or stated["settings_id"] == self.settings_id


def hashed(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def default_name(path: Path, model: str, run_id: str) -> str:
    stem = re.sub(r"[^\w.+-]+", "_", path.stem or path.resolve().name).strip("._-") or "input"
    model = re.sub(r"\W+", "_", model.rpartition(":")[2])[:40]  # of a plug-in, its class
    return f"{stem.encode()[:100].decode(errors='ignore')}-{model}-{run_id[:8]}"


def move_aside(folder: Path, names: list[str]) -> Path:
    """To the first of NAME.old, NAME.old2 and so on that is free."""
    here = folder.resolve()
    choices = (f"{here.name}.old{number if number > 1 else ''}" for number in count(1))
    aside = next(path for name in choices if not os.path.lexists(path := here.parent / name))
    try:
        for name in names:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder / name, aside / name)
    except OSError as error:
        raise cannot_write(aside, error) from error
    return aside


class RunFolder:
    def __init__(
        self, path: Path, identity: Identity, outputs: list[str], subject: tuple[str, str]
    ) -> None:
        """`outputs` are the names or patterns of all that the run may write. `subject` is its task
        and its input's hash."""
        self.path, self.identity, self.outputs, self.subject = path, identity, outputs, subject
        self.staging = path / f"{PARTIAL}run"  # new results gather here until they are whole
        self.replacing = False  # a finished run is here, and stays until then

    @property
    def previews(self) -> Path:
        return self.staging if self.replacing else self.path

    def _finished(self) -> dict[str, Any]:
        report = ownership.read_report(self.path)
        return {} if report.get("stop_reason") == "interrupted" else report

    def finished_report(self) -> dict[str, Any] | None:
        report = self._finished()
        return report if report and self.identity.matches(report) else None

    def lacking(self, report: dict[str, Any]) -> str | None:
        """What keeps a finished run from being whole."""
        model = self.path / MODEL
        if not model.exists() or model.stat().st_size != report["model"]["bytes"]:
            return f"its {MODEL} is missing or cut off"
        wanted = {*report["files"], *ownership.FIGURES}.intersection(self.outputs)
        missing = sorted(name for name in wanted if not (self.path / name).exists())
        return f"it has no {missing[0]}" if missing else None

    def _occupant(self) -> dict[str, Any]:
        return ownership.read_report(self.path) or ownership.unfinished(self.path)

    def _superseded(self) -> bool:
        """Whether the run here did not record its request, and may be this one. A marker alone does
        not say what was being fitted."""
        occupant = self._occupant()
        if not occupant or occupant["request"] is not None:
            return False
        report = ownership.read_report(self.path)
        return not report or (report["task"], report["input"]["sha256"]) == self.subject

    def check(self, guard: Guard) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a run needs a folder. Change --out.")
        earlier = ownership.run_files(self.path)
        occupant = self._occupant()
        other = occupant and not (self.identity.matches(occupant) or self._superseded())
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

    def set_aside(self) -> Path | None:
        """Move a superseded run's files away, and leave the user's own where they are."""
        if not self._superseded():
            return None
        files = ownership.run_files(self.path) | ownership.matching(self.path, [UNFINISHED])
        # What names the other files goes last, so that a move that is cut off can go on.
        names = sorted(self._names(files), key=lambda name: name in (REPORT, UNFINISHED))
        return move_aside(self.path, names)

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
        marker = {"format": FORMAT, **asdict(self.identity), "files": names}
        write_text(self.path / UNFINISHED, json.dumps(marker))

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
