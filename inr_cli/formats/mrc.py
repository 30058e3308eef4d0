"""An MRC tilt series, and the file of angles that IMOD and SerialEM keep beside it."""

import warnings
from pathlib import Path

import numpy as np

from inr_cli.errors import InputError, needs_extra
from inr_cli.formats.files import require_stored

_ANGLES = (".tlt", ".rawtlt")  # the refined ones first
_IMOD, _STAMP = 1146047817, 152  # its stamp, and the byte of the header that this starts at
_MILLIMETRES = 1e-7  # in an ångström


def angles_beside(path: Path) -> Path | None:
    """IMOD names the aligned stack of NAME.mrc NAME_ali.mrc, and its angles NAME.tlt."""
    stems = path.stem, path.stem.removesuffix("_ali").removesuffix("_preali")
    names = (path.with_name(stem + suffix) for suffix in _ANGLES for stem in stems)
    return next((name for name in names if name.is_file()), None)


def read(path: Path) -> tuple[np.ndarray, float | None]:
    """The sections (views, rows, bins), mapped; and the width of a bin in mm, if that is set."""
    mrcfile = needs_extra("mrcfile", "tomography", f"{path} is an MRC file")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about stamps that old files lack
        with mrcfile.open(path, header_only=True, permissive=True) as file:
            header = file.header
    dtype = mrcfile.utils.data_dtype_from_header(header)
    if dtype.kind == "c" or (header.mapc, header.mapr, header.maps) not in ((1, 2, 3), (0, 0, 0)):
        raise InputError(
            f"{path} is a Fourier transform or a map with swapped axes, and not a tilt series. "
            "Give the stack of projections."
        )
    stamp, flags = np.frombuffer(header.tobytes(), header.dtype["nx"], 2, _STAMP)
    if dtype == np.int8 and stamp == _IMOD and not flags & 1:  # IMOD's bytes had no sign
        dtype = np.dtype(np.uint8)
    shape = int(header.nz), int(header.ny), int(header.nx)
    start = header.nbytes + int(header.nsymbt)
    require_stored(start + np.prod(shape, dtype=float) * dtype.itemsize, path.stat().st_size)
    pixel = float(header.cella.x) / max(1, int(header.mx))
    known = pixel > 0 and pixel != 1  # programs write 1 Å for an unknown size
    return np.memmap(path, dtype, "r", start, shape), pixel * _MILLIMETRES if known else None
