"""Complex expressions as pairs of real trees. Past the parser, everything is real."""

from collections.abc import Callable

from inr_cli.equations.tree import ONE, ZERO, Node, apply, number
from inr_cli.errors import InputError

_MOST_MULTIPLIED = 16  # a higher power goes through the logarithm


def pair(real: Node, imaginary: Node) -> Node:
    if imaginary.value == 0:
        return real
    return Node("complex", (real, imaginary), symbols=real.symbols | imaginary.symbols)


def parts(node: Node) -> tuple[Node, Node]:
    return (node.args[0], node.args[1]) if node.op == "complex" else (node, ZERO)


IMAGINARY_UNIT = pair(ZERO, ONE)

# Each takes the real and the imaginary part.
PART_FUNCTIONS: dict[str, Callable[[Node, Node], Node]] = {
    "real": lambda a, b: a,
    "imag": lambda a, b: b,
    "conj": lambda a, b: pair(a, -b),
    "arg": lambda a, b: apply("atan2", b, a),
}
_FUNCTIONS: dict[str, Callable[[Node, Node], Node]] = {
    "neg": lambda a, b: pair(-a, -b),
    "abs": lambda a, b: apply("hypot", a, b),
    "exp": lambda a, b: pair(apply("exp", a) * apply("cos", b), apply("exp", a) * apply("sin", b)),
    "log": lambda a, b: pair(apply("log", a * a + b * b) / 2, apply("atan2", b, a)),
    "sqrt": lambda a, b: _power(pair(a, b), number(0.5)),
    "sin": lambda a, b: pair(_product("sin", a, "cosh", b), _product("cos", a, "sinh", b)),
    "cos": lambda a, b: pair(_product("cos", a, "cosh", b), -_product("sin", a, "sinh", b)),
    "sinh": lambda a, b: pair(_product("sinh", a, "cos", b), _product("cosh", a, "sin", b)),
    "cosh": lambda a, b: pair(_product("cosh", a, "cos", b), _product("sinh", a, "sin", b)),
    "tan": lambda a, b: combine("div", _FUNCTIONS["sin"](a, b), _FUNCTIONS["cos"](a, b)),
    "tanh": lambda a, b: combine("div", _FUNCTIONS["sinh"](a, b), _FUNCTIONS["cosh"](a, b)),
    "sech": lambda a, b: combine("div", ONE, _FUNCTIONS["cosh"](a, b)),
}


def _product(first: str, a: Node, second: str, b: Node) -> Node:
    return apply(first, a) * apply(second, b)


def combine(op: str, *args: Node) -> Node:
    """As `apply`, for arguments that may be complex."""
    if op == "pow" and args[0].op == "hypot" and args[1].op != "complex":
        a, b = args[0].args  # |u|² has derivatives at u = 0, although |u| has none
        return (a * a + b * b) ** (args[1] / 2)
    if all(arg.op != "complex" for arg in args):
        return apply(op, *args)
    (a, b), (c, d) = parts(args[0]), parts(args[-1])
    if op in _FUNCTIONS:
        return _FUNCTIONS[op](a, b)
    if op in ("add", "sub"):
        return pair(apply(op, a, c), apply(op, b, d))
    if op == "mul":
        return pair(a * c - b * d, a * d + b * c)
    if op == "div":
        norm = c * c + d * d
        return pair((a * c + b * d) / norm, (b * c - a * d) / norm)
    if op == "pow":
        return _power(*args)
    raise InputError(f"{op} needs real arguments. Apply it to real(...), imag(...) or abs(...).")


def _power(base: Node, exponent: Node) -> Node:
    if exponent.value not in range(_MOST_MULTIPLIED + 1):
        return combine("exp", combine("mul", exponent, _FUNCTIONS["log"](*parts(base))))
    result = ONE
    for _ in range(int(exponent.value)):
        result = combine("mul", result, base)
    return result
