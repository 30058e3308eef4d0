"""One settings object from its sources: defaults, then the preset, then --set, then flags."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, get_args

from pydantic import BaseModel, ValidationError

from inr_cli.errors import InputError, unknown
from inr_cli.formats import yamlfile
from inr_cli.plugins import plugin_file
from inr_cli.runs import presets
from inr_cli.runs.presets import Override, Tree
from inr_cli.tasks.base import RunSettings
from inr_cli.tasks.registry import find_task

_NAMED_GROUPS = ("model", "solver")  # `model: siren` is short for `model: {name: siren}`
_ALWAYS_ASKED = ("seed", "model.name")  # never tuned, so stating the default asks for the same run


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` strings. A value in brackets is a YAML list; any other stays text."""
    parsed: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(f"--set takes key=value, such as model.depth=3, not '{assignment}'.")
        structured = value in ("", "null", "~") or value.startswith(("[", "{"))
        parsed[key] = yamlfile.parse(value, f"--set {key}") if structured else value
    return parsed


def _merge(base: Tree, update: Tree) -> Tree:
    merged = dict(base)
    for key, value in update.items():
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge(merged[key], value) if both else value
    return merged


def _merge_all(trees: Iterable[Tree]) -> Tree:
    return reduce(_merge, trees)


def _nest(settings: Mapping[str, Any], schema: type[BaseModel] | None = None) -> Tree:
    """Dotted keys as nested mappings."""
    tree: Tree = {}
    for key, value in settings.items():
        group = schema and key in _NAMED_GROUPS and _group(schema, key)
        if group and "name" in group.model_fields and isinstance(value, str):
            value = {"name": value}
        value = _nest(value) if isinstance(value, Mapping) else value
        tree = _merge(tree, reduce(lambda inner, part: {part: inner}, key.split(".")[::-1], value))
    return tree


def _leaves(tree: Tree) -> Iterator[tuple[str, Any]]:
    """Each value, with its dotted key."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", leaf) for inner, leaf in _leaves(value))
        else:
            yield key, value


def _group(schema: type[BaseModel], key: object) -> type[BaseModel] | None:
    annotation = schema.model_fields[str(key)].annotation if key in schema.model_fields else None
    kinds = (annotation, *get_args(annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


class Resolved(NamedTuple):
    settings: RunSettings
    given: set[str]  # the dotted keys of those that the user wrote
    asked: Tree  # the built-in `preset` and the `settings` that were asked for; nothing tuned


def resolve(task: str, preset: str | None, *overrides: Mapping[str, Any]) -> RunSettings:
    return resolve_given(task, preset, overrides).settings


def resolve_given(
    task: str, preset: str | None, overrides: Sequence[Mapping[str, Any]], whole: bool = False
) -> Resolved:
    """`whole`: the model is a plug-in network, which has no tiles."""
    schema, targets = find_task(task).settings, find_task(task).targets
    layers = [Override({}, {}, "")]
    if "default" in presets.built_in(task):
        layers += presets.layers(task, "default")
    layers += presets.layers(task, preset) if preset else []
    files = [layer for layer in layers if layer.origin != "inrfit"]
    if any(key in override for override in overrides for key in targets):
        layers.append(Override(dict.fromkeys(targets), {}, "", "user"))  # it replaces the preset's
    layers += [Override(dict(override), {}, "", "user") for override in overrides]
    if whole and "single" in schema.model_fields:
        layers.append(Override({"single": True}, {}, ""))
    trees = [_nest(layer.settings, schema) for layer in layers]
    facts = _facts(trees, layers)
    chosen = [(t, layer) for t, layer in zip(trees, layers, strict=True) if layer.applies(facts)]
    settings = _validated(schema, chosen)
    written = (pair for tree, layer in chosen if layer.given for pair in _leaves(tree))
    given = {key for key, value in written if value is not None}
    return Resolved(settings, given, _asked(settings, files[0].base if files else preset, chosen))


def _validated(schema: type[RunSettings], chosen: list[tuple[Tree, Override]]) -> RunSettings:
    try:
        return schema.model_validate(_merge_all(tree for tree, _ in chosen))
    except ValidationError as error:
        location = error.errors()[0]["loc"]
        source = next((layer.source for tree, layer in chosen[::-1] if _has(tree, location)), "")
        raise explain_invalid(error, schema, source if location else "") from None


def _asked(settings: RunSettings, preset: str | None, chosen: list[tuple[Tree, Override]]) -> Tree:
    """With the checked values, so that 200k and 200000 ask for the same."""
    checked = dict(_leaves(settings.model_dump(mode="json")))
    asked = {key: checked[key] for key in _ALWAYS_ASKED if key in checked}
    own = _merge_all([{}, *(tree for tree, layer in chosen if layer.origin != "inrfit")])
    asked |= {key: checked.get(key, str(value)) for key, value in _leaves(own)}
    return {"preset": preset or "default", "settings": asked}


def _facts(trees: list[Tree], layers: list[Override]) -> dict[str, str]:
    """What the cases depend on. The model is settled first, since it may imply the layout."""

    def merged(facts: dict[str, str]) -> Tree:
        return _merge_all(t for t, layer in zip(trees, layers, strict=True) if layer.applies(facts))

    plain = merged({})
    model = plain.get("model")
    model = model if isinstance(model, dict) else {}
    name = model.get("name", "lrnn")
    like = model.get("like", "siren")
    facts = {"model": like if plugin_file(name) else name, "direct": _flag(plain.get("direct"))}
    facts["loss"] = "l2" if plain.get("loss", "l2") == "l2" else "other"
    facts |= {"single": _flag(merged(facts).get("single")), "target": _target(trees, layers)}
    solver = merged(facts).get("solver")
    return facts | {"solver": solver.get("name", "lm") if isinstance(solver, dict) else "lm"}


def _flag(value: Any) -> str:
    return str(str(value).lower() in ("true", "yes", "on", "1", "y", "t")).lower()


def _target(trees: list[Tree], layers: list[Override]) -> str:
    """Only a target that the user gave can be high: the preset's own is merely a place to stop."""
    given = (t for t, layer in zip(trees, layers, strict=True) if layer.given and not layer.when)
    try:
        target = float(_merge_all([{}, *given]).get("target_psnr") or 0)
    except (TypeError, ValueError):  # the schema will say what is wrong
        target = 0
    return "high" if target > presets.HIGH_TARGET else "low"


def _has(tree: Any, location: tuple[Any, ...]) -> bool:
    for key in location:
        if isinstance(tree, dict) and key not in tree:
            return False
        tree = tree[key] if isinstance(tree, dict) else tree
    return True


def explain_invalid(error: ValidationError, schema: type[BaseModel], source: str) -> InputError:
    """One sentence. A misspelt key comes first, since it explains a missing one."""
    problem: Any = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    location, where = problem["loc"], f" (in {source})" if source else ""
    key = ".".join(map(str, location))
    if problem["type"] == "missing":
        return InputError(f"The setting {key} is missing{where}. Add it.")
    if problem["type"] == "extra_forbidden":
        group = reduce(lambda outer, part: _group(outer, part) or outer, location[:-1], schema)
        prefix = key.removesuffix(location[-1])
        elsewhere = [name for name in _keys(schema) if name.endswith(f".{location[-1]}")]
        names = [prefix + name for name in group.model_fields]
        return InputError(f"{unknown('setting', key, elsewhere or names)}{where}")
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    if not location:
        return InputError(f"{message}.")
    return InputError(
        f"The setting {key} is {str(problem['input'])[:80]!r}{where}, but {_predicate(message)}."
    )


def _predicate(message: str) -> str:
    message = message.split(", unable to")[0]
    return message if message.startswith("should") else f"that is not allowed: {message}"


def _keys(schema: type[BaseModel], prefix: str = "") -> list[str]:
    keys = []
    for name in schema.model_fields:
        group = _group(schema, name)
        keys += _keys(group, f"{prefix}{name}.") if group else [prefix + name]
    return keys
