"""Figures and web pages. A user's text stays text in both."""

import io
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from inr_cli.formats.files import write_bytes, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STYLE: Any = {"font.size": 9, "axes.titlesize": 10, "text.usetex": False}


def write_figure(
    path: Path, draw: Callable[["Figure"], None], title: str, caption: str = ""
) -> bytes:
    png = as_png(draw, title, caption)
    write_bytes(path, png)
    return png


def as_png(draw: Callable[["Figure"], None], title: str, caption: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(layout="constrained")
        draw(figure)
        printable = "".join(letter if letter.isprintable() else "?" for letter in title)
        figure.suptitle(printable, parse_math=False, fontsize=11, fontweight="bold")
        if caption:
            figure.supxlabel(caption, parse_math=False, fontsize=8, color="#555555")
        figure.savefig(buffer, format="png", dpi=120, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(loader=jinja2.PackageLoader("inr_cli.runs"), autoescape=True)


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _templates().get_template(template).render(values))
