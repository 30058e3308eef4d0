"""Files, folders and patterns as a list of input files."""

import glob
from collections.abc import Iterable
from pathlib import Path

from inr_cli.errors import InputError
from inr_cli.formats.models import MODEL_NAME
from inr_cli.tasks.registry import find_task


def expand(task: str, inputs: Iterable[Path], skip: Path) -> list[Path]:
    """In a stable order, each file once. A folder is searched all the way down, but for hidden
    files, run folders and the folder `skip`. A missing file stays, to fail by name later."""
    found: list[Path] = []
    wanted = list(find_task(task).suffixes)
    for path in inputs:
        if path.is_dir() and wanted:
            files = _search(path, wanted, skip.resolve())
            if not files:
                suffixes = " ".join(wanted)
                raise InputError(f"{path} holds no file for '{task}'. These count: {suffixes}.")
            found += files
        elif not path.exists() and glob.has_magic(str(path)):
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
            if not matches:
                raise InputError(f"No file matches {path}. Check the pattern and the folder.")
            found += [match for match in matches if match.is_file() or not wanted]
        else:
            found.append(path)
    if not found:
        raise InputError("The inputs name only folders, by a pattern. Add '/*' to it.")
    return list(dict.fromkeys(found))


def _search(folder: Path, suffixes: list[str], skip: Path) -> list[Path]:
    files = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            files += [path] * (path.suffix.lower() in suffixes)
        elif not path.is_symlink() and path.resolve() != skip and not (path / MODEL_NAME).exists():
            files += _search(path, suffixes, skip)
    return files
