"""What a file is, by its content. Every command asks here."""

import gzip
import re
import zlib
from pathlib import Path
from typing import Literal

from inr_cli.errors import InputError
from inr_cli.formats.files import first_bytes

Kind = Literal[
    "npy", "npz", "idx", "matlab", "hdf5", "netcdf", "nifti", "neuro", "dicom", "tiff", "png",
    "jpeg", "heif", "gif", "picture", "video", "wav", "aac", "sound", "model", "table", "gzip",
    "netcdf3", "mesh", "mrc", "unknown",
]  # fmt: skip

_HEAD = 4096  # bytes
_GZIP, _HDF5 = b"\x1f\x8b", b"\x89HDF\r\n\x1a\n"
_IDX = rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x04]"
_NIFTI = rb".{344}n\+1\0|.{4}n\+2\0"
# The first that matches the file's start decides. DICOM's preamble may hold a TIFF header.
_SIGNATURES: dict[Kind, bytes] = {
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
    "dicom": rb".{128}DICM|([\x02\x08]\0|\0\x08)..(UL|CS|UI|[\x04-\x20]\0\0\0)",  # or no preamble
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "picture": rb"RIFF....WEBP|....ftypavi[fs]|....jP  \r|\xff\x4f\xff\x51|BM....\0{4}"
    rb"|P[1-6]\s+(#|\d+\s+\d+\s)",
    "heif": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "nifti": _NIFTI,
    "neuro": rb"\x5c\x01\0\0|\0\0\x01\x5c|.{4}ni2\0|CDF.*MINC Version"  # a pair's .hdr; MINC
    rb"|# === DATA DESCRIPTION FILE|\s*type\s*= \w+-attribute",  # Philips's PAR; AFNI
    "netcdf3": rb"CDF[\x01\x02\x05]",
    "mrc": rb"..\0\0.{204}MAP[ \0]|\0\0.{206}MAP[ \0]",
    "matlab": rb"MATLAB \d",
    "wav": rb"(RIF[FX]|RF64)....WAVE",
    "aac": rb"....ftypM4A|\xff[\xf1\xf9]",
    "sound": rb"riff\x2e\x91|fLaC|FORM....(AIF|8SV|16S)|ID3[\x02-\x04]|caff\0|\.snd\0"
    rb"|OggS\0(?!.{23}(\x80theora|fishead))|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "video": rb"\0...(ftyp|moov|wide|free)|[\0-\x1f]...mdat|\x1aE\xdf\xa3|OggS|FLV\x01|YUV4MPEG"
    rb"|\0\0\x01\xba|0&\xb2u|RIFF....AVI |G[\0-\x1f@-_][\0-\x1f\xff].{185}G.{187}G",  # MPEG-TS
    "idx": _IDX,
    "mesh": rb"(\xef\xbb\xbf)?(ply *\r?\n|[CN]*OFF\s+[#\d])|glTF\x02\0",
    "model": rb".{4}\0{4}\{\"",
}
_NEURO_NAMES = (".mgz", ".mgh", ".brik", ".brik.gz")  # they have no signature
_MESH_NAMES = (".obj", ".stl", ".off")  # nor have these, or it may follow comments
MRC_NAMES = (".mrc", ".mrcs", ".st", ".ali", ".preali")  # files from before 2000 have no signature
_ROW_OF_NUMBERS = rb"[^\0]*\n *([-+.\deE]*\d[,;\t ]+)+[-+.\deE]*\d\r?\n"

PICTURES: tuple[Kind, ...] = ("tiff", "png", "jpeg", "heif", "gif", "picture")
SOUNDS: tuple[Kind, ...] = ("wav", "aac", "sound")
ARRAYS: tuple[Kind, ...] = ("npy", "npz", "idx")
_ELSEWHERE: dict[Kind, tuple[str, str]] = {  # what it is, and what to do with it
    **dict.fromkeys(PICTURES, ("a picture", "Use 'inrfit image'")),
    "npy": ("a NumPy array", "Use 'inrfit image' or 'inrfit volume'"),
    "npz": ("a .npz or zip archive", "Use 'inrfit volume', or unpack it"),
    "idx": ("an IDX file", "Save it as .npy"),
    "matlab": ("a MATLAB file", "Save it with -v7.3, and use 'inrfit volume'"),
    "hdf5": ("HDF5", "Use 'inrfit volume' or 'inrfit ct'"),
    "netcdf": ("NetCDF", "Use 'inrfit volume'"),
    "netcdf3": ("classic NetCDF", "Use 'inrfit volume'"),
    "mrc": ("MRC", "Use 'inrfit ct' for a tilt series"),
    "nifti": ("NIfTI", "Use 'inrfit volume'"),
    "dicom": ("DICOM", "Use 'inrfit volume'"),
    "video": ("video", "Use 'inrfit volume'"),
    **dict.fromkeys(SOUNDS, ("sound", "Use 'inrfit audio'")),
    "mesh": ("a mesh or a point cloud", "Use 'inrfit shape'"),
    "model": ("a model file", "Use 'inrfit render'"),
    "table": (
        "a table",
        "For scattered points use 'inrfit points', and for a signal in each row "
        "'inrfit vn fit'. Save a grid of values as .npy or TIFF",
    ),
    "gzip": ("a gzipped file", "Unpack it first"),
    "neuro": (
        "Analyze, MINC, MGH, AFNI or PAR/REC",
        "Convert it to one .nii file, as with nibabel",
    ),
}


def identify(path: Path) -> Kind:
    start = first_bytes(path, _HEAD)
    if path.name.lower().endswith(_NEURO_NAMES):
        return "neuro"
    if start.startswith(_GZIP):
        return _inside_gzip(path)
    if _is_hdf5(path):
        return _inside_hdf5(path)
    if path.suffix.lower() in _MESH_NAMES:
        return "mesh"
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    if path.suffix.lower() in MRC_NAMES:
        return "mrc"
    is_table = path.suffix.lower() in (".csv", ".tsv") or re.match(_ROW_OF_NUMBERS, start)
    return "table" if is_table else "unknown"


def is_gzipped(path: Path) -> bool:
    return first_bytes(path).startswith(_GZIP)


def _inside_gzip(path: Path) -> Kind:
    try:
        with gzip.open(path) as file:
            start = file.read(348)
    except (EOFError, OSError, zlib.error):
        raise InputError(f"{path} is damaged or cut off. Copy or export it again.") from None
    if re.match(_NIFTI, start, re.DOTALL):
        return "nifti"
    return "idx" if re.match(_IDX, start) else "gzip"


def _is_hdf5(path: Path) -> bool:
    """The signature is at 0, or after a block of 512·2ⁿ bytes, such as MATLAB's."""
    size = path.stat().st_size
    with path.open("rb") as file:
        for offset in (0, *(1 << n for n in range(9, size.bit_length()))):
            file.seek(offset)
            if file.read(8) == _HDF5:
                return True
    return False


def _inside_hdf5(path: Path) -> Kind:
    """NetCDF-4 is HDF5 with some reserved attributes. No link is followed to find them."""
    import h5py

    def marked(_: str, item: h5py.HLObject) -> bool | None:
        return "_Netcdf4Dimid" in item.attrs or None

    try:
        with h5py.File(path, "r") as file:
            if "minc-2.0" in list(file):
                return "neuro"
            return "netcdf" if "_NCProperties" in file.attrs or file.visititems(marked) else "hdf5"
    except (OSError, RuntimeError, KeyError):  # HDF5's reader will say what is wrong
        return "hdf5"


def wrong_kind(path: Path, wanted: str, remedy: str) -> InputError:
    """For a file that is not `wanted`, such as "a picture". `remedy` is for an unknown one."""
    if known := _ELSEWHERE.get(identify(path)):
        return InputError(
            f"{path} looks like {known[0]}, not {wanted} that can be read. {known[1]}."
        )
    return InputError(f"{path} is not {wanted} in a supported format. {remedy}")
