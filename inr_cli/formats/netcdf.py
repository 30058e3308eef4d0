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
_BOUNDS = ("valid_min", "valid_max", "valid_range")
# Attributes that give the extent or the resolution, and so hold only on the file's own grid
_EXTENT = re.compile(
    r"geospatial_(?!.*_(units|positive|crs)$).*|time_coverage_.*|(north|south|east|west)ernmost_.*"
    r"|(start|stop|end)_(time|date)|spatial_resolution|GeoTransform",
    re.IGNORECASE,
)
_WHOLE = 2**53  # up to here, float64 has every integer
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
        is_hdf5 = file.disk_format == "HDF5"
        notes = _check_storage(path, _with_coordinates(variable)) if is_hdf5 else []
        yield lambda: _decode(file, name, variable, notes)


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


def _check_storage(path: Path, variables: list[Any]) -> list[str]:
    with hdf5.opened(path) as contents:
        for variable in variables:
            if (name := f"{variable.group().path}/{variable.name}".lstrip("/")) in contents.arrays:
                contents.checked(name)
        return contents.notes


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


def _values(variable: Any, notes: list[str], bounded: bool = True) -> np.ndarray:
    """What was never written holds the type's default fill value. Bytes have none."""
    stored = np.atleast_1d(variable[...])
    default = netCDF4.default_fillvals[stored.dtype.str[1:]] if stored.itemsize > 1 else None
    said = {k: x for k, x in variable.__dict__.items() if bounded or k not in _BOUNDS}
    return packing.unpacked(stored, said, notes, default).reshape(variable.shape)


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


def _set_attributes(owner: Any, kept: dict[str, Any], geometry: Geometry) -> None:
    for name, value in kept.items():
        if geometry.acquisition or not _EXTENT.fullmatch(name):
            owner.setncattr(
                name, value if isinstance(value, str) else np.array(value[1:], value[0])
            )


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


class _Dimension(NamedTuple):
    step: float
    unit: str
    places: np.ndarray  # empty if it has no coordinates
    header: dict[str, Any]


def _read_axis(name: str, coordinate: Any, notes: list[str]) -> _Dimension:
    # A coordinate has no missing values, so it is kept even beyond its valid range.
    found = np.zeros(0) if coordinate is None else _values(coordinate, notes, bounded=False)
    if not (found.size and np.isfinite(found).all()):
        notes += [f"'{name}' has missing coordinates, so none is kept."] * bool(found.size)
        return _Dimension(1.0, "", np.zeros(0), {"name": name})
    attributes = _attributes(coordinate)
    header: dict[str, Any] = {"name": name, "type": found.dtype.name, "attributes": attributes}
    places = _continuous(found, header)
    if places.tolist() != found.tolist():
        header["stored"] = found.tolist()
    step = abs(places[-1] - places[0]) / max(1, len(places) - 1) or 1.0
    if len(places) > 2 and np.ptp(np.diff(places)) > _UNEVEN * step:
        notes.append(f"'{name}' has uneven steps. The fit is over its indices.")
    unit = unit_symbol(str(attributes.get("units", "")).partition(" since ")[0])
    return _Dimension(step, unit, places, header)


def _is_longitude(said: dict[str, Any]) -> bool:
    words = [said["name"], *(said["attributes"].get(k) for k in ("standard_name", "units"))]
    pattern = r"lon|(grid_)?longitude|degrees?_?e(ast)?"
    return any(re.fullmatch(pattern, str(word).lower()) for word in words)


def _continuous(stored: np.ndarray, said: dict[str, Any]) -> np.ndarray:
    """Floats that can be interpolated. Longitudes go on where they wrapped around, and integers
    too long for a float, such as times in nanoseconds, count from the first."""
    if stored.dtype.kind in "iu" and max(map(abs, stored.tolist())) > _WHOLE:
        return (stored.astype(object) - int(stored[0])).astype(np.float64)
    places = stored.astype(np.float64)
    wraps = _is_longitude(said) and {-1, 1} <= set(np.sign(np.diff(places)))
    return np.unwrap(places, period=360) if wraps else places


def _as_stored(places: np.ndarray, said: dict[str, Any]) -> np.ndarray:
    """Undoes `_continuous`. The source's own samples get their coordinates to the last digit."""
    if "stored" in said:
        stored = np.array(said["stored"], said["type"])
        known = _continuous(stored, said)
        order = known.argsort()
        nearest = order[np.interp(places, known[order], np.arange(len(known))).round().astype(int)]
        beyond = places - known[nearest]
        beyond[np.abs(beyond) < 1e-14 * np.abs(known).max()] = 0
        if not _is_longitude(said):
            return np.array(
                [int(x) + round(y) for x, y in zip(stored[nearest], beyond.tolist(), strict=True)],
                stored.dtype,
            )
        west = -180 if stored.min() < 0 else 0
        places = np.where(beyond, (places - west) % 360 + west, stored[nearest])
    own = places.astype(said.get("type", "f8"))
    return own if np.array_equal(own, places) else places


def _is_regular(axis: _Dimension) -> bool:
    """To the last digit, since programs align two files by their coordinates."""
    return np.array_equal(axis.places, axis.places[:1] + axis.step * np.arange(len(axis.places)))


def _decode(file: Any, key: str, variable: Any, notes: list[str]) -> Volume:
    scalars = _companions(variable, notes)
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
        acquisition={"own_grid": True},
    )
    return Volume(_values(variable, notes), geometry, notes)


def _companions(variable: Any, notes: list[str]) -> dict[str, Any]:
    """The scalar coordinates and the map projection; and a note of the variables that are lost."""
    beside, scalars = variable.group().variables, {}
    for role in ("coordinates", "grid_mapping"):
        for name in str(variable.__dict__.get(role, "")).replace(":", " ").split():
            if name in beside and not beside[name].dimensions:
                numeric = _is_numeric(beside[name])
                value = _values(beside[name], notes, bounded=False).item() if numeric else 0.0
                value = value if np.isfinite(value) else 0.0
                scalars[name] = {
                    "role": role,
                    "value": value,
                    "attributes": _attributes(beside[name]),
                }
    owners = _with_coordinates(variable)
    referred = {name for owner in owners for name in _referred(owner) if name in beside}
    lost = sorted(referred - set(scalars) - {owner.name for owner in owners})
    notes += [f"The variable(s) {', '.join(lost)} are not kept."] * bool(lost)
    return scalars


def write(path: Path, volume: Volume) -> list[str]:
    """NetCDF-4, unpacked. It is put together in memory, since the library hides a disk's errors."""
    geometry = volume.geometry
    header = geometry.header.get("netcdf", {})
    file = netCDF4.Dataset("unnamed", "w", memory=volume.array.nbytes)
    try:
        _set_attributes(file, header.get("file", {}), geometry)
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
            geometry,
        )
        _add_scalars(file, variable, geometry)
        notes = _move_geo_transform(file, geometry, volume.array.shape)
    finally:
        content = file.close()
    write_bytes(path, content)
    return notes + geometry.unkept(path.name, "spacing", "origin", "ticks", "value_unit")


def _move_geo_transform(file: Any, geometry: Geometry, shape: tuple[int, ...]) -> list[str]:
    """GDAL's copy of the grid's corner and steps follows the coordinates, if they are even."""
    for name, said in geometry.header.get("netcdf", {}).get("scalars", {}).items():
        if geometry.acquisition or "GeoTransform" not in said["attributes"]:
            continue
        try:
            _, across, skew_x, _, skew_y, down = map(
                float, str(said["attributes"]["GeoTransform"]).split()
            )
            x, y = (_edge(geometry, shape, *pair) for pair in (("x", across), ("y", down)))
        except (KeyError, ValueError):
            x = y = None
        if not (x and y) or skew_x or skew_y:
            return [f"The GeoTransform of '{name}' cannot follow the new grid, and is left out."]
        file[name].GeoTransform = " ".join(map(str, (*x, 0.0, y[0], 0.0, y[1])))
    return []


def _edge(
    geometry: Geometry, shape: tuple[int, ...], axis: str, sign: float
) -> tuple[float, float] | None:
    """Where an even axis starts, and its step. GDAL may count rows against the stored order."""
    places = np.sort(geometry.places(axis, np.arange(shape[geometry.axes.index(axis)])))
    step = geometry.step(axis)[0]
    if not np.allclose(np.diff(places), step, rtol=0.01, atol=0):
        return None
    return (places[0] - step / 2, step) if sign > 0 else (places[-1] + step / 2, -step)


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
        places = _as_stored(places, said)
        coordinate = file.createVariable(said["name"], places.dtype, [said["name"]])
        coordinate[:] = places
        _set_attributes(coordinate, said.get("attributes", {}), geometry)
    return str(said["name"])


def _add_scalars(file: Any, variable: Any, geometry: Geometry) -> None:
    """Those of the source, and the place along each axis that was cut away."""
    header = geometry.header.get("netcdf", {})
    scalars = dict(header.get("scalars", {}))
    for axis, said in header.get("dimensions", {}).items():
        if axis in geometry.origin and axis not in geometry.axes:
            place = _as_stored(np.array([geometry.origin[axis]]), said)[0]
            scalars[said["name"]] = said | {"role": "coordinates", "value": place}
    for name, said in scalars.items():
        scalar = file.createVariable(name, np.asarray(said["value"]).dtype)
        scalar[...] = said["value"]
        _set_attributes(scalar, said["attributes"], geometry)
        variable.setncattr(
            said["role"], f"{variable.__dict__.get(said['role'], '')} {name}".strip()
        )
