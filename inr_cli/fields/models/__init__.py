"""A file for each model, with a subclass of `fields.model.Model` under the name `MODEL`.

The file's name is the model's. Listing them imports none, and so needs no torch.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from inr_cli.errors import unknown

if TYPE_CHECKING:
    from inr_cli.fields.model import Model
    from inr_cli.fields.settings import ModelSettings

MODELS = tuple(module.name for module in pkgutil.iter_modules(__path__))


def check_name(name: str) -> None:
    if name not in MODELS:
        raise unknown("model", name, MODELS)


def find_model(settings: "ModelSettings") -> "Model":
    check_name(settings.name)
    return importlib.import_module(f"{__name__}.{settings.name}").MODEL(settings)
