"""Expressions as trees of allowed operations: building, differentiating and evaluating them.

Subtrees are shared, and every walk visits a node once and without recursion. So the cost of an
expression is its number of distinct nodes, however its helpers are nested.
"""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.jets import MultiIndex


class Symbol(NamedTuple):
    """A leaf whose values differ from point to point.

    `earlier` is an unknown as the previous time window left it, `normal` is a component of a
    boundary's outward unit normal, `parameter` is a constant that is fitted, and `measured` is the
    value in a data file, or its relative precision. An `integral` is a number that the whole
    solution gives. A `placeholder` stands for a subtree while an equation is analysed.
    """

    kind: Literal[
        "variable",
        "unknown",
        "earlier",
        "normal",
        "parameter",
        "integral",
        "measured",
        "placeholder",
    ]
    which: int  # the axis, the unknown, the parameter or the integral
    stream: MultiIndex = ()


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: str  # "number", "symbol" or a key of OPERATIONS
    args: tuple["Node", ...] = ()
    value: float = math.nan  # of a number
    symbols: frozenset[Symbol] = frozenset()  # all that it depends on

    def of_kind(self, kind: str) -> list[Symbol]:
        return sorted(symbol for symbol in self.symbols if symbol.kind == kind)

    @property
    def is_known(self) -> bool:
        """Whether it depends on the variables alone."""
        return all(symbol.kind == "variable" for symbol in self.symbols)

    def __add__(self, other: "Node | float") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Node | float") -> "Node":
        return apply("sub", self, other)

    def __mul__(self, other: "Node | float") -> "Node":
        return apply("mul", self, other)

    def __truediv__(self, other: "Node | float") -> "Node":
        return apply("div", self, other)

    def __pow__(self, other: "Node | float") -> "Node":
        return apply("pow", self, other)

    def __neg__(self) -> "Node":
        return apply("neg", self)


def number(value: float) -> Node:
    return Node("number", value=float(value))


def leaf(symbol: Symbol) -> Node:
    return Node("symbol", symbols=frozenset([symbol]))


def variable(axis: int) -> Node:
    return leaf(Symbol("variable", axis))


ZERO, ONE = number(0), number(1)


class Operation(NamedTuple):
    function: Callable[..., Tensor]
    slopes: tuple[Callable[..., Node], ...]  # by each argument, given the result and the arguments


def _of(function: Callable[..., Tensor], *slopes: Callable[..., Node]) -> Operation:
    return Operation(function, slopes)


def _bell(a: Node) -> Node:
    return apply("exp", -(a * a)) * (2 / math.sqrt(math.pi))


FUNCTIONS = {
    "sin": _of(torch.sin, lambda y, a: apply("cos", a)),
    "cos": _of(torch.cos, lambda y, a: -apply("sin", a)),
    "tan": _of(torch.tan, lambda y, a: y * y + 1),
    "asin": _of(torch.asin, lambda y, a: (ONE - a * a) ** -0.5),
    "acos": _of(torch.acos, lambda y, a: -((ONE - a * a) ** -0.5)),
    "atan": _of(torch.atan, lambda y, a: ONE / (a * a + 1)),
    "atan2": _of(
        torch.atan2, lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)
    ),
    "sinh": _of(torch.sinh, lambda y, a: apply("cosh", a)),
    "cosh": _of(torch.cosh, lambda y, a: apply("sinh", a)),
    "tanh": _of(torch.tanh, lambda y, a: ONE - y * y),
    "sech": _of(lambda a: 1 / a.cosh(), lambda y, a: -y * apply("tanh", a)),
    "exp": _of(torch.exp, lambda y, a: y),
    "log": _of(torch.log, lambda y, a: ONE / a),
    "sqrt": _of(torch.sqrt, lambda y, a: number(0.5) / y),
    "erf": _of(torch.erf, lambda y, a: _bell(a)),
    "erfc": _of(torch.erfc, lambda y, a: -_bell(a)),
    "abs": _of(torch.abs, lambda y, a: apply("sign", a)),
    "sign": _of(torch.sign, lambda y, a: ZERO),
    "step": _of(lambda a: (a.sign() + 1) / 2, lambda y, a: ZERO),
    "min": _of(
        torch.minimum, lambda y, a, b: apply("step", b - a), lambda y, a, b: apply("step", a - b)
    ),
    "max": _of(
        torch.maximum, lambda y, a, b: apply("step", a - b), lambda y, a, b: apply("step", b - a)
    ),
}
OPERATIONS = FUNCTIONS | {
    "hypot": _of(torch.hypot, lambda y, a, b: a / y, lambda y, a, b: b / y),
    "neg": _of(torch.neg, lambda y, a: -ONE),
    "add": _of(torch.add, lambda y, a, b: ONE, lambda y, a, b: ONE),
    "sub": _of(torch.sub, lambda y, a, b: ONE, lambda y, a, b: -ONE),
    "mul": _of(torch.mul, lambda y, a, b: b, lambda y, a, b: a),
    "div": _of(torch.div, lambda y, a, b: ONE / b, lambda y, a, b: -y / b),
    "pow": _of(torch.pow, lambda y, a, b: b * a ** (b - 1), lambda y, a, b: y * apply("log", a)),
}
JUMPS = ("step", "sign")  # their slope is 0 on either side; see `interfaces` for the jump itself
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}  # as the second argument


def apply(op: str, *arguments: Node | float) -> Node:
    """Numbers are folded, and so are the zeros and ones that differentiation leaves."""
    args = tuple(a if isinstance(a, Node) else number(a) for a in arguments)
    if all(a.op == "number" for a in args):
        values = torch.tensor([a.value for a in args], dtype=torch.float64, device="cpu")
        return number(float(OPERATIONS[op].function(*values)))
    first, last = args[0].value, args[-1].value
    if last == _NEUTRAL.get(op):
        return args[0]
    if op in ("add", "mul") and first == _NEUTRAL[op]:
        return args[1]
    if (op in ("mul", "div") and first == 0) or (op in ("mul", "pow") and last == 0):
        return ONE if op == "pow" else ZERO
    return Node(op, args, symbols=frozenset().union(*(a.symbols for a in args)))


def walk(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Each node once, after its arguments. Known nodes are not entered."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in roots]
    while stack:
        node, entered = stack.pop()
        if entered:
            order[node] = None
        elif node not in order and node not in known:
            stack += [(node, True), *((arg, False) for arg in node.args)]
    return list(order)


def substitute(root: Node, replacement: Callable[[Node], Node | None]) -> Node:
    """The tree with each node that has a replacement replaced."""
    rebuilt: dict[Node, Node] = {}
    for node in walk([root]):
        args = tuple(rebuilt[arg] for arg in node.args)
        rebuilt[node] = replacement(node) or (node if args == node.args else apply(node.op, *args))
    return rebuilt[root]


def with_symbols(root: Node, meanings: Mapping[Symbol, Node]) -> Node:
    return substitute(root, lambda n: meanings.get(*n.symbols) if n.op == "symbol" else None)


def _differentiate(root: Node, slope_of: Callable[[Symbol], Node]) -> Node:
    slopes: dict[Node, Node] = {}
    for node in walk([root]):
        slope = slope_of(*node.symbols) if node.op == "symbol" else ZERO
        for k, arg in enumerate(node.args):
            if slopes[arg].value != 0:
                slope += OPERATIONS[node.op].slopes[k](node, *node.args) * slopes[arg]
        slopes[node] = slope
    return slopes[root]


def partial(root: Node, symbol: Symbol) -> Node:
    """The derivative by one symbol, with all others held."""
    return _differentiate(root, lambda other: ONE if other == symbol else ZERO)


def along(root: Node, *axes: int) -> Node:
    """The derivative by each of these variables in turn. The unknowns depend on them."""
    if not axes:
        return root

    def slope_of(symbol: Symbol) -> Node:
        if symbol.kind == "unknown":
            return leaf(symbol._replace(stream=tuple(sorted((*symbol.stream, axes[0])))))
        return ONE if symbol == Symbol("variable", axes[0]) else ZERO

    return along(_differentiate(root, slope_of), *axes[1:])


Values = Mapping[Symbol, Tensor]


def evaluate(
    roots: Sequence[Node], values: Values, like: Tensor, known: dict[Node, Tensor] | None = None
) -> list[Tensor]:
    """The roots' values, each shaped as `like`. `known` is used, and filled with every node's."""
    known = {} if known is None else known
    for node in walk(roots, known):
        if node.op == "number":
            known[node] = like.new_full((), node.value)
        elif node.op == "symbol":
            known[node] = values[next(iter(node.symbols))]
        else:
            known[node] = OPERATIONS[node.op].function(*(known[arg] for arg in node.args))
    return [known[root].expand_as(like) for root in roots]


def variables(points: Tensor) -> dict[Symbol, Tensor]:
    """Points [axes, samples] as the values of the variables."""
    return {Symbol("variable", axis): row for axis, row in enumerate(points)}


def at_points(roots: Sequence[Node], points: Tensor) -> Tensor:
    """[roots, samples], for expressions of the variables alone."""
    values = evaluate(roots, variables(points), points[0])
    return torch.stack(values) if values else points[:0]


Step = tuple[str, list[float]]  # an operation and its earlier steps; a number; or a variable's axis


def to_steps(root: Node) -> list[Step]:
    """An expression of the variables as plain data, for a model file."""
    place = {node: k for k, node in enumerate(walk([root]))}

    def step(node: Node) -> Step:
        if node.op == "symbol":
            return "variable", [symbol.which for symbol in node.symbols]
        return node.op, [place[arg] for arg in node.args] or [node.value]

    return [step(node) for node in place]


def from_steps(steps: Sequence[Step], axes: int) -> Node:
    nodes: list[Node] = []
    for op, args in steps:
        arity = len(OPERATIONS[op].slopes) if op in OPERATIONS else 1
        choices = range(axes if op == "variable" else len(nodes) if op in OPERATIONS else 0)
        if len(args) != arity or (op != "number" and any(arg not in choices for arg in args)):
            raise ValueError(f"the domain has a step {op[:20]!r} that is not allowed")
        if op in OPERATIONS:
            nodes.append(apply(op, *(nodes[int(arg)] for arg in args)))
        else:
            nodes.append(number(args[0]) if op == "number" else variable(int(*args)))
    if not nodes:
        raise ValueError("the domain has an empty inequality")
    return nodes[-1]
