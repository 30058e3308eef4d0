"""The data that an operator is built from, and the truth."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.errors import InputError, unknown
from inr_cli.formats import arrays, hdf5, limits
from inr_cli.formats.files import decoding
from inr_cli.formats.images import read_image
from inr_cli.formats.kinds import PICTURES, identify
from inr_cli.formats.volumes import read_volume
from inr_cli.operators.user import UserOperator, wanted_arrays
from inr_cli.plugins.loading import Code, single_precision

_MAGNITUDES = (1e-30, 1e30)  # for float32
_ONLY = ""  # the name of the array in a file that has no names


class _Stored(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


@contextmanager
def _opened(path: Path) -> Iterator[dict[str, _Stored]]:
    kind = None if path.is_dir() else identify(path)
    if kind == "npz":
        named = arrays.read_npz(path, complex_too=True)
    elif kind == "hdf5":
        with decoding(path, "HDF5"), hdf5.opened(path) as contents:
            yield {
                name: _Stored(each.shape, lambda name=name: contents.checked(name)[()])  # type: ignore[misc]
                for name, each in contents.datasets.items()
                if each.shape is not None and each.dtype.kind in "biufc"
            }
        return
    else:
        named = {_ONLY: _unnamed(path, kind)}
    yield {name: _Stored(array.shape, array.view) for name, array in named.items()}


def _unnamed(path: Path, kind: str | None) -> np.ndarray:
    if kind == "npy":
        return arrays.read_npy(path, complex_too=True)
    if kind not in PICTURES or (kind == "tiff" and _is_stack(path)):
        return np.array(read_volume(path).array)
    picture = read_image(path, gaps=True)
    values = picture.floats()
    values = values if picture.missing is None else np.where(picture.missing, np.nan, values)
    return values[..., 0] if values.shape[2] == 1 else values


def _is_stack(path: Path) -> bool:
    return len(read_volume(path).geometry.axes) > 2


def _one_of(path: Path, stored: Mapping[str, _Stored], names: list[str], remedy: str) -> np.ndarray:
    if len(names) != 1:
        listing = ", ".join(f"{name or 'an array'} {each.shape}" for name, each in stored.items())
        raise InputError(f"{path} holds {listing[:300] or 'no array'}. {remedy}")
    shape, read = stored[names[0]]
    limits.check(path, np.prod(shape, dtype=float), limits.VALUES, "values", "Save a part of it.")
    return np.asarray(read())


def _tensor(array: np.ndarray) -> Tensor:
    """Integers stay integers, as they may be indices."""
    wide = {"u": np.int64, "i": np.int64, "f": np.float64, "c": np.complex128, "b": bool}
    return single_precision(torch.from_numpy(array.astype(wide[array.dtype.kind])))


def read_operator(path: Path, key: str | None, name: str, device: torch.device) -> UserOperator:
    """The data are the array `key`, or else the one with the most axes that is not "truth".
    Further arguments of the operator's constructor get the arrays of their names."""
    code = Code.read(name)
    with _opened(path) as stored:
        if key and _ONLY in stored:
            raise InputError(f"--key names an array of a .npz or HDF5 file, and {path} is none.")
        if (key := key and key.strip("/")) and key not in stored:
            raise unknown("array", key, stored)
        others = {each: _one_of(path, stored, [each], "") for each in _among(code, stored)}
        axes = {each: len(stored[each].shape) for each in stored if each not in (*others, "truth")}
        names = [key] if key else [each for each in axes if axes[each] == max(axes.values())]
        data = _one_of(path, stored, names, "Name the data with --key.")
    sizes = np.abs(data[~np.isnan(data)].astype(np.result_type(data, float)))
    if not sizes.any() or np.isinf(sizes).any():
        raise InputError(f"{path} holds only zeros, or infinite values. NaN marks a missing one.")
    arrays.require_magnitude(sizes, path, *_MAGNITUDES)
    data = data if data.dtype.kind in "fc" else data.astype(float)
    return UserOperator(code, _tensor(data), {k: _tensor(x) for k, x in others.items()}, device)


def _among(code: Code, stored: Mapping[str, _Stored]) -> list[str]:
    return [name for name in wanted_arrays(code) if name in stored]


def read_truth(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The file's array of this shape. Of several, the one named truth."""
    with _opened(path) as stored:
        names = [name for name in stored if stored[name].shape == shape]
        remedy = f"--truth needs one array of shape {shape}, or among several one named 'truth'."
        truth = _one_of(path, stored, ["truth"] if "truth" in names else names, remedy)
    truth = truth.astype(np.result_type(truth, float))
    arrays.require_finite(np.abs(truth), path)
    return truth
