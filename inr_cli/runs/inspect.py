"""`inrfit info`: what a model file holds."""

from pathlib import Path
from typing import Any

from inr_cli.formats.models import model_file, read_header, rebuilding
from inr_cli.plugins import plugin_file
from inr_cli.runs.setup import load


def describe_model(path: Path, plugin: Path | None = None) -> dict[str, Any]:
    """From the header alone, except that a plug-in is checked against the model."""
    stored, size = read_header(path), model_file(path).stat().st_size
    description: dict[str, Any] = {
        "task": stored.task,
        "model": stored.meta.get("model"),
        "bytes": size,
    }
    if "field" in stored.meta:
        with rebuilding(path):
            if plugin_file(stored.meta.get("model", {}).get("name")):
                load(path, "cpu", plugin=plugin)
            field, signal = stored.meta["field"], stored.meta["signal"]
            description["signal"] = {
                "shape": [axis["length"] for axis in field["axes"]],
                "channels": len(field.get("assignment", ()))
                or sum(b["outputs"] for b in field["banks"]),
                "coordinates": stored.meta["coordinates"],
                **{key: value for key, value in signal.items() if key != "icc"},
            }
            if "geometry" in signal:
                from inr_cli.formats.grid import Geometry

                description["signal"]["geometry"] = Geometry(**signal["geometry"]).summary()
    return description
