"""`inrfit info`: what a model file holds."""

from pathlib import Path
from typing import Any

from inr_cli.formats.models import MODEL_NAME, read_model
from inr_cli.runs.report import strict
from inr_cli.runs.run import load
from inr_cli.tasks.model import FieldModel


def describe_model(path: Path) -> dict[str, Any]:
    path = path / MODEL_NAME if path.is_dir() else path
    stored, model = read_model(path), load(path, "cpu")
    description = {
        "task": stored.task,
        "model": stored.meta.get("model"),
        "bytes": path.stat().st_size,
    }
    if isinstance(model, FieldModel):
        description["signal"] = {
            "shape": list(model.field.layout.shape),
            "channels": model.field.channels,
            "coordinates": model.coordinates,
            **model.signal.model_dump(mode="json", exclude={"icc"}),
        }
    return strict(description)
