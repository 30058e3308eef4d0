"""The other files that an input points to. They are part of a run's identity."""

from pathlib import Path

from inr_cli.formats.files import decoding
from inr_cli.formats.kinds import identify


def linked_files(path: Path) -> list[Path]:
    """HDF5's links and virtual sources, the other files of an OME-TIFF series, and MRC's angles."""
    kind = None if path.is_dir() else identify(path)
    if kind in ("hdf5", "netcdf"):
        from inr_cli.formats import hdf5

        with decoding(path, "HDF5"):
            return hdf5.linked_files(path)
    if kind == "tiff":
        from inr_cli.formats.tiff import stacks

        with decoding(path, "TIFF"):
            return stacks.linked_files(path)
    if kind == "mrc":
        from inr_cli.formats import mrc

        return list(filter(None, [mrc.angles_beside(path)]))
    return []
