"""Text to trees. Any text gives a tree or an `InputError`, and nothing in it is executed.

list       = comparison ("," comparison)*
comparison = sum (("=" | "<" | ">") sum)*
sum        = product (("+" | "-") product)*
product    = signed (("*" | "/") signed)*
signed     = ("+" | "-") signed | atom ("^" signed)?
atom       = number | name | name "(" sum ("," sum)* ")" | "(" sum ")"
"""

import math
import re
from typing import NamedTuple, Protocol

from inr_cli.errors import InputError
from inr_cli.tasks.pde.tree import Node, apply, number, walk

MOST_CHARACTERS = 10_000
MOST_NESTING = 40
MOST_NODES = 5_000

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
_UNBALANCED = (
    "The brackets do not balance. Within [...] or {...}, YAML splits text at every comma: "
    "put such an expression in single quotes."
)


class Names(Protocol):
    """What the names in an expression mean. Both methods raise `InputError` for any other."""

    def value(self, name: str) -> Node: ...

    def call(self, name: str, arguments: list[Node]) -> Node: ...


class Comparison(NamedTuple):
    sides: list[Node]
    signs: list[str]  # "=", "<" or ">", between each two sides


class _Token(NamedTuple):
    kind: str
    text: str


_END = _Token("end", "")


def parse(text: str, names: Names) -> list[Comparison]:
    """The comparisons that commas separate. A plain expression is one with no signs."""
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"It is longer than {MOST_CHARACTERS:,} characters. Shorten it.")
    if text.count("(") != text.count(")"):
        raise InputError(_UNBALANCED)
    return _Parser(_tokens(text), names).whole()


def _tokens(text: str) -> list[_Token]:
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

    def whole(self) -> list[Comparison]:
        found = [self._comparison()]
        while self._take(","):
            found.append(self._comparison())
        if self.tokens[self.place] != _END:
            raise self._unexpected("an operator")
        return found

    def _take(self, *signs: str) -> str:
        """The next sign, if it is one of these."""
        text = self.tokens[self.place].text
        self.place += text in signs
        return text if text in signs else ""

    def _unexpected(self, wanted: str) -> InputError:
        token, before = self.tokens[self.place], self.tokens[self.place - 1].text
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
            node = apply(_OPERATORS[sign], node, self._product())
        return node

    def _product(self) -> Node:
        node = self._signed()
        while sign := self._take("*", "/"):
            factor = self._signed()
            node = number(math.nan) if sign == "/" and factor.value == 0 else node
            node = apply(_OPERATORS[sign], node, factor)
        return node

    def _signed(self) -> Node:
        """Every nested construct passes through here. -a^b is -(a^b), and a^b^c is a^(b^c)."""
        self.nesting += 1
        if self.nesting > MOST_NESTING:
            raise InputError(f"It is nested more than {MOST_NESTING} deep. Name parts as helpers.")
        if sign := self._take("+", "-"):
            node = self._signed() if sign == "+" else -self._signed()
        else:
            node = self._atom()
            node = node ** self._signed() if self._take("^") else node
        self.nesting -= 1
        return node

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
        arguments = [self._sum()]
        while self._take(","):
            arguments.append(self._sum())
        return self._closed(self.names.call(text, arguments))

    def _closed(self, node: Node) -> Node:
        if not self._take(")"):
            raise self._unexpected(
                "')'" if self.tokens[self.place].text in ",=<>" else "an operator"
            )
        return node
