"""`inrfit ct`."""

from pathlib import Path
from typing import Any

from inr_cli.cli.fitting import fit_inputs
from inr_cli.cli.flags import FIELD, INPUT, Flag, Inputs, switch, with_flags

_SCAN, _EXPERIMENTS = "Scan", "Experiments"
_ANGLES = "A list, 0:180 (end left out), 0..360 (end included) or 0:60:0.5."


@with_flags(
    *FIELD,
    "tile",
    "single",
    angles=Flag(str, "FILE|RANGE", _ANGLES, _SCAN),
    radians=switch("The angles are not degrees.", _SCAN),
    center=Flag(float, "BIN", "The rotation axis on the detector, from 0.", _SCAN),
    pixel_size=Flag(float, "LENGTH", "The width of a detector bin.", _SCAN),
    source_distance=Flag(float, "LENGTH", "Fan beam: from the source to the axis.", _SCAN),
    detector_distance=Flag(float, "LENGTH", "Fan beam: from the axis to the detector.", _SCAN),
    size=Flag(int, "N", "The side of the picture. Default: the number of bins.", _SCAN),
    layout=Flag(str, "views-bins|bins-views", "scikit-image writes bins-views.", INPUT),
    values=Flag(str, "counts|integrals", "Counts have their logarithm taken.", INPUT),
    slice=Flag(int, "N", "The detector row, from 0. Default: the middle one.", INPUT),
    key=Flag(str, "NAME", "The sinogram's name in its file.", INPUT),
    flat=Flag(Path, "FILE", "Open-beam frames.", INPUT),
    dark=Flag(Path, "FILE", "Dark frames.", INPUT),
    truth=Flag(Path, "FILE", "Score against this slice.", _EXPERIMENTS),
    every=Flag(int, "N", "Use every N-th view, and score on the rest.", _EXPERIMENTS),
    simulate=switch("INPUT is a picture: scan it first.", _EXPERIMENTS),
    views=Flag(int, "N", "Views to simulate. Default: 60.", _EXPERIMENTS),
    noise=Flag(float, "X", "Gaussian noise, as a share of the mean.", _EXPERIMENTS),
)
def ct(inputs: Inputs, **flags: Any) -> None:
    """Reconstruct CT slices, with classical baselines beside each."""
    fit_inputs("ct", inputs, flags)
