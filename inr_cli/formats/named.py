"""Volumes among the named arrays of a .npz or HDF5 file."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from inr_cli.errors import InputError, unknown
from inr_cli.formats import arrays, hdf5, limits
from inr_cli.formats.files import atomic
from inr_cli.formats.grid import Decode, Format, Geometry, Volume
from inr_cli.formats.packing import unpacked

_BESIDE = ("spacing", "element_size_um", "origin")  # the second is Fiji's and ilastik's
_TEXTS = ("units", "spacing_unit")


def choose(path: Path, shapes: Mapping[str, tuple[int, ...]], key: str | None) -> str:
    """Without a key, the only array that has the most axes."""
    if key and key not in shapes:
        raise unknown("array", key, shapes)
    most = max(map(len, shapes.values()), default=0)
    names = [key] if key else [name for name in shapes if len(shapes[name]) == most]
    if len(names) != 1:
        listing = ", ".join(f"{name} {shapes[name]}" for name in names[:12])
        raise InputError(f"{path} holds {listing or 'no array'}. Name the volume with --key.")
    count = np.prod(shapes[names[0]], dtype=float)
    limits.check(path, count, limits.VALUES, "values", "Save a part of it.")
    return names[0]


@contextmanager
def opened_npz(path: Path, key: str | None) -> Iterator[Decode]:
    name = choose(path, arrays.npz_shapes(path), key)

    def decode() -> Volume:
        contents = arrays.read_npz(path)
        return Volume(contents[name], _geometry("npz", name, contents[name].ndim, contents))

    yield decode


@contextmanager
def opened_hdf5(path: Path, key: str | None) -> Iterator[Decode]:
    with hdf5.opened(path) as contents:
        matlab, found = hdf5.is_matlab(path), contents.arrays
        if key:
            contents.require(key)
        elif contents.broken and all(each.ndim < 3 for each in found.values()):
            raise next(iter(contents.broken.values()))  # the volume is likely behind it
        first_names = {each: name for name, each in reversed(found.items())}
        names = found if key else [name for name in found if first_names[found[name]] == name]
        shapes = {name: found[name].shape for name in names}
        if matlab:
            shapes = {
                name: tuple(n for n in shape[::-1] if n > 1) for name, shape in shapes.items()
            }
        name = choose(path, shapes, key)
        dataset = contents.checked(name)

        def decode() -> Volume:
            said = {k: contents.checked(k)[()] for k in _BESIDE if k in found and found[k].size < 6}
            said |= {k: dataset.attrs[k] for k in (*_BESIDE, *_TEXTS) if k in dataset.attrs}
            array = unpacked(np.asarray(dataset[()]), dataset.attrs, contents.notes)
            if matlab:
                array, said = array.T.squeeze(), {k: np.squeeze(x) for k, x in said.items()}
            scales = ["Its dimension scales are not kept."] * ("DIMENSION_LIST" in dataset.attrs)
            return Volume(array, _geometry("hdf5", name, array.ndim, said), contents.notes + scales)

        yield decode


def _geometry(format: Format, key: str, axes: int, said: Mapping[str, Any]) -> Geometry:
    """`said` has the array's attributes, and the arrays beside it."""

    def numbers(name: str) -> list[float]:
        """One for each axis, but perhaps none for the channels."""
        found = np.asarray(said.get(name, ()))
        fits = found.dtype.kind in "iuf" and found.shape in ((axes,), (axes - 1,))
        return found.tolist() if fits and np.isfinite(found).all() else []

    known: dict[str, Any] = {"key": key}
    if format == "hdf5":
        known["value_unit"] = hdf5.as_text(said.get("units", ""))
    for name in ("spacing", "element_size_um"):
        if (steps := numbers(name)) and min(steps) > 0:
            given = "µm" if name.endswith("um") else said.get("spacing_unit", "")
            units = [hdf5.as_text(unit) for unit in np.resize(given, len(steps))]
            origin = numbers("origin") or [0] * len(steps)
            known["spacing"], known["units"] = [*steps, 1][:axes], [*units, ""][:axes]
            known["origin"] = dict(zip(Geometry.plain(format, axes).axes, origin, strict=False))
    return Geometry.plain(format, axes, **known)


def _beside(geometry: Geometry) -> dict[str, np.ndarray]:
    origin = np.array([geometry.origin.get(name, 0.0) for name in geometry.axes])
    spacing = {"spacing": np.array(geometry.spacing)}
    return spacing | {"origin": origin} if origin.any() and not geometry.ticks else spacing


def write_npz(path: Path, volume: Volume) -> list[str]:
    geometry, beside = volume.geometry, _beside(volume.geometry)
    if len(beside) == 1 and set(geometry.spacing) == {1}:
        beside = {}
    arrays.write_npz(path, {geometry.key: volume.array} | beside | {geometry.key: volume.array})
    return geometry.unkept(path.name, "origin", *(() if any(geometry.units) else ("spacing",)))


def write_hdf5(path: Path, volume: Volume) -> list[str]:
    geometry = volume.geometry
    units = geometry.units if len(set(geometry.units)) > 1 else geometry.units[0]
    # Through a Python file, a full disk is an OSError.
    with atomic(path) as temporary, temporary.open("w+b") as raw, h5py.File(raw, "w") as file:
        said = file.create_dataset(geometry.key, data=volume.array).attrs
        said.update(_beside(geometry), spacing_unit=units)
        said.update({"units": geometry.value_unit} if geometry.value_unit else {})
        if geometry.units == ("µm",) * 3:
            said["element_size_um"] = geometry.spacing
    return geometry.unkept(path.name, "spacing", "origin", "value_unit")
