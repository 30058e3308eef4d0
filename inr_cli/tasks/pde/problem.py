"""A differential equation with its conditions, as read from a spec."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from inr_cli.fields.jets import Stream, closure
from inr_cli.tasks.pde.names import stream_name
from inr_cli.tasks.pde.places import Domain, Place, Points
from inr_cli.tasks.pde.tree import Node, Symbol, leaf, partial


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


@dataclass(frozen=True)
class Constraint:
    """Equations that hold at a place. `boundary` becomes one of these for each face."""

    place: Place
    equations: tuple[Equation, ...]
    # With an axis here, each residual is its value at the place less that on the opposite face.
    periodic: int | None = None

    def opposite(self, points: Points, domain: Domain) -> Points:
        assert self.periodic is not None
        x = points.x.clone()
        x[self.periodic].fill_(domain.high[self.periodic])
        return Points(x, points.normal)


@dataclass(frozen=True)
class Problem:
    variables: tuple[str, ...]
    unknowns: tuple[str, ...]
    domain: Domain
    constraints: tuple[Constraint, ...]  # the first is the equations, in the whole domain
    exact: dict[int, Node]
    reference: Path | None

    @property
    def equations(self) -> tuple[Equation, ...]:
        return self.constraints[0].equations

    @property
    def conditions(self) -> tuple[Constraint, ...]:
        return self.constraints[1:]

    @cached_property
    def all_equations(self) -> list[Equation]:
        """The equations and then the conditions, each once."""
        return list(dict.fromkeys(e for part in self.constraints for e in part.equations))

    @cached_property
    def streams(self) -> list[Stream]:
        return closure(symbol.stream for e in self.all_equations for symbol in e.unknowns)

    def name(self, symbol: Symbol) -> str:
        return stream_name(self.unknowns[symbol.which], symbol.stream, self.variables)

    def describe(self, point: Sequence[float]) -> str:
        return ", ".join(f"{name} = {x:g}" for name, x in zip(self.variables, point, strict=True))

    def order(self, unknown: int, axis: int) -> int:
        """The highest derivative of an unknown along an axis in the equations."""
        symbols = (s for equation in self.equations for s in equation.unknowns)
        return max((s.stream.count(axis) for s in symbols if s.which == unknown), default=0)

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
    def is_initial_value(self) -> bool:
        """Whether it can be solved forward in time, window after window."""
        time = self.domain.time
        if time is None or not self.continuous(time):
            return False
        start = self.domain.low[time]
        return all(
            part.periodic != time and part.place.fixed.get(time, start) == start
            for part in self.conditions
        )

    def window(self, index: int, count: int) -> "Problem":
        """One of `count` time windows. A later one starts from where the one before it ended."""
        domain, time = self.domain.period(index / count, (index + 1) / count), self.domain.time
        if index == 0 or time is None:
            return replace(self, domain=domain)
        where, joins = self.equations[0].where, []
        for symbol in self.continuous(time):
            residual = leaf(symbol) - leaf(symbol._replace(kind="earlier"))
            joins.append(Equation(f"between windows: {self.name(symbol)}", where, residual))
        lasting = (part for part in self.constraints if time not in part.place.fixed)
        start = Constraint(Place({time: domain.low[time]}), tuple(joins))
        return replace(self, domain=domain, constraints=(*lasting, start))
