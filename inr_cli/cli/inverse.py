"""`inrfit inverse`."""

from typing import Any

from inr_cli.cli.fitting import fit_inputs
from inr_cli.cli.flags import FIELD, INPUT, Flag, Inputs, with_flags


@with_flags(
    *FIELD,
    *("operator", "tile", "single", "loss", "direct", "holdout", "truth"),
    key=Flag(str, "NAME", "The data's name in a .npz or HDF5 file.", INPUT),
)
def inverse(inputs: Inputs, **flags: Any) -> None:
    """Find the grid behind any measurement, from its forward operator in torch."""
    fit_inputs("inverse", inputs, flags)
