"""What the names in a spec's expressions stand for."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

from inr_cli.equations.complex_numbers import IMAGINARY_UNIT, PART_FUNCTIONS, combine, pair, parts
from inr_cli.equations.parser import NAME, checked
from inr_cli.equations.places import Integral, Place
from inr_cli.equations.polygons import polygon_level
from inr_cli.equations.tree import (
    FUNCTIONS,
    JUMPS,
    ZERO,
    Node,
    Symbol,
    along,
    leaf,
    number,
    variable,
    walk,
    with_symbols,
)
from inr_cli.errors import InputError, unknown
from inr_cli.fields.jets import MultiIndex

TIME = "t"
HIGHEST_ORDER = 4
PART_SUFFIXES = ("_re", "_im")  # name the two real unknowns of a complex one
# A spec may define these otherwise.
_NUMBERS = {"pi": number(math.pi), "π": number(math.pi), "e": number(math.e), "i": IMAGINARY_UNIT}
_PART_ALIASES = {"re": "real", "Re": "real", "im": "imag", "Im": "imag"}
_ALIASES = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"}
_CALLS = [*FUNCTIONS, *_ALIASES, "laplacian", "diff"]
_TOO_HIGH = (
    "Derivatives go up to the fourth order. "
    "For a higher one, add an unknown w with the equation w = u_xxxx, and differentiate w."
)


def stream_name(name: str, stream: MultiIndex, variables: Sequence[str]) -> str:
    return f"{name}_{''.join(variables[axis] for axis in stream)}" if stream else name


class Scope:
    def __init__(self, places: Callable[[str, bool], list[Place]]) -> None:
        """`places` reads those of an integral, or if told so, the point of a value."""
        self.places, self.integrals = places, list[Integral]()
        self.variables: list[str] = []
        self.space: list[int] = []  # the axes that a Laplacian sums over
        self.unknowns: list[str] = []  # real ones
        self.parameters: list[str] = []
        self.flat: dict[int, set[int]] = {}  # for an unknown, the axes that it does not depend on
        # Each derivative of an expression that jumps: that expression, and the axis.
        self.fluxes: dict[Node, tuple[Node, int]] = {}
        self.implied_space = False  # whether a Laplacian was left to choose its variables
        self._arguments: dict[str, list[int]] = {}  # of each unknown
        self._moving_jumps: set[Node] = set()  # written in the spec, at places that are not known
        self._meanings: dict[str, Node | Callable[[], Node]] = {}
        self._resolving: list[str] = []

    def add_variable(self, name: str, is_constant: bool = False) -> None:
        self.define(name, variable(len(self.variables)))
        if name != TIME and not is_constant:
            self.space.append(len(self.variables))
        self.variables.append(str(name))

    def add_unknown(
        self, name: str, arguments: Sequence[str] | None = None, is_complex: bool = False
    ) -> None:
        strangers = [given for given in arguments or () if given not in self.variables]
        if strangers:
            raise unknown("variable", strangers[0], self.variables)
        axes = [self.variables.index(given) for given in arguments or self.variables]
        names = [name + suffix for suffix in PART_SUFFIXES] if is_complex else [str(name)]
        for real in names:
            self.define(real, leaf(Symbol("unknown", len(self.unknowns))))
            self.flat[len(self.unknowns)] = set(range(len(self.variables))) - set(axes)
            self.unknowns.append(real)
        if is_complex:
            self.define(name, pair(*map(self._resolve, names)))
        self._arguments[name] = axes

    def add_parameter(self, name: str) -> None:
        self.define(name, leaf(Symbol("parameter", len(self.parameters))))
        self.parameters.append(str(name))

    def define(self, name: str, meaning: Node | Callable[[], Node]) -> None:
        """A function is called when the name is first used, so definitions come in any order."""
        if not re.fullmatch(NAME, name) or len(name) > 40:
            raise InputError("A name is a letter and then up to 39 letters, digits or '_'.")
        if name in self._meanings or name in _CALLS:
            what = "a function" if name in _CALLS else "already defined"
            raise InputError(f"'{name}' is {what}. Choose another name.")
        base, suffix = self._split(name)
        if base in self._arguments and self._stream(suffix):
            raise InputError(f"'{name}' is a derivative of {base}. Choose another name.")
        self._meanings[name] = meaning

    def value(self, name: str) -> Node:
        if name in self._meanings:
            return self._resolve(name)
        if name in _NUMBERS:
            return _NUMBERS[name]
        if name in _CALLS:
            raise InputError(f"'{name}' is a function. Write {name}(...).")
        base, suffix = self._split(name)
        if base in self._meanings and (stream := self._stream(suffix)):
            return self._derivative(self._resolve(base), *stream)
        if base in self._meanings and suffix and set(suffix) == {"n"}:
            return self._normal_derivative(self._resolve(base), len(suffix))
        if base in self._meanings and suffix.startswith("'"):
            if len(self._arguments.get(base, ())) == 1:
                return self._derivative(self._resolve(base), *self._arguments[base] * len(suffix))
            if len(axes := self._primed_axes()) == 1:
                return self._derivative(self._resolve(base), *axes * len(suffix))
            raise InputError(f"With several variables, write {base}_{self.variables[0]}.")
        if (
            base in self._meanings
            and len(suffix) > HIGHEST_ORDER
            and {*suffix} <= {*self.variables}
        ):
            raise InputError(_TOO_HIGH)
        raise unknown("name", name, self._choices(base))

    def _primed_axes(self) -> list[int]:
        """The variables, without the constants that have a range."""
        return [k for k, name in enumerate(self.variables) if name == TIME or k in self.space]

    def call(self, name: str, arguments: list[Node]) -> Node:
        if name in self._meanings or self._split(name)[0] in self._meanings:
            if _axes(arguments) == self._arguments.get(
                name, self._arguments.get(self._split(name)[0])
            ):
                return self.value(name)  # f(x), as it was declared
            raise InputError(
                f"'{name}' takes no arguments. Write {name} alone, or {name}*(...) to multiply."
            )
        name = (_ALIASES | _PART_ALIASES).get(name, name)
        if name in ("diff", "laplacian"):
            return self._differential(name, arguments[0], arguments[1:])
        if name not in FUNCTIONS and name not in PART_FUNCTIONS:
            raise unknown(
                "function", name, {*_CALLS, *PART_FUNCTIONS, "integral", "value"} - set(_ALIASES)
            )
        if name in ("min", "max") and len(arguments) > 2:
            return reduce(partial(combine, name), arguments)
        wanted = len(FUNCTIONS[name].slopes) if name in FUNCTIONS else 1
        if len(arguments) != wanted:
            raise InputError(f"{name} takes {wanted} argument(s), not {len(arguments)}.")
        if name in PART_FUNCTIONS:
            return PART_FUNCTIONS[name](*parts(arguments[0]))
        node = combine(name, *arguments)
        if name in JUMPS and not node.is_known:
            if (node.of_kind("parameter") or node.of_kind("integral")) and not node.of_kind(
                "unknown"
            ):
                raise InputError("The place of a jump cannot be fitted. Smooth it with tanh.")
            self._moving_jumps.add(node)
        return node

    def is_defined(self, name: str) -> bool:
        return name in self._meanings

    def is_reduction(self, name: str) -> bool:
        return name in ("integral", "value") and name not in self._meanings

    def reduce(self, name: str, node: Node, place: str, text: str) -> Node:
        if node.op == "complex":
            texts = (f"{text} ({suffix[1:]})" for suffix in PART_SUFFIXES)
            return pair(
                *(
                    self.reduce(name, own, place, text)
                    for own, text in zip(node.args, texts, strict=True)
                )
            )
        places, total = self.places(place, name == "value"), ZERO
        for k, own in enumerate(places, 1):
            if node.of_kind("normal") and not (own.fixed or own.surface):
                raise InputError("A normal derivative needs a place: integral(u_n, boundary).")
            label = f"{text}, part {k}" if len(places) > 1 else text
            total += leaf(Symbol("integral", len(self.integrals)))
            self.integrals.append(Integral(own, node, label))
        return total

    def polygon(self, corners: list[tuple[Node, Node]]) -> Node:
        """In the plane of the first two variables of space."""
        if len(self.space) < 2 or any(side.op != "number" for both in corners for side in both):
            raise InputError("A polygon needs two variables other than t, and constant corners.")
        points = [(x.value, y.value) for x, y in corners]
        return polygon_level(points, variable(self.space[0]), variable(self.space[1]))

    def _differential(self, name: str, node: Node, by: list[Node]) -> Node:
        axes = _axes(by)
        if len(axes) != len(by) or (name == "diff" and not axes):
            example = "diff(k*u_x, x)" if name == "diff" else "laplacian(u, x, y)"
            raise InputError(f"{name} takes an expression and then variables: {example}.")
        if name == "diff":
            return self._derivative(node, *axes)
        self.implied_space |= not axes
        terms = (self._derivative(node, axis, axis) for axis in axes or self.space)
        return reduce(partial(combine, "add"), terms, ZERO)

    def _normal_derivative(self, node: Node, order: int) -> Node:
        if order > HIGHEST_ORDER:
            raise InputError(_TOO_HIGH)
        total = ZERO
        for axes in product(self.space if order > 1 else self._primed_axes(), repeat=order):
            normals = math.prod((leaf(Symbol("normal", k)) for k in axes), start=number(1))
            total = combine("add", total, combine("mul", normals, self._derivative(node, *axes)))
        return total

    def _resolve(self, name: str) -> Node:
        meaning = self._meanings[name]
        if isinstance(meaning, Node):
            return meaning
        if name in self._resolving:
            circle = " -> ".join([*self._resolving[self._resolving.index(name) :], name])
            raise InputError(f"'{name}' is defined by itself: {circle}.")
        if len(self._resolving) >= 3:  # each may use the parser's whole depth of the stack
            raise InputError(f"Move the definition of '{name}' above those that use it.")
        self._resolving.append(name)
        self._meanings[name] = node = meaning()
        self._resolving.pop()
        return node

    def _derivative(self, node: Node, *axes: int) -> Node:
        if node.op == "complex":
            return pair(*(self._derivative(part, *axes) for part in node.args))
        if node.of_kind("normal"):
            raise InputError("A normal derivative cannot be differentiated again.")
        for axis in axes:
            node = self._once(node, axis)
        return node

    def _once(self, node: Node, axis: int) -> Node:
        jumps = [part for part in walk([node]) if part.op in JUMPS]
        if self._moving_jumps.intersection(jumps):
            raise InputError(
                "A jump whose place depends on an unknown cannot be differentiated. "
                "Smooth it: for step(a), write (1 + tanh(a/width))/2."
            )
        slope = along(node, axis)
        flat = {s: ZERO for s in slope.of_kind("unknown") if self.flat[s.which] & set(s.stream)}
        slope = checked(with_symbols(slope, flat))
        if any(len(symbol.stream) > HIGHEST_ORDER for symbol in slope.symbols):
            raise InputError(_TOO_HIGH)
        if any(jump.is_known for jump in jumps):
            # Adding 0 without folding gives it a node of its own, also where the slope is 0.
            slope = Node("add", (slope, ZERO), symbols=slope.symbols)
            self.fluxes[slope] = node, axis
        return slope

    @staticmethod
    def _split(name: str) -> tuple[str, str]:
        """u_xx as (u, xx), and u'' as (u, '')."""
        if name.endswith("'"):
            return name.rstrip("'"), name[name.index("'") :]
        return name.rpartition("_")[::2]

    def _stream(self, suffix: str) -> MultiIndex | None:
        axes, orders = range(len(self.variables)), range(1, HIGHEST_ORDER + 1)
        streams = (stream for order in orders for stream in product(axes, repeat=order))
        return next((s for s in streams if "".join(self.variables[k] for k in s) == suffix), None)

    def _choices(self, base: str) -> list[str]:
        if base not in self._arguments:
            return [*list(self._meanings)[:60], "pi"]
        axes = range(len(self.variables))
        streams = [(), *((i,) for i in axes), *((i, j) for i in axes for j in axes if i <= j)]
        return [stream_name(base, stream, self.variables) for stream in streams]


def _axes(arguments: list[Node]) -> list[int]:
    """Of those arguments that are plain variables."""
    return [s.which for a in arguments if a.op == "symbol" for s in a.of_kind("variable")]
