"""Folders of input files."""

import re
from pathlib import Path

from inr_cli.formats.models import MODEL_NAME


def _counting_order(path: Path) -> tuple[str, str]:
    """2.png comes before 10.png."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path.name), path.name


def files_in(folder: Path) -> list[Path]:
    """All the way down, in order of name, less hidden files and run folders."""
    files = []
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    for path in sorted(visible, key=_counting_order):
        if not path.is_dir():
            files.append(path)
        elif not path.is_symlink() and not (path / MODEL_NAME).exists():
            files += files_in(path)
    return files
