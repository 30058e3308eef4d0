"""Presets are YAML files of settings. A task's tuned defaults are its preset `default`, and
then its section in the model's file under `models/`.

Besides settings, a preset may have a `description`, a built-in preset as its `base`, and `cases`:
a list of `{when: {model: ..., single: ..., target: ...}, set: {...}}`, applied in order where they
match.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from inr_cli.errors import InputError, unknown
from inr_cli.formats.yamlfile import read_mapping

_PACKAGE = Path(__file__).parent.parent
# A wheel ships the folder inside the package; a checkout has it at the top level.
FOLDER = _PACKAGE / "presets" if (_PACKAGE / "presets").is_dir() else _PACKAGE.parent / "presets"
_NOT_TASKS = {"common", "models"}
_CONDITIONS = ("model", "single", "solver", "target", "direct", "loss")
_LAYOUTS = {
    "always": {},
    "tiles": {"single": ["false"]},
    "marquardt": {"single": ["false"], "solver": ["lm"]},
    "single": {"single": ["true"]},
    "high_target": {"single": ["true"], "target": ["high"]},
}
HIGH_TARGET = 55.0  # dB; about what a single network's usual 30 passes are sure to reach
Tree = dict[str, Any]
Origin = Literal["inrfit", "run", "user"]  # of settings; a run's are those of its config.yaml


@dataclass(frozen=True)
class Override:
    """Settings that apply if, for each fact in `when`, the run has one of the values listed."""

    settings: Tree
    when: dict[str, list[str]]
    source: str
    origin: Origin = "inrfit"
    base: str | None = None  # the built-in preset that a user's file names

    @property
    def given(self) -> bool:
        return self.origin == "user"

    def applies(self, facts: dict[str, str]) -> bool:
        return all(facts.get(fact) in values for fact, values in self.when.items())


@cache
def built_in(task: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((FOLDER / task).glob("*.yaml"))}


def descriptions() -> list[tuple[str, str, str]]:
    """(task, name, description) of every built-in preset."""
    tasks = sorted({folder.name for folder in FOLDER.iterdir() if folder.is_dir()} - _NOT_TASKS)
    named = ((task, name, path) for task in tasks for name, path in built_in(task).items())
    return [
        (task, name, str(_read_built_in(path).get("description", ""))) for task, name, path in named
    ]


_read_built_in = cache(read_mapping)


def built_in_path(task: str, name: str) -> Path:
    """`name` may be `task/name`, to build on another task's preset."""
    task, _, name = name.rpartition("/") if "/" in name else (task, "", name)
    choices = built_in(task) if task.isalpha() else {}
    if name not in choices:
        raise unknown(f"{task} preset", name, choices)
    return choices[name]


def layers(task: str, preset: str) -> list[Override]:
    """`preset` is a built-in name or a file."""
    path = Path(preset)
    if preset not in built_in(task) and (path.suffix or path.is_file() or len(path.parts) > 1):
        document = read_mapping(path)
        return _layers(task, document, preset, "run" if "task" in document else "user")
    return _built_in_layers(task, preset)


def _built_in_layers(task: str, name: str) -> list[Override]:
    path = built_in_path(task, name)
    own = _layers(path.parent.name, _read_built_in(path), f"the preset '{name}'", "inrfit")
    return own + _model_tuning(path.parent.name) if path.stem == "default" else own


def _model_tuning(task: str) -> list[Override]:
    return [
        Override(settings, {"model": [model], **_LAYOUTS[layout]}, f"the preset 'models/{model}'")
        for model, path in built_in("models").items()
        for layout, settings in _read_built_in(path).get(task, {}).items()
    ]


def _layers(task: str, document: Tree, source: str, origin: Origin) -> list[Override]:
    settings = {key: value for key, value in document.items() if key != "description"}
    if (meant := settings.pop("task", task)) != task:
        raise InputError(f"{source} holds settings for the task '{meant}', not '{task}'.")
    base, cases = settings.pop("base", None), settings.pop("cases", None) or []
    inherited = _built_in_layers(task, str(base)) if base else []
    own = [(settings, {}), *(_case(case, source) for case in cases)]
    return [*inherited, *(Override(values, when, source, origin, base) for values, when in own)]


def _case(case: Any, source: str) -> tuple[Tree, dict[str, list[str]]]:
    shaped = isinstance(case, dict) and case.keys() == {"when", "set"}
    if not shaped or not all(isinstance(part, dict) for part in case.values()):
        raise InputError(f"In {source}, each of the cases must be {{when: {{...}}, set: {{...}}}}.")
    if others := case["when"].keys() - set(_CONDITIONS):
        raise unknown("condition", min(others), _CONDITIONS)
    return case["set"], {k: v if isinstance(v, list) else [v] for k, v in case["when"].items()}
