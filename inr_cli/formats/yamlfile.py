"""YAML without its guesses.

Every scalar stays text, for a schema to convert, so `1e-3`, `010`, `no` and `1.10` mean what they
look like. Only `null`, `~` and nothing at all are None. Tags construct nothing.
"""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.text import read_text

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # libyaml also accepts tabs within a line
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class Text(str):
    """A scalar that remembers its line."""

    line = 0


def read_mapping(path: Path) -> dict[str, Any]:
    document = parse(read_text(path, limits.YAML_BYTES), str(path))
    if not isinstance(document, dict):
        raise InputError(
            f"{path} must hold lines of the form 'key: value', with a space after the colon."
        )
    return document


def parse(text: str, source: str) -> Any:
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # pasted from a web page
    try:
        return _Builder(yaml.parse(text, _LOADER), source).document()
    except yaml.MarkedYAMLError as error:
        lines = text.split("\n")
        number = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        indent = lines[number].removesuffix(lines[number].lstrip())
        advice = "Check the indentation, and put single quotes around an expression or a path."
        advice = "Indent with spaces, not tabs." if "\t" in indent else advice
        raise InputError(f"{source}, line {number + 1}: {error.problem}. {advice}") from None
    except (yaml.YAMLError, UnicodeError):
        raise InputError(f"{source} is not a text file. A YAML file is needed here.") from None


class _Builder:
    def __init__(self, events: Iterator[Any], source: str) -> None:
        self.events, self.source = events, source
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.nodes = 0  # an alias counts as all that it stands for

    def _error(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self.source}, line {event.start_mark.line + 1}: {problem}")

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                value = self._node(event, 0)
                if found is not None and value is not None:
                    raise self._error(event, "a second document starts here. Remove the '---'.")
                found = found if value is None else value
        return found

    def _node(self, event: Any, depth: int) -> Any:
        before = self.nodes
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self._error(event, "a value starts with '*'. Put it in single quotes.")
            value, size = self.anchors[event.anchor]
            self.nodes += size
        else:
            self.nodes += 1
            value = self._value(event, depth)
            if event.anchor:
                self.anchors[event.anchor] = value, self.nodes - before
        if self.nodes > limits.YAML_NODES:
            raise self._error(event, f"more than {limits.YAML_NODES:,} values. Split the file.")
        return value

    def _value(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            if not event.style and event.value in ("", "~", "null", "Null", "NULL"):
                return None
            text = Text(event.value)
            text.line = line
            return text
        if depth >= limits.YAML_DEPTH:
            raise self._error(event, f"nested more than {limits.YAML_DEPTH} deep. Flatten it.")
        items = []
        while not isinstance(inner := next(self.events), yaml.CollectionEndEvent):
            items.append((inner, self._node(inner, depth + 1)))
        if isinstance(event, yaml.SequenceStartEvent):
            return [value for _, value in items]
        mapping: dict[str, Any] = {}
        for (where, key), (_, value) in zip(items[::2], items[1::2], strict=True):
            if not isinstance(key, str):
                raise self._error(where, "a key must be text. Put it in single quotes.")
            if key in mapping:
                raise self._error(where, f"'{key}' is given twice. Keep one, or give it a list.")
            mapping[key] = value
        merged = mapping.pop("<<") if isinstance(mapping.get("<<"), dict) else {}  # <<: *anchor
        return merged | mapping


def dump(mapping: dict[str, Any]) -> str:
    return yaml.dump(mapping, Dumper=_DUMPER, sort_keys=False, allow_unicode=True)


def beside(document: Path, name: str) -> Path:
    """A path in a document is relative to it, and may have either kind of slash."""
    return document.parent / PureWindowsPath(name).as_posix()
