"""A manifest lists inputs × models × settings × seeds. Its paths start from its own folder."""

import itertools
import math
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, ValidationError

from inr_cli.errors import InputError, unknown
from inr_cli.formats import limits
from inr_cli.formats.yamlfile import read_mapping
from inr_cli.runs.inputs import expand
from inr_cli.runs.presets import built_in
from inr_cli.runs.resolve import explain_invalid
from inr_cli.runs.setup import Request
from inr_cli.runs.truths import paired
from inr_cli.settings import Settings
from inr_cli.tasks.registry import TASKS

T = TypeVar("T")
OneOrMore = Annotated[
    list[T], BeforeValidator(lambda v: v if isinstance(v, list) else [v]), Field(min_length=1)
]


class Manifest(Settings):
    task: str
    inputs: OneOrMore[Path]
    models: OneOrMore[str | None] = Field([None])
    presets: OneOrMore[str | None] = Field([None])
    settings: OneOrMore[dict[str, Any] | None] = Field([None])
    seeds: OneOrMore[int | None] = Field([None])
    out_root: Path | None = None


def preset_in(folder: Path, task: str, name: str | None) -> str | None:
    """A built-in name as it is, and a file's from this folder."""
    return str(folder / name) if name and name not in built_in(task) and Path(name).suffix else name


def read_manifest(
    path: Path, out_root: Path | None, options: dict[str, Any], notes: list[str]
) -> list[Request]:
    """`options` are the command's own fields of a `Request`; its settings win over the file's."""
    try:
        manifest = Manifest.model_validate(read_mapping(path))
    except ValidationError as error:
        raise explain_invalid(error, Manifest, str(path)) from None
    task, folder = manifest.task, path.parent
    if task not in TASKS:
        raise InputError(f"{unknown('task', task, TASKS)} (in {path})")
    root = out_root or (folder / manifest.out_root if manifest.out_root else Path("runs"))
    paths = expand(task, [folder / item.expanduser() for item in manifest.inputs], root, notes)
    presets = [preset_in(folder, task, name) for name in manifest.presets]
    axes: tuple[list[Any], ...] = (manifest.models, presets, manifest.settings, manifest.seeds)
    limits.check(
        path, len(paths) * math.prod(map(len, axes)), limits.BATCH_RUNS, "runs", "Split it."
    )
    requests = []
    for input_path, model, preset, settings, seed in itertools.product(paths, *axes):
        chosen = {
            key: value for key, value in (("model", model), ("seed", seed)) if value is not None
        }
        own: dict[str, Any] = {"out_root": root} | {
            "preset": preset,
            "settings": {**(settings or {}), **chosen, **options["settings"]},
        }
        requests.append(Request(task, input_path, **options | own))
    return paired(requests)
