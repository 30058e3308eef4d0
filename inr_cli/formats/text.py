"""Text files."""

import json
from pathlib import Path

from inr_cli.formats import limits
from inr_cli.formats.files import first_bytes


def read_text(path: Path, limit: int = limits.TEXT_BYTES) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Line ends become \\n."""
    start = first_bytes(path, 4)
    limits.check(path, path.stat().st_size, limit, "bytes", "Check that it is the right file.")
    return path.read_text(json.detect_encoding(start), errors="replace")
