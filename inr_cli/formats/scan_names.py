"""Which of a file's arrays are a CT scan's views, flats, darks, angles and lengths.

In NXtomo, only the paths that it defines are read, within the data's own entry. In any other file
an item goes by a usual name, and the one nearest to the data is taken. Data Exchange also tells the
size of a pixel at the sample from the camera's.
"""

import posixpath
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError, unknown

# In lower case and without underscores, the best first.
_DATA = ("data", "sinogram", "sino", "projections", "proj")
_USUAL = {
    "flat": ("datawhite", "flat", "flats", "white"),
    "dark": ("datadark", "dark", "darks"),
    "kinds": ("imagekeycontrol", "imagekey"),
    "angles": (
        "theta", "angles", "anglesdeg", "thetadeg", "anglesrad", "thetarad", "rotationangle",
    ),
    "center": ("center", "centre", "rotationaxis"),
    "source": ("distancesourceorigin", "sourceoriginmm", "sourceorigin", "sourcedistance"),
    "source_to_detector": ("distancesourcedetector", "sourcedetectormm", "sourcedetector"),
    "detector": ("detectordistance",),
    "pixel_size": ("pixelsizepost", "detectorpixelmm", "pixelsize", "xpixelsize"),
}  # fmt: skip
_DETECTOR = "instrument/detector"
_NXTOMO = {  # from the entry
    "kinds": (f"{_DETECTOR}/image_key_control", f"{_DETECTOR}/image_key", "data/image_key"),
    "angles": ("sample/rotation_angle", "data/rotation_angle"),
    "center": (f"{_DETECTOR}/x_rotation_axis_pixel_position",),
    "pixel_size": ("sample/x_pixel_size", f"{_DETECTOR}/x_pixel_size"),
}
_NX_DATA = (f"{_DETECTOR}/data", "data/data")
# Data Exchange, from the group above `exchange`.
_OBJECTIVES = (
    "measurement/instrument/detection_system/objective",
    "measurement/instrument/objective",
)
_AT_SAMPLE = (
    *(f"{objective}/resolution" for objective in _OBJECTIVES),
    f"measurement/{_DETECTOR}/actual_pixel_size_x",
    f"measurement/{_DETECTOR}/x_actual_pixel_size",
)
_CAMERA = {
    "pixel_size": tuple(
        f"measurement/{_DETECTOR}/{x}" for x in ("pixel_size", "pixel_size_x", "x_pixel_size")
    ),
    "binning": (f"measurement/{_DETECTOR}/binning_x", f"measurement/{_DETECTOR}/x_binning"),
}


def locate(
    path: Path,
    arrays: Mapping[str, Any],
    key: str | None,
    broken: Mapping[str, InputError] | None = None,
) -> dict[str, str]:
    """Each item's name, with the views as `data`. A link that is `broken` counts as an array, so
    that its error is raised if it is needed."""
    broken = broken or {}
    every = [*arrays, *broken]
    data = key or _data_name(path, arrays, broken)
    if data not in every:
        raise unknown("array", data, arrays)
    group = posixpath.dirname(data)
    entry = next((x for x in _entries(every) if data.startswith(x)), None)
    if entry is not None:
        return {"data": data} | _defined(_NXTOMO, entry, every)
    scans = {posixpath.dirname(k) for k in _named(arrays, _DATA) if arrays[k].ndim > 1}
    foreign = [x for x in scans if x and not f"{group}/".startswith(f"{x}/")]
    theirs = {name for other in foreign for name in _within(other, every)}
    found = {"data": data} | _usual(data, [name for name in every if name not in theirs])
    if not posixpath.basename(group).startswith("exchange"):
        return found
    root = group.removesuffix(posixpath.basename(group))
    at_sample = _defined(
        {"pixel_size": _AT_SAMPLE}, root, [k for k in arrays if _is_set(arrays[k])]
    )
    return found | (at_sample or _defined(_CAMERA, root, every))


def magnification(
    names: Mapping[str, str], datasets: Mapping[str, Any]
) -> tuple[str, float] | None:
    """The lens before a camera whose own pixel size is given: its dataset, and its value. Sites
    keep it in various groups, and some as text such as '10x'."""
    camera = names.get("pixel_size", "")
    if not camera.endswith(_CAMERA["pixel_size"]):
        return None
    instrument = posixpath.dirname(posixpath.dirname(camera))
    lenses = {}
    for name in _named(_within(instrument, datasets), ("magnification",)):
        number = re.search(r"\d+\.?\d*", " ".join(np.ravel(datasets[name][()]).astype(str)))
        if number and float(number[0]):
            lenses[float(number[0])] = name
    if len(lenses) > 1:
        raise InputError(
            f"The scan has several lenses: {', '.join(lenses.values())}. Delete the unused ones."
        )
    return next(((name, value) for value, name in lenses.items()), None)


def _is_set(array: Any) -> bool:
    return array.size == 1 and bool(np.asarray(array) > 0)


def _within(group: str, names: Collection[str]) -> list[str]:
    return [name for name in names if name.startswith(f"{group}/")]


def _entries(names: Collection[str]) -> list[str]:
    """NXtomo's, each with its final slash, and the innermost first."""
    keys = _NXTOMO["kinds"]
    found = {x.removesuffix(key) for x in names for key in keys if f"/{x}".endswith(f"/{key}")}
    return sorted(found, key=lambda entry: (-entry.count("/"), entry))


def _defined(
    paths: Mapping[str, tuple[str, ...]], root: str, names: Collection[str]
) -> dict[str, str]:
    found = {item: [root + x for x in each if root + x in names] for item, each in paths.items()}
    return {item: present[0] for item, present in found.items() if present}


def _plain(name: str) -> str:
    return posixpath.basename(name).lower().replace("_", "")


def _named(names: Collection[str], usual: tuple[str, ...]) -> list[str]:
    return [name for word in usual for name in names if _plain(name) == word]


def _usual(data: str, names: Collection[str]) -> dict[str, str]:
    """A bare `centre` could be anything's, so it must stand beside the data or above it."""

    def shared(name: str) -> int:
        return len(posixpath.commonprefix([name.split("/")[:-1], data.split("/")[:-1]]))

    found = {}
    for item, words in _USUAL.items():
        named = [name for name in _named(names, words) if name != data]
        named = [x for x in named if _plain(x)[:4] != "cent" or shared(x) == x.count("/")]
        if named:
            found[item] = max(named, key=shared)
    return found


def _data_name(path: Path, arrays: Mapping[str, Any], broken: Mapping[str, InputError]) -> str:
    every = [*arrays, *broken]
    entries = [_defined({"data": _NX_DATA}, entry, every) for entry in _entries(every)]
    named = [entry["data"] for entry in entries if entry]
    fields = _named(arrays, (*_USUAL["flat"], *_USUAL["dark"]))
    frames = [name for name in arrays if arrays[name].ndim > 1 and name not in fields]
    if not named and "exchange/data" in every:
        return "exchange/data"
    if not named:
        usual = _named([*frames, *broken], _DATA) or _named(arrays, _DATA)
        named = [name for name in usual if _plain(name) == _plain(usual[0])] or frames
    # HDF5's datasets are equal if they are one, under two names.
    distinct = {getattr(arrays.get(name), "id", name): name for name in reversed(named)}
    if len(distinct) == 1:
        return named[0]
    if broken and not named:
        raise next(iter(broken.values()))
    shown = [f"{x} {getattr(arrays.get(x), 'shape', '')}" for x in (named or list(arrays))[:12]]
    raise InputError(
        f"{path} holds {', '.join(shown) or 'no array'}. Name the sinogram with --key."
    )


def unapplied(names: Mapping[str, str], datasets: Mapping[str, Any]) -> list[str]:
    """Warnings of what an NXtomo entry records that moves or mirrors its views."""
    entry = next((x for x in _entries(datasets) if names["data"].startswith(x)), None)
    notes = []
    for name, dataset in datasets.items() if entry is not None else ():
        own = name.removeprefix(str(entry))
        moved = own in (f"sample/{axis}_translation" for axis in "xyz")
        flipped = own in (f"{_DETECTOR}/x_flipped", f"{_DETECTOR}/y_flipped")
        turned = own.startswith(f"{_DETECTOR}/transformations/r")  # rx, ry and rz
        if not (moved or flipped or turned) or dataset.dtype.kind not in "biuf":
            continue
        values, kinds = np.ravel(dataset[()]).astype(float), np.ravel(datasets[names["kinds"]])
        values = values[kinds == 0] if len(values) == len(kinds) else values  # flats are moved out
        if values.size and (np.ptp(values) if moved else values.any()):
            effect = "blurred" if moved else "mirrored"
            notes.append(f"'{name}' is not applied, so the result may be {effect}.")
    return notes
