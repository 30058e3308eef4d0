"""A differential equation with its conditions, as read from a spec."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from torch import Tensor

from inr_cli.equations.names import stream_name
from inr_cli.equations.places import Domain, Integral, Observed, Place, Points
from inr_cli.equations.tree import Node, Symbol, at_points, leaf, partial
from inr_cli.terms.local import Kind

_TERM_KINDS: dict[str, Kind] = {"total": "total", "data": "data", "smoothness": "smoothness"}


@dataclass(frozen=True, eq=False)
class Equation:
    label: str  # as in the report
    where: str  # the file and the line, for messages
    residual: Node  # the left side less the right

    @cached_property
    def unknowns(self) -> list[Symbol]:
        return self.residual.of_kind("unknown")

    @cached_property
    def slopes(self) -> list[Node]:
        """The residual's derivative by each of `unknowns`."""
        return [partial(self.residual, symbol) for symbol in self.unknowns]

    @cached_property
    def parameter_slopes(self) -> dict[Symbol, Node]:
        """By each number that is fitted."""
        fitted = (*self.residual.of_kind("parameter"), *self.residual.of_kind("integral"))
        return {symbol: partial(self.residual, symbol) for symbol in fitted}


@dataclass(frozen=True)
class Constraint:
    """Equations that hold at a place. `boundary` becomes one of these for each face."""

    place: Place
    equations: tuple[Equation, ...]
    # With an axis here, each residual is its value at the place less that on the opposite face.
    periodic: int | None = None
    # `flat` keeps an unknown constant along the variables that it does not depend on, and
    # `smoothness` keeps an unknown function from following the noise in the data. The `total`s of
    # one label are the parts of a sum of integrals, which must be 0.
    kind: Literal["written", "interface", "flat", "data", "smoothness", "tiles", "total"] = (
        "written"
    )
    across: tuple[Node, ...] = ()  # of an interface: a tiny step through it, along each axis
    between: int | None = None  # it holds on the faces between two tiles, along this axis

    def term_kind(self, is_first: bool) -> Kind:
        if self.kind == "written" and not is_first:
            return "condition"
        return _TERM_KINDS.get(self.kind, "equation")

    @property
    def noise(self) -> float:
        return self.place.noise if isinstance(self.place, Observed) else 0.0

    @property
    def is_paired(self) -> bool:
        """Whether each residual is a difference between the two `sides`."""
        return self.periodic is not None or self.between is not None or bool(self.across)

    def sides(self, points: Points, domain: Domain) -> tuple[Points, Points]:
        if self.between is not None:
            return points, points
        if self.periodic is None:
            step = at_points(self.across, points.x)
            return points._replace(x=points.x - step), points._replace(x=points.x + step)
        x = points.x.clone()
        x[self.periodic].fill_(domain.high[self.periodic])
        return points, points._replace(x=x)


class Discontinuity(NamedTuple):
    text: str  # a clause that names it
    x: Tensor  # [axes, points] on it


@dataclass(frozen=True)
class Problem:
    variables: tuple[str, ...]
    unknowns: tuple[str, ...]  # real ones; a complex unknown is two of them
    domain: Domain
    constraints: tuple[Constraint, ...]  # the first is the equations, in the whole domain
    exact: dict[int, Node] = field(default_factory=dict)
    reference: Path | None = None
    parameters: dict[str, float] = field(default_factory=dict)  # constants to fit: first guesses
    complex_unknowns: tuple[str, ...] = ()
    swept: tuple[str, ...] = ()  # the variables that are constants with a range
    discontinuities: tuple[Discontinuity, ...] = ()  # of the conditions
    notes: tuple[str, ...] = ()  # warnings from reading it
    guess: dict[int, Node] = field(default_factory=dict)  # of an unknown, to start from
    integrals: tuple[Integral, ...] = ()
    outputs: dict[str, Node] = field(default_factory=dict)

    @cached_property
    def constants(self) -> dict[Symbol, float]:
        """All the numbers that are fitted, with their first guesses: the parameters, and then the
        integrals that occur in equations at points."""
        own = {Symbol("parameter", k): guess for k, guess in enumerate(self.parameters.values())}
        used = {s for equation in self.all_equations for s in equation.residual.of_kind("integral")}
        return own | dict.fromkeys(sorted(used), 1.0)

    @property
    def equations(self) -> tuple[Equation, ...]:
        return self.constraints[0].equations

    def of_kind(self, kind: str) -> list[Constraint]:
        return [part for part in self.constraints[1:] if part.kind == kind]

    @property
    def conditions(self) -> list[Constraint]:
        return self.of_kind("written")

    @property
    def observations(self) -> dict[int, Points]:
        """For each unknown that was measured."""
        return {
            part.equations[0].unknowns[0].which: part.place.sample(self.domain, 0, 0)
            for part in self.of_kind("data")
        }

    @property
    def is_inverse(self) -> bool:
        return bool(self.parameters or self.of_kind("data"))

    @cached_property
    def all_equations(self) -> list[Equation]:
        """The equations and then the conditions, each once."""
        return list(dict.fromkeys(e for part in self.constraints for e in part.equations))

    @cached_property
    def exact_equations(self) -> list[Equation]:
        """Those that the solution satisfies exactly: all but the data and the smoothness."""
        exact = (part for part in self.constraints if part.kind not in ("data", "smoothness"))
        return list(dict.fromkeys(e for part in exact for e in part.equations))

    def name(self, symbol: Symbol) -> str:
        return stream_name(self.unknowns[symbol.which], symbol.stream, self.variables)

    def describe(self, point: Sequence[float]) -> str:
        return ", ".join(
            f"{name} = {x:.{6 if abs(x) < 1e6 else 15}g}"
            for name, x in zip(self.variables, point, strict=True)
        )

    def order(self, unknown: int, axis: int) -> int:
        """The highest derivative of an unknown along an axis in the equations."""
        symbols = (s for equation in self.equations for s in equation.unknowns)
        return max((s.stream.count(axis) for s in symbols if s.which == unknown), default=0)

    @property
    def differentiated(self) -> list[int]:
        """The axes along which the equations have a derivative. The others are like constants."""
        return sorted({axis for e in self.equations for s in e.unknowns for axis in s.stream})

    @property
    def free_functions(self) -> list[int]:
        """The unknowns beyond the number of equations, such as a source that only data can fix."""
        observed, axes = self.observations, range(self.domain.axes)
        if not observed:
            return []
        ranked = sorted(
            range(len(self.unknowns)),
            key=lambda k: (max(self.order(k, axis) for axis in axes), k in observed),
        )
        return ranked[: max(0, len(self.unknowns) - len(self.equations))]

    def continuous(self, axis: int, least: int = 0) -> list[Symbol]:
        """What must agree across a cut along an axis: each derivative below an unknown's order."""
        return [
            Symbol("unknown", unknown, (axis,) * order)
            for unknown in range(len(self.unknowns))
            for order in range(max(least, self.order(unknown, axis)))
        ]

    @property
    def linear(self) -> bool:
        return not any(slope.of_kind("unknown") for e in self.equations for slope in e.slopes)

    @property
    def evolves(self) -> bool:
        return self.domain.time is not None and bool(self.continuous(self.domain.time))

    @property
    def is_initial_value(self) -> bool:
        """Whether it can be solved forward in time, window after window."""
        time = self.domain.time
        if time is None or not self.evolves or self.is_inverse or self.of_kind("total"):
            return False
        start = self.domain.low[time]
        return all(
            part.periodic != time
            and part.place.fixed.get(time, start) == start
            and (time in part.place.fixed or self.domain.axes > 1)
            for part in self.conditions
        )

    @property
    def is_marched_ode(self) -> bool:
        return self.domain.axes == 1 and self.is_initial_value

    def window(self, index: int, count: int) -> "Problem":
        """One of `count` equal time windows."""
        part = replace(self, domain=self.domain.period(index / count, (index + 1) / count))
        return part.continued() if index else part

    def continued(self) -> "Problem":
        """It starts from where an earlier solution ended, in place of its initial conditions."""
        time, where, joins = self.domain.time, self.equations[0].where, []
        assert time is not None
        for symbol in self.continuous(time):
            residual = leaf(symbol) - leaf(symbol._replace(kind="earlier"))
            joins.append(Equation(f"between windows: {self.name(symbol)}", where, residual))
        lasting = (part for part in self.constraints if time not in part.place.fixed)
        start = Constraint(Place({time: self.domain.low[time]}), tuple(joins))
        return replace(self, constraints=(*lasting, start))
