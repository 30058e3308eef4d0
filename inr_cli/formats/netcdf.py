"""NetCDF, classic or 4, by the CF conventions."""

import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import numpy as np

from inr_cli.formats import hdf5, packing
from inr_cli.formats.files import write_bytes
from inr_cli.formats.grid import Decode, Geometry, Volume, unit_symbol
from inr_cli.formats.kinds import identify
from inr_cli.formats.named import choose

# Attributes that name other variables. Of those, only scalars can follow a new grid.
_REFERENCES = (
    "coordinates", "grid_mapping", "bounds", "climatology", "ancillary_variables", "cell_measures",
    "formula_terms",
)  # fmt: skip
_STALE = (*packing.ATTRIBUTES, "actual_range", "unpacked_valid_range")
_SMALL = 1 << 22  # bytes
_UNEVEN = 0.15  # of the mean step; months differ by a tenth
_AXES = {  # by a coordinate's `axis`, `standard_name`, `units` or name
    "t": r"t|times?|.* since .*",
    "z": r"z|depth|height|altitude|lev(el)?|air_pressure",
    "y": r"y|lat|(grid_)?latitude|degrees?_?n(orth)?|projection_y_coordinate",
    "x": r"x|lon|(grid_)?longitude|degrees?_?e(ast)?|projection_x_coordinate",
}


@contextmanager
def opened(path: Path, key: str | None) -> Iterator[Decode]:
    if identify(path) == "netcdf3":
        _require_whole(path)
    else:
        with hdf5.opened(path) as contents:  # the library would follow any link as it opens
            if contents.broken:
                raise next(iter(contents.broken.values()))
    with netCDF4.Dataset(path.resolve()) as file:
        variables = dict(_variables(file, ""))
        auxiliary = {name for each in variables.values() for name in _referred(each)}
        auxiliary |= {name for each in variables.values() for name in each.dimensions}
        shapes = {k: x.shape for k, x in variables.items() if key or x.name not in auxiliary}
        name = choose(path, shapes, key)
        variable = variables[name]
        if file.disk_format == "HDF5":
            _check_storage(path, _with_coordinates(variable))
        yield lambda: _decode(file, name, variable)


def _require_whole(path: Path) -> None:
    """Past the end of a classic file the library gives zeros, but past the end of a buffer an
    error. It reads ahead of the header, so a small file is padded, in two ways that must agree."""
    with path.open("rb") as raw:
        buffers: list[Any] = [mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)]
    if len(buffers[0]) < _SMALL:
        buffers = [buffers[0][:] + byte * _SMALL for byte in (b"\0", b"\1")]
    ends = set()
    try:
        for buffer in buffers:
            with netCDF4.Dataset("buffer", memory=buffer) as file:
                filled = (x for _, x in _variables(file, "") if x.size)
                ends.add(b"".join(np.asarray(x[(-1,) * x.ndim]).tobytes() for x in filled))
    except (OSError, RuntimeError):
        ends.clear()
    if len(ends) != 1:
        raise ValueError("its values end early")


def _check_storage(path: Path, variables: list[Any]) -> None:
    with hdf5.opened(path) as contents:
        for variable in variables:
            if (name := f"{variable.group().path}/{variable.name}".lstrip("/")) in contents.arrays:
                contents.checked(name)


def _variables(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    group.set_auto_maskandscale(False)
    yield from ((prefix + name, x) for name, x in group.variables.items() if _is_numeric(x))
    for name, inner in group.groups.items():
        yield from _variables(inner, f"{prefix}{name}/")


def _is_numeric(variable: Any) -> bool:
    return isinstance(variable.datatype, np.dtype) and variable.dtype.kind in "iuf"


def _referred(variable: Any) -> list[str]:
    text = " ".join(str(variable.__dict__.get(name, "")) for name in _REFERENCES)
    return [word.rstrip(":") for word in text.split()]


def _coordinates(variable: Any) -> list[Any]:
    """Each dimension's coordinate variable, or None."""
    found = [(each.name, each.group().variables.get(each.name)) for each in variable.get_dims()]
    return [
        x if x is not None and x.dimensions == (name,) and _is_numeric(x) else None
        for name, x in found
    ]


def _with_coordinates(variable: Any) -> list[Any]:
    return [variable, *(each for each in _coordinates(variable) if each is not None)]


def _values(variable: Any) -> np.ndarray:
    """What was never written holds the type's default fill value. Bytes have none."""
    stored = np.atleast_1d(variable[...])
    default = netCDF4.default_fillvals[stored.dtype.str[1:]] if stored.itemsize > 1 else None
    return packing.unpacked(stored, variable.__dict__, default).reshape(variable.shape)


def _attributes(owner: Any) -> dict[str, Any]:
    """As JSON: text, or numbers as their type and their digits, since they may be NaN."""
    kept: dict[str, Any] = {}
    for name, value in owner.__dict__.items():
        if name not in (*_STALE, *_REFERENCES) and not name.startswith("_"):
            array = np.ravel(value)
            numeric = array.dtype.kind in "iuf"
            words = list(map(str, array))
            kept[name] = [array.dtype.name, *words] if numeric else " ".join(words)
    return kept


def _set_attributes(owner: Any, kept: dict[str, Any]) -> None:
    for name, value in kept.items():
        owner.setncattr(name, value if isinstance(value, str) else np.array(value[1:], value[0]))


def _axis_names(variable: Any) -> list[str]:
    """t, z, y or x where the file says so. The others get what is left, by their position."""
    names: list[str] = []
    for dimension, coordinate in zip(variable.dimensions, _coordinates(variable), strict=True):
        said = {} if coordinate is None else coordinate.__dict__
        words = [*(said.get(k) for k in ("axis", "standard_name", "units")), dimension]
        words += ["z"] * ("positive" in said)
        found = (k for w in words for k in _AXES if re.fullmatch(_AXES[k], str(w).lower()))
        names.append(next((name for name in found if name not in names), ""))
    spare = [name for name in "xyzw0123456789" if name not in names]
    return [name or spare.pop(0) for name in reversed(names)][::-1]


class _Axis(NamedTuple):
    step: float
    unit: str
    places: np.ndarray  # empty if it has no coordinates
    header: dict[str, Any]


def _read_axis(name: str, coordinate: Any, notes: list[str]) -> _Axis:
    found = np.zeros(0) if coordinate is None else _values(coordinate)
    if not (found.size and np.isfinite(found).all()):
        return _Axis(1.0, "", np.zeros(0), {"name": name})
    places, attributes = found.astype(np.float64), _attributes(coordinate)
    step = abs(places[-1] - places[0]) / max(1, len(places) - 1) or 1.0
    if len(places) > 2 and np.ptp(np.diff(places)) > _UNEVEN * step:
        notes.append(f"'{name}' has uneven steps. The fit is over its indices.")
    unit = unit_symbol(str(attributes.get("units", "")).partition(" since ")[0])
    return _Axis(
        step, unit, places, {"name": name, "type": found.dtype.name, "attributes": attributes}
    )


def _is_regular(axis: _Axis) -> bool:
    """To the last digit, since programs align two files by their coordinates."""
    return np.array_equal(axis.places, axis.places[:1] + axis.step * np.arange(len(axis.places)))


def _decode(file: Any, key: str, variable: Any) -> Volume:
    scalars, notes = _companions(variable)
    named = zip(_axis_names(variable), variable.dimensions, _coordinates(variable), strict=True)
    axes = {axis: _read_axis(name, coordinate, notes) for axis, name, coordinate in named}
    header = {"file": _attributes(file), "variable": _attributes(variable), "scalars": scalars}
    header["dimensions"] = {name: axis.header for name, axis in axes.items()}
    geometry = Geometry(
        format="netcdf",
        axes=tuple(axes),
        spacing=tuple(axis.step for axis in axes.values()),
        units=tuple(axis.unit for axis in axes.values()),
        origin={name: axis.places[0] for name, axis in axes.items() if axis.places.size},
        ticks={name: tuple(axis.places) for name, axis in axes.items() if not _is_regular(axis)},
        value_unit=str(variable.__dict__.get("units", "")),
        key=key,
        header={"netcdf": header},
    )
    return Volume(_values(variable), geometry, notes)


def _companions(variable: Any) -> tuple[dict[str, Any], list[str]]:
    """The scalar coordinates and the map projection; and a note of the variables that are lost."""
    beside, scalars = variable.group().variables, {}
    for role in ("coordinates", "grid_mapping"):
        for name in str(variable.__dict__.get(role, "")).replace(":", " ").split():
            if name in beside and not beside[name].dimensions:
                value = float(_values(beside[name])) if _is_numeric(beside[name]) else 0.0
                value = value if np.isfinite(value) else 0.0
                scalars[name] = {
                    "role": role,
                    "value": value,
                    "attributes": _attributes(beside[name]),
                }
    owners = _with_coordinates(variable)
    referred = {name for owner in owners for name in _referred(owner) if name in beside}
    lost = sorted(referred - set(scalars) - {owner.name for owner in owners})
    return scalars, [f"The variable(s) {', '.join(lost)} are not kept."] if lost else []


def write(path: Path, volume: Volume) -> list[str]:
    """NetCDF-4, unpacked. It is put together in memory, since the library hides a disk's errors."""
    geometry = volume.geometry
    header = geometry.header.get("netcdf", {})
    file = netCDF4.Dataset("unnamed", "w", memory=volume.array.nbytes)
    try:
        _set_attributes(file, header.get("file", {}))
        names = [
            _add_axis(file, geometry, axis, n)
            for axis, n in zip(geometry.axes, volume.array.shape, strict=False)
        ]
        if volume.has_channels:
            names.append(file.createDimension("channel", volume.array.shape[-1]).name)
        array = (
            volume.array.astype(np.float32) if volume.array.dtype == np.float16 else volume.array
        )
        variable = file.createVariable(geometry.key, array.dtype, names, fill_value=False)
        variable[...] = array
        _set_attributes(
            variable,
            header.get("variable", {"units": geometry.value_unit} if geometry.value_unit else {}),
        )
        _add_scalars(file, variable, geometry)
    finally:
        content = file.close()
    write_bytes(path, content)
    return geometry.unkept(path.name, "spacing", "origin", "ticks", "value_unit")


def _add_axis(file: Any, geometry: Geometry, axis: str, length: int) -> str:
    step, unit = geometry.step(axis)
    bare = {"name": axis, "attributes": {"units": unit} if unit else {}}
    said = geometry.header.get("netcdf", {}).get("dimensions", {}).get(axis, bare)
    if said["name"] in (*file.dimensions, geometry.key):  # a matrix has one dimension twice
        said = said | {"name": f"{said['name']}_{axis}"}
    file.createDimension(said["name"], length)
    if axis in geometry.origin or unit or (step != 1 and said is bare):
        indices = np.arange(length)
        places = geometry.places(axis, indices) if axis in geometry.origin else step * indices
        own = places.astype(said.get("type", "f8"))
        places = own if np.array_equal(own, places) else places
        coordinate = file.createVariable(said["name"], places.dtype, [said["name"]])
        coordinate[:] = places
        _set_attributes(coordinate, said.get("attributes", {}))
    return str(said["name"])


def _add_scalars(file: Any, variable: Any, geometry: Geometry) -> None:
    """Those of the source, and the place along each axis that was cut away."""
    header = geometry.header.get("netcdf", {})
    scalars = dict(header.get("scalars", {}))
    for axis, said in header.get("dimensions", {}).items():
        if axis in geometry.origin and axis not in geometry.axes:
            scalars[said["name"]] = said | {"role": "coordinates", "value": geometry.origin[axis]}
    for name, said in scalars.items():
        scalar = file.createVariable(name, "f8")
        scalar[...] = said["value"]
        _set_attributes(scalar, said["attributes"])
        variable.setncattr(
            said["role"], f"{variable.__dict__.get(said['role'], '')} {name}".strip()
        )
