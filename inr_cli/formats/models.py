"""Model files: safetensors, with one JSON object in the metadata. See docs/formats.md."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inr_cli.errors import InputError
from inr_cli.formats import migrations
from inr_cli.formats.files import atomic, decoding, first_bytes
from inr_cli.formats.migrations import FORMAT
from inr_cli.formats.ownership import MODEL

if TYPE_CHECKING:
    from torch import Tensor

_KEY = "inrfit"


@dataclass
class StoredModel:
    task: str
    meta: dict[str, Any]  # JSON: all that the task needs besides the tensors
    tensors: dict[str, "Tensor"]


def write_model(path: Path, model: StoredModel) -> None:
    """Straight from the tensors: as bytes, a large picture's would be in memory three times."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    with atomic(path) as temporary:
        temporary.touch()  # for the reason, if that is refused, and for the user's usual mode
        mode, (tensors, metadata) = temporary.stat().st_mode, _contents(model)
        try:
            save_file(tensors, temporary, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        temporary.chmod(mode)


def as_bytes(model: StoredModel) -> bytes:
    from safetensors.torch import save

    return save(*_contents(model))


def _contents(model: StoredModel) -> tuple[dict[str, "Tensor"], dict[str, str]]:
    header = json.dumps({"format": FORMAT, "task": model.task, **model.meta})
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in model.tensors.items()}
    return tensors, {_KEY: header}


def model_file(path: Path) -> Path:
    """`path` is a model file or a run folder."""
    return path / MODEL if path.is_dir() else path


def read_header(path: Path, task: str | None = None) -> StoredModel:
    """A model without its tensors. With `task`, a model of another kind is refused."""
    path = model_file(path)
    start = first_bytes(path)
    if start[8:9] != b"{":
        raise InputError(f"{path} is not a model file. Give a run folder or its {MODEL}.")
    with decoding(path, "a model"), path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, path.stat().st_size)))
        metadata = header.pop("__metadata__", None) or {}
        end = max((tensor["data_offsets"][1] for tensor in header.values()), default=0)
        if path.stat().st_size != 8 + length + end:
            raise ValueError("its length is not that of its weights")
    meta = _metadata(path, metadata.get(_KEY))
    found = meta.pop("task")
    if task not in (None, found):
        raise InputError(f"{path} holds a model of the kind '{found}'; this needs '{task}'.")
    return StoredModel(found, meta, {})


def read_model(path: Path, task: str | None = None) -> StoredModel:
    """The file is read, not mapped: Windows cannot replace a mapped file."""
    path, model = model_file(path), read_header(path, task)
    from safetensors.torch import load

    with decoding(path, "a model"):
        model.tensors = load(path.read_bytes())
    if model.task != "checkpoint" and not all(t.isfinite().all() for t in model.tensors.values()):
        raise InputError(f"{path} has NaN or infinite weights. Fit the model again.")
    return model


def _metadata(path: Path, header: str | None) -> dict[str, Any]:
    if header is None:
        raise InputError(f"{path} was not written by inrfit. Give a run's {MODEL}.")
    with rebuilding(path):
        meta = json.loads(header)
        version, meta["task"] = int(meta["format"]), str(meta["task"])
        if version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this inrfit reads up to {FORMAT}. "
                "Upgrade inrfit."
            )
        meta = migrations.model(meta)
    del meta["format"]
    return meta


@contextmanager
def rebuilding(path: Path) -> Iterator[None]:
    """Wrap the code that trusts a model's metadata, so that a bad value is a clear error."""
    try:
        yield
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        detail = " ".join(str(error).split())[:160]
        raise InputError(
            f"{path} has metadata that does not describe its weights ({detail}). "
            "Fit the model again."
        ) from error
