"""OME-TIFF's sizes and units, and the other files of its series."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from inr_cli.errors import InputError
from inr_cli.formats.grid import number


def describe(xml: str, notes: list[str]) -> dict[str, Any]:
    """Of a Geometry, for the first image."""
    root = ElementTree.fromstring(xml)
    pixels = root.find(".//{*}Pixels")
    if pixels is None:
        notes.append("Its OME metadata is in another file, and was not read. Give that file.")
        return {}
    keys = {name: (f"PhysicalSize{name.upper()}", "µm") for name in "zyx"}
    steps = {
        name: (abs(step), pixels.get(f"{key}Unit", unit))
        for name, (key, unit) in (keys | {"t": ("TimeIncrement", "s")}).items()
        if (step := number(pixels.attrib, key, notes))
    }
    planes = pixels.findall("{*}Plane")
    timed = [x for x in planes if "DeltaT" in x.attrib and x.get("TheZ") == x.get("TheC") == "0"]
    times = [number(x.attrib, "DeltaT", notes) for x in timed]
    if (
        "t" not in steps
        and len(times) > 1
        and None not in times
        and (span := np.ptp(np.array(times)))
    ):
        steps["t"] = float(span) / (len(timed) - 1), timed[0].get("DeltaTUnit", "s")
    lost = {
        "stage positions": any(f"Position{axis}" in x.attrib for x in planes for axis in "XYZ"),
        "channel names": any(x.get("Name") for x in pixels.findall("{*}Channel")),
        "planes' own times": timed,
        "regions of interest": root.find("{*}ROI") is not None,
    }
    if any(lost.values()):
        notes.append(f"OME's {' and '.join(key for key in lost if lost[key])} are not kept.")
    steps = {name: (step, unit.replace("pixel", "")) for name, (step, unit) in steps.items()}
    origin = {name: steps[name][0] / 2 * (name != "z") for name in "zyx" if name in steps}
    return {"steps": steps, "origin": origin, "header": {"imagej": {}} if steps else {}}


def companions(xml: str, path: Path) -> list[Path]:
    """The other files that hold planes. A file that was renamed still knows itself by its UUID."""
    root = ElementTree.fromstring(xml)
    parts = [
        part for part in root.iterfind(".//{*}TiffData/{*}UUID") if part.text != root.get("UUID")
    ]
    files = sorted({path.parent / part.get("FileName", path.name) for part in parts} - {path})
    for file in files:
        if not file.resolve().is_relative_to(path.parent.resolve()):
            raise InputError(
                f"{path} has planes in {file}, outside its own folder, which is never read. "
                "Export the series into one folder."
            )
    return files
