"""Equations at fixed points, as the engine's local terms take them."""

from collections.abc import Iterable
from copy import copy
from typing import Self

import torch
from torch import Tensor

from inr_cli.equations.problem import Equation
from inr_cli.equations.tree import Node, Symbol, evaluate, walk
from inr_cli.terms.local import Slopes


class EquationsAt:
    """Implements `Residual`. What depends on nothing that is fitted is evaluated only once."""

    def __init__(
        self,
        equations: tuple[Equation, ...],
        constants: Iterable[Symbol],
        known: dict[Symbol, Tensor],
        like: Tensor,
    ) -> None:
        self.equations, self.constants, self.like = equations, list(constants), like
        used = {symbol for equation in equations for symbol in equation.unknowns}
        self.unknowns = sorted(used or {Symbol("unknown", 0)})  # an integrand may have none
        self.derivatives = [(symbol.which, symbol.stream) for symbol in self.unknowns]
        roots = [root for equation in equations for root in (equation.residual, *equation.slopes)]
        nodes = walk(roots)
        fixed = [node for node in nodes if node.symbols <= known.keys()]
        read = {arg for node in nodes if not node.symbols <= known.keys() for arg in node.args}
        values: dict[Node, Tensor] = {}
        evaluate(fixed, known, like, values)
        self.fixed = {node: values[node] for node in fixed if node in read or node in roots}

    def take(self, points: slice) -> Self:
        part = copy(self)
        part.like = self.like[points]
        part.fixed = {node: own[points] if own.ndim else own for node, own in self.fixed.items()}
        return part

    def _symbols(self, values: Tensor, constants: Tensor) -> dict[Symbol, Tensor]:
        fitted = dict(zip(self.constants, constants, strict=True))
        return fitted | dict(zip(self.unknowns, values, strict=True))

    def __call__(self, values: Tensor, constants: Tensor) -> Tensor:
        roots = [equation.residual for equation in self.equations]
        return torch.stack(
            evaluate(roots, self._symbols(values, constants), self.like, dict(self.fixed))
        )

    def linearize(self, values: Tensor, constants: Tensor) -> Slopes:
        symbols, known = self._symbols(values, constants), dict(self.fixed)
        residuals = evaluate([e.residual for e in self.equations], symbols, self.like, known)
        columns = {symbol: k for k, symbol in enumerate(symbols)}
        slopes = values.new_zeros(len(self.equations), len(columns), len(self.like))
        for row, equation in zip(slopes, self.equations, strict=True):
            nodes = dict(zip(equation.unknowns, equation.slopes, strict=True))
            for symbol, node in (nodes | equation.parameter_slopes).items():
                row[columns[symbol]] = evaluate([node], symbols, self.like, known)[0]
        slopes.nan_to_num_(0, 0, 0)  # such as that of sqrt(max(u, 0)) where u is negative
        by_constant, by_derivative = slopes.tensor_split([len(constants)], 1)
        return Slopes(torch.stack(residuals), by_derivative, by_constant)
