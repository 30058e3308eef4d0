"""Read a YAML spec into a `Problem`. Every error names its line. docs/pde.md gives the format."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from inr_cli.errors import InputError, unknown
from inr_cli.formats.yamlfile import read_mapping
from inr_cli.tasks.pde.names import TIME, Scope
from inr_cli.tasks.pde.parser import Comparison, parse
from inr_cli.tasks.pde.places import Domain, Place
from inr_cli.tasks.pde.problem import Constraint, Equation, Problem
from inr_cli.tasks.pde.tree import Node, leaf

_EXAMPLES = {
    "variables": "{x: [-1, 1], t: [0, 1]}",
    "constants": "{nu: 0.01/pi}",
    "helpers": "{r: sqrt(x^2 + y^2)}",
    "unknowns": "[u]",
    "equations": "[u_t = u_xx]",
    "conditions": "{t = 0: u = sin(pi*x), boundary: u = 0}",
    "periodic": "[x]",
    "domain": "x^2 + y^2 < 1",
    "exact": "{u: exp(-t)*sin(x)}",
    "reference": "solution.npz",
    "description": "Any text",
}
_MOST = {"variables": 4, "unknowns": 16, "equations": 32, "conditions": 64}
_MOST_ENTRIES = 200  # of any other section


class _Located(InputError):
    """An error that already names its line."""


def read_spec(path: Path) -> Problem:
    return _Reader(path, read_mapping(path)).problem()


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _shortened(text: str) -> str:
    text = _one_line(text)
    return text if len(text) <= 80 else text[:77] + "..."


class _Reader:
    def __init__(self, path: Path, document: dict[str, Any]) -> None:
        self.path, self.document, self.scope = path, document, Scope()
        self.keys = {key: key for key in document}  # the document's own keys know their lines

    def _where(self, text: str) -> str:
        return f"{self.path}, line {getattr(text, 'line', 1)}"

    @contextmanager
    def _reading(self, text: str) -> Iterator[None]:
        """Errors within get the place of this text."""
        try:
            yield
        except _Located:
            raise
        except InputError as error:
            raise _Located(f"{self._where(text)}, at '{_shortened(text)}': {error}") from None

    def _section(self, key: str, kind: type) -> Any:
        """A section as a list of texts or as a mapping. One text serves as a list."""
        value, most = self.document.get(key), _MOST.get(key, _MOST_ENTRIES)
        value = [value] if kind is list and isinstance(value, str) else value or kind()
        with self._reading(self.keys.get(key, key)):
            shaped = _all_text(value) if kind is list else isinstance(value, dict)
            if not shaped:
                raise InputError(f"Write it as '{key}: {_EXAMPLES[key]}'.")
            if len(value) > most:
                raise InputError(f"There are {len(value)} entries, and the limit is {most}.")
        return value

    def _texts(self, key: str, value: Any, example: str) -> list[str]:
        values = [value] if isinstance(value, str) else value
        with self._reading(key):
            if not (_all_text(values) and 0 < len(values) <= 32):
                raise InputError(f"Write it as '{_shortened(key)}: {example}'.")
        return values

    def problem(self) -> Problem:
        for key in self.document:
            with self._reading(key):
                if key not in _EXAMPLES:
                    raise unknown("section", key, _EXAMPLES)
        for key in ("variables", "unknowns", "equations"):
            if not self.document.get(key):
                raise InputError(f"{self.path} has no {key}. Add '{key}: {_EXAMPLES[key]}'.")
        self._define_names()
        self.domain = self._domain()
        equations = self._equations(self._section("equations", list), "", has_normal=False)
        names = tuple(self.scope.variables), tuple(self.scope.unknowns)
        bare = Problem(*names, self.domain, (Constraint(Place(), equations),), {}, None)
        periodic = self._periodic(bare)
        return replace(
            bare,
            constraints=(*bare.constraints, *self._conditions(periodic), *periodic),
            exact=self._exact(),
            reference=self.reference(),
        )

    def _define_names(self) -> None:
        for name in self._section("variables", dict):
            with self._reading(name):
                self.scope.add_variable(name)
        for name in self._section("unknowns", list):
            with self._reading(name):
                self.scope.add_unknown(name)
        definitions = [*self._section("constants", dict).items()]
        definitions += self._section("helpers", dict).items()
        for name, text in definitions:
            meaning = partial(self._expression, self._definition(name, text))
            with self._reading(name):
                self.scope.define(name, meaning)
        for name, _ in definitions:
            self.scope.value(name)

    def _definition(self, name: str, text: Any) -> str:
        if isinstance(text, str):
            return text
        with self._reading(name):
            raise InputError(
                "It needs one expression after a colon and a space. "
                "A decimal number takes a point, and "
                "an expression with commas or square brackets needs single quotes."
            )

    def _expression(self, text: str, allowed: tuple[str, ...] | None = None) -> Node:
        with self._reading(text):
            parts = parse(text, self.scope)
            if len(parts) > 1:
                raise InputError("One expression is needed, and a decimal number takes a point.")
            if parts[0].signs:
                raise InputError(f"An expression is needed here, without '{parts[0].signs[0]}'.")
            return parts[0].sides[0] if allowed is None else _only(parts[0].sides[0], *allowed)

    def _range(self, name: str, ends: Any) -> tuple[float, float]:
        with self._reading(name):
            if not (_all_text(ends) and len(ends) == 2):
                raise InputError(f"Give its range as two numbers: '{name}: [0, 1.5]'.")
            low, high = (self._expression(end, ()).value for end in ends)
            if not low < high:
                raise InputError(f"Its range runs from {low:g} to {high:g}. Put the lower first.")
            if not max(1e-9 * max(-low, high), 1e-50) < high - low < 1e50:
                raise InputError("Its range is beyond float64's precision. Shift or rescale it.")
        return low, high

    def _domain(self) -> Domain:
        ranges = [self._range(*entry) for entry in self._section("variables", dict).items()]
        time = self.scope.variables.index(TIME) if TIME in self.scope.variables else None
        low, high = zip(*ranges, strict=True)
        domain = Domain(low, high, time=time)
        for text in self._section("domain", list):
            with self._reading(text):
                levels = [level for part in parse(text, self.scope) for level in _levels(part)]
                domain = replace(domain, levels=(*domain.levels, *levels))
                if len(domain.levels) > 16:
                    raise InputError("A domain has at most 16 inequalities.")
                if Place().sample(domain, 256, 0).x.shape[1] < 256:
                    raise InputError(
                        "Next to nothing within the variables' ranges satisfies it. "
                        "Check the sign, and make the ranges fit the domain."
                    )
        return domain

    def _equations(self, texts: list[str], prefix: str, has_normal: bool) -> tuple[Equation, ...]:
        equations = []
        for text in texts:
            with self._reading(text):
                parts = parse(text, self.scope)
                if len(parts) > 1:
                    raise InputError(
                        "A comma stands outside brackets. A decimal number takes a point, "
                        "and several equations go in a list: [u = 0, v = 0]."
                    )
                if parts[0].signs != ["="]:
                    raise InputError("An equation has one '=' and no '<' or '>'.")
                residual = parts[0].sides[0] - parts[0].sides[1]
                if not residual.of_kind("unknown"):
                    raise InputError(
                        f"It has none of the unknowns: {', '.join(self.scope.unknowns)}."
                    )
                if residual.of_kind("normal") and not has_normal:
                    raise InputError("A normal derivative exists only on the boundary.")
            equations.append(Equation(prefix + _one_line(text), self._where(text), residual))
        return tuple(equations)

    def _periodic(self, problem: Problem) -> list[Constraint]:
        constraints = []
        for name in dict.fromkeys(self._section("periodic", list)):
            with self._reading(name):
                if name not in problem.variables:
                    raise unknown("variable", name, problem.variables)
                axis = problem.variables.index(name)
                equations = [
                    Equation(f"periodic {name}: {problem.name(s)}", self._where(name), leaf(s))
                    for s in problem.continuous(axis, least=1)
                ]
                place = Place({axis: self.domain.low[axis]})
                if self._is_empty(place):
                    raise InputError("The domain does not reach the ends of this variable's range.")
                constraints.append(Constraint(place, tuple(equations), axis))
        return constraints

    def _is_empty(self, place: Place) -> bool:
        """A face that the domain only touches is empty too."""
        wanted = 64 if place.dimension(self.domain) > 0 else 1
        points = place.sample(self.domain, wanted, 0).x
        if place.surface is not None or not self.domain.levels or wanted == 1:
            return points.shape[1] < wanted
        free = [axis for axis in range(self.domain.axes) if axis not in place.fixed]
        return points.shape[1] < wanted or bool(
            self.domain.to_local(points)[free].std(1).min() < 5e-3
        )

    def _conditions(self, periodic: list[Constraint]) -> list[Constraint]:
        constraints = []
        for key, value in self._section("conditions", dict).items():
            here = self._boundary(key, periodic) if key == "boundary" else [self._place(key)]
            has_normal = all(place.sample(self.domain, 8, 0).normal.any() for place in here)
            texts = self._texts(key, value, "u = 0")
            equations = self._equations(texts, f"{_one_line(key)}: ", has_normal)
            constraints += [Constraint(place, equations) for place in here]
        return constraints

    def _boundary(self, key: str, periodic: list[Constraint]) -> list[Place]:
        """The domain's edge, but for the faces of t and of periodic variables."""
        domain, skipped = self.domain, {self.domain.time, *(part.periodic for part in periodic)}
        faces = [
            Place({axis: end})
            for axis in range(domain.axes)
            if axis not in skipped
            for end in (domain.low[axis], domain.high[axis])
        ]
        curves = [Place(surface=level) for level in domain.levels]
        edges = [edge for edge in faces + curves if not self._is_empty(edge)]
        with self._reading(key):
            if not edges:
                raise InputError("Every face belongs to t or is periodic. Name one, as in 't = 0'.")
        return edges

    def _place(self, key: str) -> Place:
        with self._reading(key):
            if "=" not in key:
                first = f"{self.scope.variables[0]} = {self.domain.low[0]:g}"
                raise unknown("place", key, ["boundary", first])
            place = Place()
            for sides, signs in parse(key, self.scope):
                if signs != ["="]:
                    raise InputError("A place is 'boundary', or equations such as 'x = 0, y = 1'.")
                place = self._narrowed(place, *(_only(side, "variable") for side in sides))
            if place.dimension(self.domain) < 0 or self._is_empty(place):
                raise InputError("The domain has no such place.")
        return place

    def _narrowed(self, place: Place, left: Node, right: Node) -> Place:
        left, right = (right, left) if left.op == "number" else (left, right)
        if left.op != "symbol" or right.op != "number":
            if place.surface is not None:
                raise InputError(
                    "A place may have only one equation that is not 'variable = number'."
                )
            return replace(place, surface=left - right)
        axis, value = left.of_kind("variable")[0].which, right.value
        name, low, high = self.scope.variables[axis], self.domain.low[axis], self.domain.high[axis]
        ends = (end for end in (low, high) if math.isclose(value, end, abs_tol=1e-9 * (high - low)))
        value = next(ends, value)
        if not low <= value <= high:
            raise InputError(
                f"{value:.10g} is outside the range of {name}, {low:.10g} to {high:.10g}."
            )
        if axis in place.fixed:
            raise InputError(f"It fixes {name} twice. Give each face a line of its own.")
        return replace(place, fixed=place.fixed | {axis: value})

    def _exact(self) -> dict[int, Node]:
        exact, given = {}, self.document.get("exact")
        alone = isinstance(given, str) and len(self.scope.unknowns) == 1
        entries = {self.scope.unknowns[0]: given} if alone else self._section("exact", dict)
        for name, text in entries.items():
            with self._reading(name):
                definition = self._definition(name, text)
                if name not in self.scope.unknowns:
                    raise unknown("unknown", name, self.scope.unknowns)
                exact[self.scope.unknowns.index(name)] = self._expression(definition, ("variable",))
        return exact

    def reference(self) -> Path | None:
        name = self.document.get("reference")
        if name is None:
            return None
        with self._reading(self.keys["reference"]):
            if not isinstance(name, str) or not name.isprintable():
                raise InputError("It takes the name of a .npz file. Put a path in single quotes.")
            if self.document.get("exact"):
                raise InputError("Give either 'exact' or 'reference'.")
        return self.path.parent / PureWindowsPath(name).as_posix()


def _all_text(values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)


def _only(node: Node, *kinds: str) -> Node:
    if any(symbol.kind not in kinds for symbol in node.symbols):
        raise InputError(f"It may depend only on {'variables and ' * bool(kinds)}constants.")
    return node


def _levels(comparison: Comparison) -> Iterator[Node]:
    """a < b < c as expressions that are negative where it holds."""
    sides, signs = comparison
    if not signs or "=" in signs:
        raise InputError(f"A domain is an inequality, such as {_EXAMPLES['domain']}.")
    for left, sign, right in zip(sides, signs, sides[1:], strict=False):
        yield _only(left - right if sign == "<" else right - left, "variable")
