"""Presets are YAML files of settings. Each task's tuned defaults are its preset `default`.

Besides settings, a preset may have a `description`, a built-in preset as its `base`, and `cases`:
a list of `{when: {model: ..., single: ...}, set: {...}}`, applied in order where they match.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError, unknown
from inr_cli.formats.yamlfile import read_mapping

FOLDER = Path(__file__).parent.parent / "presets"
Tree = dict[str, Any]


@dataclass(frozen=True)
class Layer:
    """Settings that apply if, for each fact in `when`, the run has one of the values listed."""

    settings: Tree
    when: dict[str, list[str]]
    source: str

    def applies(self, facts: dict[str, str]) -> bool:
        return all(facts.get(fact) in values for fact, values in self.when.items())


def built_in(task: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((FOLDER / task).glob("*.yaml"))}


def descriptions() -> list[tuple[str, str, str]]:
    """(task, name, description) of every built-in preset."""
    tasks = sorted({folder.name for folder in FOLDER.iterdir() if folder.is_dir()} - {"common"})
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


def layers(task: str, preset: str) -> list[Layer]:
    """`preset` is a built-in name or a file."""
    path = Path(preset)
    if preset not in built_in(task) and (path.suffix or path.is_file() or len(path.parts) > 1):
        return _layers(task, read_mapping(path), preset)
    return _built_in_layers(task, preset)


def _built_in_layers(task: str, name: str) -> list[Layer]:
    path = built_in_path(task, name)
    return _layers(path.parent.name, _read_built_in(path), f"the preset '{name}'")


def _layers(task: str, document: Tree, source: str) -> list[Layer]:
    settings = {key: value for key, value in document.items() if key != "description"}
    if (meant := settings.pop("task", task)) != task:
        raise InputError(f"{source} holds settings for the task '{meant}', not '{task}'.")
    base, cases = settings.pop("base", None), settings.pop("cases", None) or []
    inherited = _built_in_layers(task, str(base)) if base else []
    return [*inherited, Layer(settings, {}, source), *(_case(case, source) for case in cases)]


def _case(case: Any, source: str) -> Layer:
    shaped = isinstance(case, dict) and case.keys() == {"when", "set"}
    if not shaped or not all(isinstance(part, dict) for part in case.values()):
        raise InputError(f"In {source}, each of the cases must be {{when: {{...}}, set: {{...}}}}.")
    for fact in case["when"].keys() - {"model", "single"}:
        raise unknown("condition", fact, ["model", "single"])
    when = {fact: v if isinstance(v, list) else [v] for fact, v in case["when"].items()}
    return Layer(case["set"], when, source)
