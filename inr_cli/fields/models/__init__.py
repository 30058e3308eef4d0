"""A file for each model, with a subclass of `fields.model.Model` under the name `MODEL`.

The file's name is the model's. Listing them imports none, and so needs no torch. A name of the form
FILE.py:NAME is a plug-in: an activation or a whole network in the user's own file.
"""

import importlib
import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from inr_cli.errors import InputError, unknown
from inr_cli.plugins import plugin_file

if TYPE_CHECKING:
    from inr_cli.fields.model import Model
    from inr_cli.fields.settings import ModelSettings

MODELS = tuple(m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_"))

_allowed_file: ContextVar[Path | None] = ContextVar("allowed_file", default=None)


@contextmanager
def allowing_plugin(file: Path | None) -> Iterator[None]:
    """Let plug-ins come from a file that the user named. No other is ever imported: the FILE in a
    model's name may have come from anyone, and is only a label."""
    token = _allowed_file.set(file)
    try:
        yield
    finally:
        _allowed_file.reset(token)


def check_name(name: str) -> None:
    if name.endswith(".py"):
        raise InputError(f"Name the class in the plug-in too, as in {name}:MyActivation.")
    if name not in MODELS and not plugin_file(name):
        raise unknown("model", name, MODELS)


def _built_in(name: str) -> "type[Model]":
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return importlib.import_module(f"{__name__}.{name}").MODEL


def find_model(settings: "ModelSettings") -> "Model":
    if not plugin_file(settings.name):
        return _built_in(settings.name)(settings)
    file = _allowed_file.get()
    if file is None:
        raise InputError(
            f"This model needs the plug-in {settings.name}, which is code. "
            "If you trust that file, name it with --plugin FILE.py."
        )
    return _plugins().plugged(_built_in(settings.like), file, settings)


def is_whole_network(name: str) -> bool:
    """Runs the file, which the user must have named."""
    return _plugins().is_whole_network(name)


def _plugins() -> ModuleType:
    """Like a model's file, it needs torch."""
    return importlib.import_module(f"{__name__}._plugin")
