"""Text files."""

import io
from pathlib import Path

from charset_normalizer import from_bytes

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.files import first_bytes

# A table has too few letters for the library's ranking by language, so the commoner encoding wins.
_RANK = {"utf_8": 0, "cp1252": 1, "latin_1": 2} | dict.fromkeys(
    ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"], 3
)
_MOST_MESS = 3.0  # on the library's scale, where text that is half zero bytes scores 4


def read_text(path: Path, limit: int = limits.TEXT_BYTES) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252. Line ends become \\n."""
    first_bytes(path)
    limits.check(path, path.stat().st_size, limit, "bytes", "Check that it is the right file.")
    readings = from_bytes(
        path.read_bytes(),
        threshold=_MOST_MESS,
        cp_isolation=list(_RANK),
        preemptive_behaviour=False,
    )
    if not readings:
        raise InputError(f"{path} is not a text file. Check that it is the right file.")
    text = str(min(readings, key=lambda reading: _RANK[reading.encoding]))
    return io.StringIO(text, newline=None).read()
