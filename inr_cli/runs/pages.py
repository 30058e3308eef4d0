"""Figures and web pages. A user's text stays text in both."""

import textwrap
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from inr_cli.formats.files import write_bytes, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CAPTION_LETTERS = 17.5  # an inch
# Hinting is a tenth of a small figure's time, and at this resolution hardly shows.
_STYLE: Any = {"font.size": 9, "axes.titlesize": 10, "text.usetex": False, "text.hinting": "none"}


def write_figure(
    path: Path, draw: Callable[["Figure"], None], title: str, caption: str = ""
) -> bytes:
    png = as_png(draw, title, caption)
    write_bytes(path, png)
    return png


def as_png(draw: Callable[["Figure"], None], title: str, caption: str) -> bytes:
    import matplotlib
    import numpy as np
    from imagecodecs import PNG, png_encode
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(layout="constrained", dpi=120)
        canvas = FigureCanvasAgg(figure)
        draw(figure)
        _as_plain_text(figure)
        printable = "".join(letter if letter.isprintable() else "?" for letter in title)
        figure.suptitle(printable, parse_math=False, fontsize=11, fontweight="bold")
        if caption:
            lines = textwrap.fill(caption, int(_CAPTION_LETTERS * figure.get_figwidth()))
            figure.supxlabel(lines, parse_math=False, fontsize=7.5, color="#555555")
        canvas.draw()
    # `savefig` would lay the figure out twice, and try all five of PNG's filters on every row.
    return bytes(png_encode(np.asarray(canvas.buffer_rgba()), level=3, filter=PNG.FILTER.UP))


def _as_plain_text(figure: "Figure") -> None:
    """Between two dollar signs, matplotlib reads mathematics. Only its own ticks should be."""
    from matplotlib.axis import Axis
    from matplotlib.text import Text

    waiting: list[Any] = [figure]
    while waiting:
        artist = waiting.pop()
        if isinstance(artist, Text):
            artist.set_parse_math(False)
        waiting += [artist.label] if isinstance(artist, Axis) else artist.get_children()


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(loader=jinja2.PackageLoader("inr_cli.runs"), autoescape=True)


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _templates().get_template(template).render(values))
