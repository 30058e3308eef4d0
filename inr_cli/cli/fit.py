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


@with_flags(*FIELD, "tile", "single")
def ct(
    inputs: Inputs,
    angles: Annotated[
        str | None,
        _option(
            "FILE|RANGE", "A list, 0:180 (end left out), 0..360 (end included) or 0:60:0.5.", "Scan"
        ),
    ] = None,
    radians: Annotated[
        bool, Option("--radians", help="The angles are not degrees.", rich_help_panel="Scan")
    ] = False,
    center: Annotated[
        float | None, _option("BIN", "The rotation axis on the detector, from 0.", "Scan")
    ] = None,
    pixel_size: Annotated[
        float | None, _option("LENGTH", "The width of a detector bin.", "Scan")
    ] = None,
    source_distance: Annotated[
        float | None, _option("LENGTH", "Fan beam: from the source to the axis.", "Scan")
    ] = None,
    detector_distance: Annotated[
        float | None, _option("LENGTH", "Fan beam: from the axis to the detector.", "Scan")
    ] = None,
    size: Annotated[
        int | None, _option("N", "The side of the picture. Default: the number of bins.", "Scan")
    ] = None,
    layout: Annotated[
        str | None, _option("views-bins|bins-views", "scikit-image writes bins-views.")
    ] = None,
    values: Annotated[
        str | None, _option("counts|integrals", "Counts have their logarithm taken.")
    ] = None,
    slice: Annotated[
        int | None, _option("N", "The detector row, from 0. Default: the middle one.")
    ] = None,
    key: Annotated[str | None, _option("NAME", "The sinogram's name in its file.")] = None,
    flat: Annotated[Path | None, _option("FILE", "Open-beam frames.")] = None,
    dark: Annotated[Path | None, _option("FILE", "Dark frames.")] = None,
    truth: Annotated[
        Path | None, _option("FILE", "Score against this slice.", "Experiments")
    ] = None,
    every: Annotated[
        int | None, _option("N", "Use every N-th view, and score on the rest.", "Experiments")
    ] = None,
    simulate: Annotated[
        bool,
        Option(
            "--simulate", help="INPUT is a picture: scan it first.", rich_help_panel="Experiments"
        ),
    ] = False,
    views: Annotated[
        int | None, _option("N", "Views to simulate. Default: 60.", "Experiments")
    ] = None,
    noise: Annotated[
        float | None, _option("X", "Gaussian noise, as a share of the mean.", "Experiments")
    ] = None,
    **flags: Any,
) -> None:
    """Reconstruct CT slices, with classical baselines beside each."""
    own = {name: value for name, value in locals().items() if name not in ("inputs", "flags")}
    fit_inputs("ct", inputs, flags | own)
