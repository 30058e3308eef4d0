"""What the names in a spec's expressions stand for."""

import math
import re
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

from inr_cli.errors import InputError, unknown
from inr_cli.fields.jets import Stream
from inr_cli.tasks.pde.parser import NAME, checked
from inr_cli.tasks.pde.tree import FUNCTIONS, ZERO, Node, Symbol, along, apply, leaf, number

TIME = "t"
_NUMBERS = {"pi": math.pi, "π": math.pi, "e": math.e}  # a spec may define these otherwise
_ALIASES = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"}
_CALLS = [*FUNCTIONS, *_ALIASES, "laplacian", "diff"]
_TOO_HIGH = (
    "Derivatives go up to the second order. "
    "For a higher one, add an unknown w with the equation w = u_xx, and differentiate w."
)


def stream_name(name: str, stream: Stream, variables: Sequence[str]) -> str:
    return f"{name}_{''.join(variables[axis] for axis in stream)}" if stream else name


class Scope:
    def __init__(self) -> None:
        self.variables: list[str] = []
        self.unknowns: list[str] = []
        self._meanings: dict[str, Node | Callable[[], Node]] = {}
        self._resolving: list[str] = []

    def add_variable(self, name: str) -> None:
        self.define(name, leaf(Symbol("variable", len(self.variables))))
        self.variables.append(str(name))

    def add_unknown(self, name: str) -> None:
        self.define(name, leaf(Symbol("unknown", len(self.unknowns))))
        self.unknowns.append(str(name))

    def define(self, name: str, meaning: Node | Callable[[], Node]) -> None:
        """A function is called when the name is first used, so definitions come in any order."""
        if not re.fullmatch(NAME, name) or len(name) > 40:
            raise InputError("A name is a letter and then up to 39 letters, digits or '_'.")
        if name in self._meanings or name in _CALLS:
            what = "a function" if name in _CALLS else "already defined"
            raise InputError(f"'{name}' is {what}. Choose another name.")
        base, suffix = self._split(name)
        if base in self.unknowns and self._stream(suffix):
            raise InputError(f"'{name}' is a derivative of {base}. Choose another name.")
        self._meanings[name] = meaning

    def value(self, name: str) -> Node:
        if name in self._meanings:
            return self._resolve(name)
        if name in _NUMBERS:
            return number(_NUMBERS[name])
        if name in _CALLS:
            raise InputError(f"'{name}' is a function. Write {name}(...).")
        base, suffix = self._split(name)
        if base in self._meanings and (stream := self._stream(suffix)):
            return self._derivative(self._resolve(base), *stream)
        if base in self._meanings and suffix == "n":
            slopes = (self._derivative(self._resolve(base), k) for k in range(len(self.variables)))
            return sum((leaf(Symbol("normal", k)) * s for k, s in enumerate(slopes)), ZERO)
        if base in self._meanings and suffix.startswith("'"):
            raise InputError(f"With several variables, write {base}_{self.variables[0]}.")
        raise unknown("name", name, self._choices(base))

    def call(self, name: str, arguments: list[Node]) -> Node:
        if name not in _CALLS:
            if name in self._meanings or self._split(name)[0] in self._meanings:
                raise InputError(
                    f"'{name}' takes no arguments. Write {name} alone, or {name}*(...) to multiply."
                )
            raise unknown("function", name, set(_CALLS) - set(_ALIASES))
        name = _ALIASES.get(name, name)
        if name == "diff":
            axes = [a.of_kind("variable")[0].which for a in arguments[1:] if _is_variable(a)]
            if len(axes) != len(arguments) - 1 or not axes:
                raise InputError("diff takes an expression and then variables: diff(k*u_x, x).")
            return self._derivative(arguments[0], *axes)
        if name in ("min", "max") and len(arguments) > 2:
            return reduce(lambda a, b: apply(name, a, b), arguments)
        wanted = len(FUNCTIONS[name].slopes) if name in FUNCTIONS else 1
        if len(arguments) != wanted:
            raise InputError(f"{name} takes {wanted} argument(s), not {len(arguments)}.")
        if name == "laplacian":
            space = (axis for axis, variable in enumerate(self.variables) if variable != TIME)
            return sum((self._derivative(arguments[0], axis, axis) for axis in space), ZERO)
        return apply(name, *arguments)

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
        if node.of_kind("normal"):
            raise InputError("A normal derivative cannot be differentiated again.")
        for axis in axes:
            node = checked(along(node, axis))
            if any(len(symbol.stream) > 2 for symbol in node.symbols):
                raise InputError(_TOO_HIGH)
        return node

    @staticmethod
    def _split(name: str) -> tuple[str, str]:
        """u_xx as (u, xx), and u'' as (u, '')."""
        if name.endswith("'"):
            return name.rstrip("'"), name[name.index("'") :]
        return name.rpartition("_")[::2]

    def _stream(self, suffix: str) -> Stream | None:
        if suffix.startswith("'"):
            return (0,) * len(suffix) if len(self.variables) == 1 else None
        axes = range(len(self.variables))
        streams = (stream for order in range(1, 5) for stream in product(axes, repeat=order))
        return next((s for s in streams if "".join(self.variables[k] for k in s) == suffix), None)

    def _choices(self, base: str) -> list[str]:
        if base not in self.unknowns:
            return [*list(self._meanings)[:60], "pi"]
        axes = range(len(self.variables))
        streams = [(), *((i,) for i in axes), *((i, j) for i in axes for j in axes if i <= j)]
        return [stream_name(base, stream, self.variables) for stream in streams]


def _is_variable(node: Node) -> bool:
    return node.op == "symbol" and bool(node.of_kind("variable"))
