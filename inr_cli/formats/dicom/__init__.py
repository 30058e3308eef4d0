"""A DICOM series, as (slices, rows, columns) in the units of its modality."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inr_cli.errors import needs_extra
from inr_cli.formats.grid import Decode, Volume


@contextmanager
def opened(source: Path, files: list[Path]) -> Iterator[Decode]:
    needs_extra("pydicom", "medical", f"{source} is DICOM")
    from inr_cli.formats.dicom import frames, places, values

    with warnings.catch_warnings(action="ignore"):  # scanners bend the standard in harmless ways
        series, geometry, notes = places.arranged(source, frames.read_series(source, files))

        def decode() -> Volume:
            array = values.read(series, notes)
            described = values.describe(series[0]) | {"colour": array.ndim == 4}
            return Volume(array, geometry.model_copy(update=described), notes)

        yield decode
