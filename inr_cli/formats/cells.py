"""What a table's cell holds: a number, a gap, a date or text."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

# A label starts with a letter. Other text, such as '5 mm' or '1/2/2024', may be meant as a number.
Content = Literal["number", "date", "label", "other"]

_GAPS = {"", "na", "n/a", "#n/a", "null", "none", "-", "?", "-nan(ind)", "nat"}
# To Python's spelling. float() would take an underscore, so that becomes a letter.
_SPELLING = {
    "point": str.maketrans("\u2212\u00a0\u202f\u2019_", "-  'x"),
    "comma": str.maketrans("\u2212\u00a0\u202f\u2019_,.", "-  'x.,"),
}
DECIMALS = tuple(_SPELLING)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?([eE][+-]?\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def to_number(cell: str, decimal: str) -> float | None:
    """NaN for a gap, and None for text."""
    cell = cell.translate(_SPELLING[decimal])
    try:
        return float(re.sub("[, ']", "", cell) if _THOUSANDS.fullmatch(cell) else cell)
    except ValueError:
        return math.nan if cell.lower() in _GAPS else None


def to_seconds(cell: str) -> float | None:
    """An ISO date, since 1970. Without a zone it is in UTC. NaN for a gap, and None for text."""
    try:
        time = datetime.fromisoformat(cell if _ISO_DATE.match(cell) else "")
    except ValueError:
        return math.nan if cell.lower() in (*_GAPS, "nan") else None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def is_text(cell: str) -> bool:
    return all(to_number(cell, decimal) is None for decimal in DECIMALS)


def content(cells: Iterable[str]) -> Content:
    """That of most cells, so that a stray word among numbers stays an error."""

    def own(cell: str) -> Content:
        if not is_text(cell):
            return "number"
        return "date" if to_seconds(cell) is not None else "label" if cell[0].isalpha() else "other"

    filled = [(cell, own(cell)) for cell in cells if cell.lower() not in _GAPS]
    counts, words = (
        Counter(kind for _, kind in filled),
        {x for x, kind in filled if kind == "label"},
    )
    most: Content = max(counts, key=lambda kind: (counts[kind], kind == "number"), default="number")
    # Numbers among one or two words, such as ND for 'not detected', are measurements all the same.
    return "other" if most == "label" and counts["number"] and len(words) <= 2 else most
