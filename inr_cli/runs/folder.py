"""A run folder: its name, what it already holds, and the lock that gives it one writer."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from inr_cli.errors import InputError
from inr_cli.formats.files import PARTIAL, cannot_write, digest, write_text
from inr_cli.formats.models import MODEL_NAME
from inr_cli.tasks.base import RunSettings

REPORT, CHECKPOINT = "report.json", "checkpoint.safetensors"
_OUTPUTS = (REPORT, MODEL_NAME, "summary.png", "report.html", "config.yaml", "history.csv")
_LOCK, _UNFINISHED = ".lock", ".unfinished"  # the second holds the identity of a run under way


def identity(task: str, input_digest: str, settings: RunSettings) -> str:
    """A hash of the input and the settings. A setting at its schema's default is left out, so that
    adding one in a later release does not make finished runs look new."""
    others = [digest(path) for path in settings.other_inputs()]
    values = settings.model_dump(mode="json", exclude_defaults=True)
    text = json.dumps([task, input_digest, others, values], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def default_name(path: Path, model: str, run_id: str) -> str:
    stem = re.sub(r"[^\w.+-]+", "_", path.stem or path.resolve().name).strip("._-") or "input"
    return f"{stem.encode()[:100].decode(errors='ignore')}-{model}-{run_id[:8]}"


class RunFolder:
    def __init__(self, path: Path, run_id: str) -> None:
        self.path, self.id = path, run_id

    def _report(self) -> dict[str, Any]:
        try:
            report = json.loads((self.path / REPORT).read_bytes())
        except (OSError, ValueError):
            return {}
        return report if isinstance(report, dict) else {}

    def finished_report(self) -> dict[str, Any] | None:
        report = self._report()
        done = report.get("id") == self.id and report.get("stop_reason") != "interrupted"
        return report if done and (self.path / MODEL_NAME).exists() else None

    def _outputs(self) -> list[Path]:
        named = [self.path / name for name in _OUTPUTS if (self.path / name).exists()]
        return named + sorted(self.path.glob("reconstruction.*"))

    def check(self, inputs: list[Path], force: bool) -> None:
        """Refuse to overwrite anything that is not this run's own."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and a run needs a folder. Change --out.")
        outputs = self._outputs()
        if any(path.samefile(output) for path in inputs for output in outputs):
            raise InputError(f"The run would overwrite its own input in {self.path}. Change --out.")
        marker = self.path / _UNFINISHED
        owner = self._report().get("id") or (marker.read_text() if marker.exists() else None)
        taken = [*outputs, *self.path.glob(CHECKPOINT)]
        if taken and owner != self.id and not force:
            what = "a different run" if owner else f"{taken[0].name}, which a run would replace"
            raise InputError(f"{self.path} holds {what}. Choose another --out, or add --force.")

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """The operating system drops the lock if the process dies."""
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
            empty = new and {path.name for path in self.path.iterdir()} <= {_LOCK, _UNFINISHED}
            with suppress(OSError):
                (self.path / _LOCK).unlink()
                if empty:
                    (self.path / _UNFINISHED).unlink(missing_ok=True)
                    self.path.rmdir()
            lock.release()

    def begin(self, force: bool) -> None:
        """An earlier run's results stay until there are new ones to put in their place."""
        for leftover in [*self.path.glob(f"{PARTIAL}*"), *[self.path / CHECKPOINT] * force]:
            leftover.unlink(missing_ok=True)
        write_text(self.path / _UNFINISHED, self.id)

    def clear(self) -> None:
        """Make way for new results. The report goes first, since it marks a finished run."""
        for path in self._outputs():
            path.unlink()

    def finish(self) -> None:
        for name in (CHECKPOINT, _UNFINISHED):
            (self.path / name).unlink(missing_ok=True)
