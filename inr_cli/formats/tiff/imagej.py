"""ImageJ's calibration of space, time and values. tifffile's own stacks use the same keys."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.grid import Geometry, number, unit_symbol

TYPES = ("uint8", "uint16", "int16", "float32")
# Its origins count pixels from the first one's corner, and slices from the first one's middle.
_CENTRES = {"z": 0.0, "y": 0.5, "x": 0.5}
_SIGNED = [-32768, 1]  # the straight line with which it saves signed 16 bits
_POLYNOMIALS = (0, 1, 2, 3, 16, 17, 18, 19)  # the codes of its curve fitter
_CURVES = {
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: a * np.log(b * np.maximum(x, 0.5)),
}
_MODES = ("composite", "color", "grayscale")


def _unit(said: dict[str, Any], key: str, default: str) -> str:
    text = str(said.get(key, default))
    return unit_symbol(re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), text))


def _escaped(unit: str) -> str:
    plain = {"": "pixel", "s": "sec"}.get(unit, unit.replace("µ", "u"))
    return re.sub(r"[^ -~]", lambda letter: f"\\u{ord(letter[0]):04X}", plain)


def describe(said: dict[str, Any], page: Any, notes: list[str]) -> dict[str, Any]:
    """Of a Geometry."""
    unit = _unit(said, "unit", "")
    across, down = (1 / (density or 1) for density in page.resolution)
    usual = {"spacing": 1} if unit and "ImageJ" in said else {}  # it leaves out a spacing of 1
    found = {
        "t": (number(said, "finterval", notes), _unit(said, "tunit", "s")),
        "z": (number(usual | said, "spacing", notes), _unit(said, "zunit", unit)),
        "y": (down, _unit(said, "yunit", unit)),
        "x": (across, unit),
    }
    steps = {k: (abs(x), u) for k, (x, u) in found.items() if x}
    starts = {name: number(said, f"{name}origin", notes) for name in _CENTRES}
    origin = {
        name: (_CENTRES[name] - (start or 0)) * steps.get(name, (1,))[0]
        for name, start in starts.items()
        if unit or start is not None
    }
    display = _display(said, notes)
    if "cf" in said:  # the ranges are of stored values
        display = {key: x for key, x in display.items() if key in ("mode", "LUTs")}
    value_unit = str(said.get("vunit", "")).replace("Gray Value", "")
    header = {"imagej": display} if unit or display or "cf" in said else {}
    return {"steps": steps, "origin": origin, "value_unit": value_unit, "header": header}


def _display(said: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """In tifffile's own description, a user may have put anything under these keys."""
    kept = {key: x for key in ("min", "max") if (x := number(said, key, notes)) is not None}
    for key in ("Ranges", "LUTs") if "ImageJ" in said else ():
        kept |= {key: np.asarray(said[key]).tolist()} if key in said else {}
    return kept | ({"mode": said["mode"]} if said.get("mode") in _MODES else {})


def in_real_units(samples: np.ndarray, said: dict[str, Any], path: Path) -> np.ndarray:
    if "cf" not in said or samples.dtype not in (np.uint8, np.uint16):
        return samples
    terms = [float(said[key]) for key in (f"c{k}" for k in range(9)) if key in said]
    levels = np.arange(np.iinfo(samples.dtype).max + 1.0)
    if said["cf"] == 0 and terms == [0, 1]:
        return samples
    if said["cf"] in _POLYNOMIALS and terms:
        table = np.polynomial.polynomial.polyval(levels, terms)
    elif said["cf"] in _CURVES and len(terms) == 2:
        table = _CURVES[said["cf"]](levels, *terms)
    else:
        raise InputError(
            f"{path} is calibrated by ImageJ's function {said['cf']}, which is not supported. "
            "Convert it there with Image > Type > 32-bit."
        )
    return table.astype(np.int16 if terms == _SIGNED else np.float32)[samples]


def metadata(geometry: Geometry, letters: str) -> dict[str, Any]:
    """`letters` has ImageJ's name for each of the geometry's axes."""
    unit, said = geometry.units[letters.index("X")], dict(geometry.header.get("imagej", {}))
    said |= {"unit": _escaped(unit)} if any(geometry.units) else {}
    for letter, name in zip(letters.lower(), geometry.axes, strict=True):
        step, own = geometry.step(name)
        if letter in "tz" and (own or step != 1):
            said["finterval" if letter == "t" else "spacing"] = step
            said |= {"tunit": _escaped(own)} if letter == "t" else {}
        if letter in "zy" and own != unit:
            said[f"{letter}unit"] = _escaped(own)
        if letter != "t" and name in geometry.origin and name not in geometry.ticks:
            pixels = _CENTRES[letter] - geometry.origin[name] / step
            said |= {f"{letter}origin": pixels} if abs(pixels) > 1e-9 else {}
    if geometry.value_unit:  # it is read only along with a function
        said |= {"cf": 0, "c0": 0.0, "c1": 1.0, "vunit": _escaped(geometry.value_unit)}
    return said
