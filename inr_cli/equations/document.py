"""A spec's YAML: its sections and their shapes. Every error names its line."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from inr_cli.errors import InputError, unknown
from inr_cli.formats.yamlfile import beside, read_mapping

EXAMPLES = {
    "variables": "{x: [-1, 1], t: [0, 1]}",
    "constants": "{nu: 0.01/pi}",
    "parameters": "{nu: 0.1}",
    "helpers": "{r: sqrt(x^2 + y^2)}",
    "unknowns": "[u]",
    "equations": "[u_t = u_xx]",
    "conditions": "{t = 0: u = sin(pi*x), boundary: u = 0}",
    "periodic": "[x]",
    "domain": "x^2 + y^2 < 1",
    "data": "measured.csv",
    "noise": "relative",
    "guess": "{u: sin(pi*x)}",
    "outputs": "{flux: -u_x, mass: integral(u)}",
    "exact": "{u: exp(-t)*sin(x)}",
    "reference": "solution.npz",
    "description": "Any text",
}
MOST = {"variables": 8, "unknowns": 16, "equations": 32, "parameters": 64}
MOST_ENTRIES = 1000  # of any other section


class _Located(InputError):
    """An error that already names its line."""


def one_line(text: str) -> str:
    return " ".join(text.split())


def _shortened(text: str) -> str:
    text = one_line(text)
    return text if len(text) <= 80 else text[:77] + "..."


def all_text(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


class Document:
    def __init__(self, path: Path) -> None:
        self.path, self.sections = path, read_mapping(path)
        self._keys = {key: key for key in self.sections}  # its own keys know their lines
        for key in self.sections:
            with self.reading(key):
                if key not in EXAMPLES:
                    raise unknown("section", key, EXAMPLES)
        for key in ("variables", "unknowns", "equations"):
            if not self.sections.get(key):
                raise InputError(f"{path} has no {key}. Add '{key}: {EXAMPLES[key]}'.")

    def key(self, name: str) -> str:
        return self._keys.get(name, name)

    def where(self, text: str) -> str:
        return f"{self.path}, line {getattr(text, 'line', 1)}"

    @contextmanager
    def reading(self, text: str) -> Iterator[None]:
        """Errors within get the place of this text."""
        try:
            yield
        except _Located:
            raise
        except InputError as error:
            raise _Located(f"{self.where(text)}, at '{_shortened(text)}': {error}") from None

    def section(self, key: str, kind: type) -> Any:
        """A section as a list of texts or as a mapping. One text serves as a list."""
        value = self.sections.get(key)
        value = [value] if kind is list and isinstance(value, str) else value or kind()
        with self.reading(self.key(key)):
            shaped = all_text(value) if kind is list else isinstance(value, dict)
            if not shaped:
                raise InputError(f"Write it as '{key}: {EXAMPLES[key]}'.")
        self.limit(key, len(value), MOST_ENTRIES)
        return value

    def limit(self, key: str, count: int, most: int | None = None) -> None:
        most = most or MOST[key]
        with self.reading(self.key(key)):
            if count > most:
                raise InputError(f"There are {count} entries, and the limit is {most}.")

    def equations(self, key: str, value: Any) -> list[str]:
        """One equation, or a list of them."""
        values = [value] if isinstance(value, str) else value
        with self.reading(key):
            if not (all_text(values) and 0 < len(values) <= MOST["equations"]):
                raise InputError(f"Write it as '{_shortened(key)}: u = 0'.")
        return values

    def definition(self, name: str, text: Any) -> str:
        if isinstance(text, str):
            return text
        with self.reading(name):
            raise InputError(
                "It needs one expression after a colon and a space. "
                "A decimal number takes a point, and "
                "an expression with commas or square brackets needs single quotes."
            )

    def file(self, key: str, name: Any) -> Path:
        with self.reading(self.key(key)):
            if not isinstance(name, str) or not name.isprintable():
                raise InputError("It takes the name of a file. Put a path in single quotes.")
        return beside(self.path, name)
