"""Text to trees. Any text gives a tree or an `InputError`, and nothing in it is executed.

list       = comparison ("," comparison)*
comparison = sum (("=" | "<" | ">") sum)*
sum        = product (("+" | "-") product)*
product    = signed (("*" | "/") signed)*
signed     = ("+" | "-") signed | atom ("^" signed)?
atom       = number | name | name "(" sum ("," sum)* ")" | "(" sum ")"
           | ("integral" | "value") "(" sum ("," place)? ")"

region     = all ("or" all)*
all        = term (("and" | ",") term)*
term       = "not" term | "(" region ")" | "polygon" "(" corner ("," corner)* ")" | comparison
corner     = "(" sum "," sum ")"
"""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol, TypeVar

from inr_cli.equations.complex_numbers import combine
from inr_cli.equations.tree import ZERO, Node, number, walk
from inr_cli.errors import InputError

MOST_CHARACTERS = 10_000
MOST_NESTING = 40
MOST_NODES = 5_000
Parsed = TypeVar("Parsed")

NAME = r"[^\W\d_]\w*"
_TOKEN = re.compile(
    rf"\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<name>{NAME}(?:(?<=_)\{{\w+\}})?'*)|(?P<sign>\*\*|[<>=]=|[-+*/^(),<>=])|(?P<other>\S))"
)
_TYPESET = str.maketrans(
    {"−": "-", "–": "-", "×": "*", "·": "*", "⋅": "*", "²": "^2", "³": "^3"}
    | {"≤": "<", "≥": ">", "′": "'", "″": "''"}
)
_SAME_SIGN = {"**": "^", "==": "=", "<=": "<", ">=": ">"}
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}
_DEPTH = {"(": 1, ")": -1, "": -1}  # the end closes what is open
_UNBALANCED = (
    "The brackets do not balance. Within [...] or {...}, YAML splits text at every comma: "
    "put such an expression in single quotes."
)


class Names(Protocol):
    """What the names in an expression mean. The methods raise `InputError` for any other."""

    def value(self, name: str) -> Node: ...

    def call(self, name: str, arguments: list[Node]) -> Node: ...

    def is_reduction(self, name: str) -> bool:
        """Whether it takes an expression and then a place."""

    def reduce(self, name: str, node: Node, place: str, text: str) -> Node: ...

    def polygon(self, corners: list[tuple[Node, Node]]) -> Node:
        """An expression that is negative inside it."""


class Comparison(NamedTuple):
    sides: list[Node]
    signs: list[str]  # "=", "<" or ">", between each two sides


class Logic(NamedTuple):
    word: str  # "and", "or" or "not"
    parts: list["Region"]


Region = Logic | Comparison


class _Token(NamedTuple):
    kind: str
    text: str


_END = _Token("end", "")


def parse(text: str, names: Names) -> list[Comparison]:
    """The comparisons that commas separate. A plain expression is one with no signs."""
    parser = _Parser(_tokens(text), names)
    return parser.whole(parser.comparisons())


def parse_region(text: str, names: Names) -> Region:
    parser = _Parser(_tokens(text), names)
    return parser.whole(parser.region())


def _tokens(text: str) -> list[_Token]:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"It is longer than {MOST_CHARACTERS:,} characters. Shorten it.")
    if text.count("(") != text.count(")"):
        raise InputError(_UNBALANCED)
    tokens = []
    for found in _TOKEN.finditer(text.translate(_TYPESET).rstrip()):
        kind = str(found.lastgroup)
        if kind == "other":
            raise InputError(
                f"{found[kind]!r} cannot stand in an expression. "
                "Use numbers, names, + - * / ^ and round brackets."
            )
        tokens.append(_Token(kind, _SAME_SIGN.get(found[kind], re.sub("[{}]", "", found[kind]))))
    return tokens


def checked(node: Node) -> Node:
    nodes = walk([node])
    if len(nodes) > MOST_NODES:
        raise InputError(f"It has more than {MOST_NODES:,} operations. Simplify it.")
    if any(part.op == "number" and not math.isfinite(part.value) for part in nodes):
        raise InputError(
            "A part of it is infinite or undefined. "
            "Look for a division by 0, an overflow, or the root or logarithm of a negative number."
        )
    return node


class _Parser:
    def __init__(self, tokens: list[_Token], names: Names) -> None:
        self.tokens, self.names = [*tokens, _END], names
        self.place = self.nesting = 0

    def whole(self, parsed: Parsed) -> Parsed:
        if self.tokens[self.place] != _END:
            raise self._unexpected("an operator")
        return parsed

    def comparisons(self) -> list[Comparison]:
        return self._list(self._comparison, ",")

    def region(self) -> Region:
        choices = self._list(lambda: Logic("and", self._list(self._term, "and", ",")), "or")
        return Logic("or", list(choices))

    def _list(self, item: Callable[[], Parsed], *separators: str) -> list[Parsed]:
        items = [item()]
        while self._take(*separators):
            items.append(item())
        return items

    def _term(self) -> Region:
        with self._nested():
            if self._take("not"):
                return Logic("not", [self._term()])
            if self._take("polygon"):
                self._expect("(")
                corners = self._closed(self._list(self._corner, ","))
                return Comparison([self.names.polygon(corners), ZERO], ["<"])
            if self._opens_a_region():
                self._expect("(")
                return self._closed(self.region())
            return self._comparison()

    def _opens_a_region(self) -> bool:
        """Tells (x < 0 or y < 0) from (x + y) < 0."""
        depth = 0
        for _, text in self.tokens[self.place :]:
            depth += (text == "(") - (text == ")")
            if depth <= 0 or text in ("=", "<", ">", "polygon"):
                break
        return depth > 0

    def _corner(self) -> tuple[Node, Node]:
        self._expect("(")
        first = self._sum()
        self._expect(",")
        return first, self._closed(self._sum())

    def _expect(self, sign: str) -> None:
        if not self._take(sign):
            raise self._unexpected(f"'{sign}'")

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self.nesting += 1
        if self.nesting > MOST_NESTING:
            raise InputError(f"It is nested more than {MOST_NESTING} deep. Name parts as helpers.")
        yield
        self.nesting -= 1

    def _take(self, *signs: str) -> str:
        """The next sign, if it is one of these."""
        text = self.tokens[self.place].text
        self.place += text in signs
        return text if text in signs else ""

    def _unexpected(self, wanted: str) -> InputError:
        token, before = self.tokens[self.place], self.tokens[self.place - 1].text
        if token.text in ("or", "and"):
            return InputError(f"'{token.text}' joins only places, or the inequalities of a domain.")
        if wanted == "an operator" and (token.kind in ("number", "name") or token.text == "("):
            return InputError(
                f"There is no operator between '{before}' and '{token.text}'. "
                f"To multiply, write {before}*{token.text}."
            )
        where = f"after '{before}'" if self.place else "at the start"
        found = "nothing" if token == _END else f"'{token.text}'"
        return InputError(f"Expected {wanted} {where}, but found {found}.")

    def _comparison(self) -> Comparison:
        sides, signs = [checked(self._sum())], []
        while sign := self._take("=", "<", ">"):
            signs.append(sign)
            sides.append(checked(self._sum()))
        return Comparison(sides, signs)

    def _sum(self) -> Node:
        node = self._product()
        while sign := self._take("+", "-"):
            node = combine(_OPERATORS[sign], node, self._product())
        return node

    def _product(self) -> Node:
        node = self._signed()
        while sign := self._take("*", "/"):
            factor = self._signed()
            node = number(math.nan) if sign == "/" and factor.value == 0 else node
            node = combine(_OPERATORS[sign], node, factor)
        return node

    def _signed(self) -> Node:
        """Every nested expression passes through here. -a^b is -(a^b), and a^b^c is a^(b^c)."""
        with self._nested():
            if sign := self._take("+", "-"):
                return self._signed() if sign == "+" else combine("neg", self._signed())
            node = self._atom()
            return combine("pow", node, self._signed()) if self._take("^") else node

    def _atom(self) -> Node:
        if self._take("("):
            return self._closed(self._sum())
        kind, text = self.tokens[self.place]
        if kind not in ("number", "name"):
            raise self._unexpected("a number, a name or '('")
        self.place += 1
        if kind == "number":
            return number(float(text))
        if not self._take("("):
            return self.names.value(text)
        if self.names.is_reduction(text):
            return self._reduction(text)
        return self._closed(self.names.call(text, self._list(self._sum, ",")))

    def _reduction(self, name: str) -> Node:
        first, node = self.place, self._sum()
        has_place, start, depth = self._take(","), self.place, 1
        while has_place and (depth := depth + _DEPTH.get(self.tokens[self.place].text, 0)):
            self.place += 1
        if has_place and self.place == start:
            raise self._unexpected("a place")
        place, text = (
            " ".join(t.text for t in self.tokens[k : self.place]) for k in (start, first)
        )
        return self._closed(self.names.reduce(name, node, place, f"{name}({text})"))

    def _closed(self, parsed: Parsed) -> Parsed:
        if not self._take(")"):
            raise self._unexpected(
                "')'" if self.tokens[self.place].text in ",=<>" else "an operator"
            )
        return parsed
