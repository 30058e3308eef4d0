"""Read a YAML spec into a `Problem`. docs/pde.md gives the format."""

import re
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from inr_cli.equations import regions
from inr_cli.equations.complex_numbers import parts
from inr_cli.equations.discontinuities import discontinuities
from inr_cli.equations.document import MOST, Document, all_text, one_line
from inr_cli.equations.integrals import is_total, with_totals
from inr_cli.equations.interfaces import with_interfaces
from inr_cli.equations.measurements import data_constraints, read_data
from inr_cli.equations.names import TIME, Scope
from inr_cli.equations.parser import parse, parse_region
from inr_cli.equations.places import Domain, Place
from inr_cli.equations.problem import Constraint, Equation, Problem
from inr_cli.equations.regions import only
from inr_cli.equations.tree import Node, Symbol, leaf
from inr_cli.errors import InputError, unknown

_DECLARATION = re.compile(r"\s*([^,()]+?)\s*(?:\(([^()]+)\)\s*)?(?:,|$)")  # u, or k(x, y)
_CARTESIAN = re.compile(r"[xyzXYZ]_?\d*")
_DOMAIN_PROBES = 256


class _IsComplex(Exception):
    """An equation has an imaginary part, so the spec is read again with complex unknowns."""


def read_spec(path: Path) -> Problem:
    document = Document(path)
    try:
        return _Reader(document, is_complex=False).problem()
    except _IsComplex:
        return _Reader(document, is_complex=True).problem()


class _Reader:
    def __init__(self, document: Document, is_complex: bool) -> None:
        self.document, self.is_complex, self.scope = document, is_complex, Scope(self._places)
        self.totals: list[Equation] = []  # the equations of integrals alone
        self.reading, self.section = document.reading, document.section
        constants = self.section("constants", dict)
        self.swept = {name: ends for name, ends in constants.items() if isinstance(ends, list)}
        self.ranges = self.section("variables", dict) | self.swept
        self.declared: list[str] = []  # the unknowns, as the spec names them

    def problem(self) -> Problem:
        self._define_names()
        domain, texts = self.domain, self.section("equations", list)
        self.document.limit("equations", len(texts))
        problem = Problem(
            tuple(self.scope.variables),
            tuple(self.scope.unknowns),
            domain,
            (Constraint(Place(), self._equations(texts, "", has_normal=False)),),
            complex_unknowns=tuple(self.declared) if self.is_complex else (),
            swept=tuple(self.swept),
            notes=self._laplacian_notes(),
        )
        if not problem.equations:
            raise InputError(
                f"{self.totals[0].where}: an equation that holds at points is missing."
            )
        periodic = self._periodic(problem)
        added = [*self._conditions(problem, periodic), *periodic, *self._flat(problem)]
        problem = replace(
            problem,
            constraints=(*problem.constraints, *added),
            exact=self._functions("exact"),
            guess=self._functions("guess"),
            reference=self._reference(),
            outputs=self._outputs(),
            integrals=tuple(self.scope.integrals),
        )
        problem = with_totals(problem, self.totals)
        problem = self._with_data(replace(problem, parameters=self._parameters(problem)))
        with self.reading(self.document.key("equations")):
            problem = with_interfaces(_with_time(problem), self.scope.fluxes)
            if problem.domain.interfaces and domain.axes == MOST["variables"]:
                raise InputError(f"With a jump, the limit is {MOST['variables'] - 1} variables.")
        return replace(problem, discontinuities=discontinuities(problem))

    def _define_names(self) -> None:
        self.document.limit("variables", len(self.ranges))
        for name in [*self.section("variables", dict), *self.swept]:
            with self.reading(name):
                self.scope.add_variable(name, is_constant=name in self.swept)
        self._define_unknowns()
        self.document.limit("parameters", len(self.section("parameters", dict)))
        for name in self.section("parameters", dict):
            with self.reading(name):
                self.scope.add_parameter(name)
        definitions = [
            item for item in self.section("constants", dict).items() if item[0] not in self.swept
        ]
        definitions += self.section("helpers", dict).items()
        for name, text in definitions:
            meaning = partial(self._expression, self.document.definition(name, text))
            with self.reading(name):
                self.scope.define(name, meaning)
        for name, _ in definitions:
            self.scope.value(name)

    def _define_unknowns(self) -> None:
        text = ",".join(self.section("unknowns", list))  # YAML has split k(x, y) at its comma
        self.document.limit("unknowns", len(_DECLARATION.findall(text)))
        with self.reading(self.document.key("unknowns")):
            if _DECLARATION.sub("", text):
                raise InputError("Give names, each with its variables if it has fewer: [u, k(x)].")
            for name, given in _DECLARATION.findall(text):
                arguments = [word.strip() for word in given.split(",")] if given else None
                self.scope.add_unknown(
                    name, arguments and [*arguments, *self.swept], self.is_complex
                )
                self.declared.append(name)

    def _expression(self, text: str) -> Node:
        with self.reading(text):
            (sides, signs), *others = parse(text, self.scope)
            if others:
                raise InputError("One expression is needed, and a decimal number takes a point.")
            if signs:
                raise InputError(f"An expression is needed here, without '{signs[0]}'.")
            return sides[0]

    def _number(self, text: str) -> float:
        with self.reading(text):
            return only(self._expression(text)).value

    def _range(self, name: str, ends: Any) -> tuple[float, float]:
        with self.reading(name):
            if not (all_text(ends) and len(ends) == 2):
                raise InputError(f"Give its range as two numbers: '{name}: [0, 1.5]'.")
            low, high = map(self._number, ends)
            if not low < high:
                raise InputError(f"Its range runs from {low:g} to {high:g}. Put the lower first.")
            if not max(1e-9 * max(-low, high), 1e-50) < high - low < 1e50:
                raise InputError("Its range is beyond float64's precision. Shift or rescale it.")
        return low, high

    def _places(self, text: str, is_point: bool) -> list[Place]:
        """Of an integral or a value."""
        domain, scope = self.domain, self.scope
        periodic = [
            k for k, name in enumerate(scope.variables) if name in self.section("periodic", list)
        ]
        if "=" in text.replace("<=", "").replace(">=", "") or text.startswith(
            ("boundary", "polygon")
        ):
            places = regions.read_places(text, scope, domain, sorted({*scope.space} - {*periodic}))
        elif re.search("[<>]", text):
            places = [Place(within=tuple(regions.levels(parse_region(text, scope))))]
        elif text:
            raise unknown("place", text, ["boundary", f"{scope.variables[0]} = {domain.low[0]:g}"])
        else:
            places = [Place()]
        places = regions.without_overlap(places, domain) if text.startswith("boundary") else places
        if regions.is_empty(places[0], domain):
            raise InputError("The domain has no such place.")
        if is_point and sum(place.sample(domain, 2, 0).x.shape[1] for place in places) != 1:
            example = ", ".join(
                f"{name} = {x:g}" for name, x in zip(scope.variables, domain.low, strict=True)
            )
            raise InputError(
                f"A value needs one point, as in value({self.declared[0]}, {example})."
            )
        return places

    @cached_property
    def domain(self) -> Domain:
        low, high = zip(*(self._range(*entry) for entry in self.ranges.items()), strict=True)
        time = self.scope.variables.index(TIME) if TIME in self.scope.variables else None
        domain = Domain(low, high, time=time)
        for text in self.section("domain", list):
            with self.reading(text):
                levels = regions.levels(parse_region(text, self.scope))
                domain = replace(domain, levels=(*domain.levels, *levels))
                if len(domain.levels) > regions.MOST_INEQUALITIES:
                    raise InputError(f"The limit is {regions.MOST_INEQUALITIES} inequalities.")
                if Place().sample(domain, _DOMAIN_PROBES, 0).x.shape[1] < _DOMAIN_PROBES:
                    raise InputError(
                        "Next to nothing within the variables' ranges satisfies it. "
                        "Check the sign, and make the ranges fit the domain."
                    )
        return domain

    def _equations(self, texts: list[str], prefix: str, has_normal: bool) -> tuple[Equation, ...]:
        equations: list[Equation] = []
        for text in texts:
            with self.reading(text):
                residuals = self._residuals(text)
                if not has_normal and any(r.of_kind("normal") for r in residuals.values()):
                    raise InputError("A normal derivative exists only on the boundary.")
            label, where = prefix + one_line(text), self.document.where(text)
            for part, residual in residuals.items():
                own = self.totals if is_total(residual) else equations
                own.append(Equation(label + part, where, residual))
        return tuple(equations)

    def _residuals(self, text: str) -> dict[str, Node]:
        """One, or the two parts of a complex one, by what they add to the label."""
        (sides, signs), *others = parse(text, self.scope)
        if others:
            raise InputError(
                "A comma stands outside brackets. A decimal number takes a point, "
                "and several equations go in a list: [u = 0, v = 0]."
            )
        if signs != ["="]:
            raise InputError("An equation has one '=' and no '<' or '>'.")
        real, imaginary = (a - b for a, b in zip(*map(parts, sides), strict=True))
        if imaginary.value != 0 and not self.is_complex:
            raise _IsComplex
        residuals = {"": real} if imaginary.value == 0 else {" (re)": real, " (im)": imaginary}
        residuals = {part: node for part, node in residuals.items() if node.value != 0}
        if not residuals or not all(map(self._has_unknowns, residuals.values())):
            raise InputError(f"It has none of the unknowns: {', '.join(self.declared)}.")
        return residuals

    def _has_unknowns(self, residual: Node) -> bool:
        integrals = (self.scope.integrals[s.which] for s in residual.of_kind("integral"))
        nodes = [own.integrand for own in integrals] if is_total(residual) else [residual]
        return any(node.of_kind("unknown") for node in nodes)

    def _laplacian_notes(self) -> tuple[str, ...]:
        space = [self.scope.variables[axis] for axis in self.scope.space]
        odd = [name for name in space if not _CARTESIAN.fullmatch(name)]
        if not (self.scope.implied_space and odd and len(odd) < len(space)):
            return ()
        return (
            f"laplacian(...) also differentiates by {odd[0]}. If that is a constant, give its "
            f"range under 'constants'. If not, name the variables: "
            f"laplacian(u, {', '.join(space)}).",
        )

    def _periodic(self, problem: Problem) -> list[Constraint]:
        constraints = []
        for name in dict.fromkeys(self.section("periodic", list)):
            with self.reading(name):
                if name not in problem.variables:
                    raise unknown("variable", name, problem.variables)
                axis, where = problem.variables.index(name), self.document.where(name)
                equations = [
                    Equation(f"periodic {name}: {problem.name(s)}", where, leaf(s))
                    for s in problem.continuous(axis, least=1)
                ]
                place = Place({axis: problem.domain.low[axis]})
                if regions.is_empty(place, problem.domain):
                    raise InputError("The domain does not reach the ends of this variable's range.")
                constraints.append(Constraint(place, tuple(equations), axis))
        return constraints

    def _conditions(self, problem: Problem, periodic: list[Constraint]) -> list[Constraint]:
        skipped = {problem.domain.time, *(part.periodic for part in periodic)}
        walled = [axis for axis in problem.differentiated if axis not in skipped]
        constraints = []
        for key, value in self.section("conditions", dict).items():
            with self.reading(key):
                places = regions.read_places(key, self.scope, problem.domain, walled)
            has_normal = all(place.sample(problem.domain, 8, 0).normal.any() for place in places)
            texts = self.document.equations(key, value)
            equations = self._equations(texts, f"{one_line(key)}: ", has_normal)
            constraints += [Constraint(place, equations) for place in places if equations]
        return constraints

    def _flat(self, problem: Problem) -> list[Constraint]:
        where = self.document.where(self.document.key("unknowns"))
        slopes = [Symbol("unknown", k, (a,)) for k, axes in self.scope.flat.items() for a in axes]
        equations = tuple(Equation(f"{problem.name(s)} = 0", where, leaf(s)) for s in slopes)
        return [Constraint(Place(), equations, kind="flat")] if equations else []

    def _parameters(self, problem: Problem) -> dict[str, float]:
        used = {
            symbol.which
            for e in problem.all_equations
            for symbol in e.residual.of_kind("parameter")
        }
        guesses = {}
        for k, (name, text) in enumerate(self.section("parameters", dict).items()):
            guesses[str(name)] = self._number(self.document.definition(name, text))
            with self.reading(name):
                if k not in used:
                    raise InputError(
                        f"No equation or condition uses {name}, so it cannot be fitted. "
                        "Use it, or remove it."
                    )
        return guesses

    def _with_data(self, problem: Problem) -> Problem:
        paths = [self.document.file("data", name) for name in self.section("data", list)]
        files = [read_data(problem, path) for path in paths]
        where = self.document.where(self.document.key("data"))
        noise = self.document.sections.get("noise") or "absolute"
        with self.reading(self.document.key("noise")):
            if noise not in ("absolute", "relative"):
                raise unknown("kind of noise", str(noise), ("absolute", "relative"))
        data, notes = data_constraints(problem, files, where, noise == "relative")
        problem = replace(
            problem, constraints=(*problem.constraints, *data), notes=(*problem.notes, *notes)
        )
        bends = [
            Symbol("unknown", k, (axis, axis))
            for k in problem.free_functions
            for axis in range(problem.domain.axes)
            if axis not in self.scope.flat[k]
        ]
        if not bends:
            return problem
        equations = tuple(Equation(problem.name(s), where, leaf(s)) for s in bends)
        smoothness = Constraint(Place(), equations, kind="smoothness")
        return replace(problem, constraints=(*problem.constraints, smoothness))

    def _outputs(self) -> dict[str, Node]:
        """One may use those above it."""
        outputs, taken = {}, (*self.scope.variables, *self.scope.unknowns, *self.declared)
        for name, text in self.section("outputs", dict).items():
            outputs[str(name)] = node = self._expression(self.document.definition(name, text))
            with self.reading(name):
                if node.of_kind("normal"):
                    raise InputError("A normal derivative needs a place: integral(u_n, boundary).")
                if name in taken or not self.scope.is_defined(name):
                    self.scope.define(name, node)  # which refuses a name that is taken
        return outputs

    def _functions(self, section: str) -> dict[int, Node]:
        """An expression of the variables, for any of the unknowns."""
        functions, given = {}, self.document.sections.get(section)
        alone = isinstance(given, str) and len(self.declared) == 1
        entries = {self.declared[0]: given} if alone else self.section(section, dict)
        for name, text in entries.items():
            with self.reading(name):
                definition = self.document.definition(name, text)
                if name not in self.declared:
                    raise unknown("unknown", name, self.declared)
            with self.reading(definition):
                node = self._expression(definition)
                targets = self.scope.value(name).of_kind("unknown")
                for symbol, part in zip(
                    targets, parts(node) if self.is_complex else [node], strict=True
                ):
                    functions[symbol.which] = only(part, "variable")
        return functions

    def _reference(self) -> Path | None:
        name = self.document.sections.get("reference")
        if name is None:
            return None
        with self.reading(self.document.key("reference")):
            if self.document.sections.get("exact"):
                raise InputError("Give either 'exact' or 'reference'.")
        return self.document.file("reference", name)


def _with_time(problem: Problem) -> Problem:
    """An ODE with all its conditions at the start is marched, whatever its variable is called."""
    domain = problem.domain
    if domain.axes > 1 or domain.time is not None or domain.levels:
        return problem
    marched = replace(problem, domain=replace(domain, time=0))
    given = sum(len(part.equations) for part in problem.conditions)
    return marched if marched.is_initial_value and given == len(problem.continuous(0)) else problem
