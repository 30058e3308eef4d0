"""Model files: safetensors, with one JSON object in the metadata. See docs/formats.md."""

import errno
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from inr_cli.errors import InputError
from inr_cli.formats.files import atomic, first_bytes

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2
MODEL_NAME = "model.safetensors"
_KEY = "inrfit"


@dataclass
class StoredModel:
    task: str
    meta: dict[str, Any]  # JSON: all that the task needs besides the tensors
    tensors: dict[str, "Tensor"]


def write_model(path: Path, model: StoredModel) -> None:
    from safetensors.torch import save_file

    header = json.dumps({"format": FORMAT, "task": model.task, **model.meta})
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in model.tensors.items()}
    with atomic(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # safetensors would leave the file private
        try:
            save_file(tensors, temporary, {_KEY: header})
        except SafetensorError as error:
            if "I/O" not in str(error):
                raise
            raise OSError(errno.EIO, str(error).split("I/O error: ")[-1]) from error
        temporary.chmod(mode)


def read_model(path: Path, task: str | None = None) -> StoredModel:
    """`path` is a model file or a run folder. With `task`, a model of another kind is refused."""
    path = path / MODEL_NAME if path.is_dir() else path
    if first_bytes(path)[8:9] != b"{":
        raise InputError(f"{path} is not a model file. Give a run folder or its {MODEL_NAME}.")
    try:
        with safe_open(path, "pt") as file:
            meta = _metadata(path, (file.metadata() or {}).get(_KEY))
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or cut off ({error}). Copy it again.") from None
    found = meta.pop("task")
    if task not in (None, found):
        raise InputError(f"{path} holds a model of the kind '{found}'; this needs '{task}'.")
    return StoredModel(found, meta, tensors)


def _metadata(path: Path, header: str | None) -> dict[str, Any]:
    if header is None:
        raise InputError(f"{path} was not written by inrfit. Give a run's {MODEL_NAME}.")
    with rebuilding(path):
        meta = json.loads(header)
        version, meta["task"] = int(meta.pop("format")), str(meta["task"])
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this inrfit reads up to {FORMAT}. Upgrade inrfit."
        )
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
