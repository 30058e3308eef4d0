"""`inrfit image`, `audio`, `volume`, `points` and `shape`."""

from pathlib import Path
from typing import Any

from inr_cli.cli.fitting import fit_inputs
from inr_cli.cli.flags import FIELD, INPUT, TABLE, Flag, Inputs, switch, table_options, with_flags

_TRAINING = ("tile", "single", "loss", "direct", "target_psnr", "holdout", "init")
_SIGNAL = (*FIELD, *_TRAINING, "mask", "truth")


@with_flags(
    *_SIGNAL,
    "denoise",
    "upscale",
    max_side=Flag(int, "N", "Shrink a larger picture to this side.", INPUT),
    page=Flag(int, "N", "The TIFF page or frame, from 0.", INPUT),
)
def image(inputs: Inputs, **flags: Any) -> None:
    """Fit pictures: grey, colour or with alpha, of any depth and size."""
    fit_inputs("image", inputs, flags)


@with_flags(
    *_SIGNAL,
    start=Flag(float, "SECONDS", "Skip this much.", INPUT),
    duration=Flag(float, "SECONDS", "Fit only this much.", INPUT),
)
def audio(inputs: Inputs, **flags: Any) -> None:
    """Fit recordings, at any rate and with any number of channels."""
    fit_inputs("audio", inputs, flags)


@with_flags(
    *_SIGNAL,
    channels=switch("The last axis is not a coordinate.", INPUT),
    key=Flag(str, "NAME", "The array's name in a .npz or HDF5 file.", INPUT),
)
def volume(inputs: Inputs, **flags: Any) -> None:
    """Fit grids of 1 to 4 axes: arrays, stacks of slices, NIfTI, DICOM and video."""
    fit_inputs("volume", inputs, flags)


@with_flags(
    *FIELD,
    "holdout",
    inputs=Flag(str, "A,B", "The columns of coordinates, by name or number. Default: the others."),
    values=Flag(str, "C,D", "The columns to fit. Default: the last."),
    **TABLE,
)
def points(tables: Inputs, **flags: Any) -> None:
    """Fit scattered points: tables of coordinates and values, in any units."""
    flags["table"] = table_options(flags) or None
    fit_inputs("points", tables, flags)


@with_flags(
    *FIELD,
    "single",
    points=switch("Ignore the file's faces, and take it as a point cloud.", INPUT),
    truth=Flag(Path, "FILE", "A mesh that the surface is only scored against.", INPUT),
    **TABLE,
)
def shape(inputs: Inputs, **flags: Any) -> None:
    """Fit a signed distance and its surface to meshes or point clouds."""
    flags["table"] = table_options(flags) or None
    fit_inputs("shape", inputs, flags)
