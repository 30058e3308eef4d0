"""The commands that fit a field."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from inr_cli.cli.fitting import fit_inputs
from inr_cli.cli.flags import FIELD, with_flags

Inputs = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Files, folders or patterns.", show_default=False)
]


def _option(metavar: str, text: str, panel: str = "Input") -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


@with_flags(*FIELD, "tile", "single", "target_psnr")
def image(
    inputs: Inputs,
    max_side: Annotated[int | None, _option("N", "Shrink a larger picture to this side.")] = None,
    page: Annotated[int | None, _option("N", "The TIFF page or frame, from 0.")] = None,
    **flags: Any,
) -> None:
    """Fit pictures: grey, colour or with alpha, of any depth and size."""
    fit_inputs("image", inputs, flags | {"max_side": max_side, "page": page})


@with_flags(*FIELD, "tile", "single", "target_psnr")
def audio(
    inputs: Inputs,
    start: Annotated[float | None, _option("SECONDS", "Skip this much.")] = None,
    duration: Annotated[float | None, _option("SECONDS", "Fit only this much.")] = None,
    **flags: Any,
) -> None:
    """Fit recordings, at any rate and with any number of channels."""
    fit_inputs("audio", inputs, flags | {"start": start, "duration": duration})
