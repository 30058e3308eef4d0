"""The CF conventions' rules for packed and missing values, in NetCDF and in plain HDF5.

netCDF4 can apply them too, but it passes over any attribute whose type is not the data's, such as
a float64 `missing_value` on float32 data.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from inr_cli.formats.grid import scaled, with_gaps
from inr_cli.formats.hdf5 import as_text

# They describe stored values, so they are not true of unpacked ones.
ATTRIBUTES = (
    "_FillValue", "missing_value", "valid_min", "valid_max", "valid_range", "scale_factor",
    "add_offset", "_Unsigned",
)  # fmt: skip


def unpacked(stored: np.ndarray, said: Mapping[str, Any], default_fill: Any = None) -> np.ndarray:
    """In real units, with NaN for what is missing. `default_fill` is for lack of a _FillValue."""
    declared = stored.dtype
    if as_text(said.get("_Unsigned", "")).lower() == "true" and declared.kind == "i":
        stored = stored.view(declared.str.replace("i", "u"))

    def levels(attribute: Any) -> np.ndarray:
        """An attribute's numbers, rounded and wrapped as the data's were."""
        numbers = np.ravel([] if attribute is None else attribute)
        if numbers.dtype.kind not in "iuf":
            numbers = np.array(as_text(attribute).replace(",", " ").split(), float)
        if declared.kind == "f" or (numbers.dtype.kind == "i" and declared != stored.dtype):
            with np.errstate(over="ignore"):
                return numbers.astype(stored.dtype)
        return numbers

    scale, offset = (
        np.ravel(said.get(*pair))[0] for pair in (("scale_factor", 1), ("add_offset", 0))
    )
    values = scaled(stored, float(scale), float(offset))
    missing = np.zeros((), bool)
    for marker in (
        *levels(said.get("_FillValue", default_fill)),
        *levels(said.get("missing_value")),
    ):
        missing = missing | (stored == marker)
    lower, upper = levels(said.get("valid_min")), levels(said.get("valid_max"))
    if len(ends := levels(said.get("valid_range"))) == 2:
        lower, upper = ends[:1], ends[1:]
    for bounds, sign in ((lower, -1), (upper, 1)):
        beyond = np.greater if sign > 0 else np.less
        if len(bounds) and values is not stored and declared.kind != "f" == bounds.dtype.kind:
            # Floats that bound packed integers are in real units, as NCEP writes them.
            missing = missing | beyond(values, bounds[0] + sign * abs(scale) / 2)
        elif len(bounds):
            missing = missing | beyond(stored, bounds[0])
    return with_gaps(values, missing)
