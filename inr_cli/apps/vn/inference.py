"""Sparse codes by proximal sweeps up and down a Vector Network.

With beta the feedback, a layer's code g minimises

    |x - S g|^2 / 2  +  lambda |g|_1  +  beta |h - U g|^2 / 2,

where hidden entries of the data drop out of the first term.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice

import torch
import torch.nn.functional as F
from torch import Tensor

from inr_cli.apps.vn.network import DictionaryLayer, VectorNetwork

SWEEPS_PER_CHECK = 10  # reading the energy waits for the device, so it is not read every sweep
REFIT_SWEEPS = 3
# Each layer is much sparser than the one below. One that is not only copies the code that it is
# given, and has nothing to add to it.
PENALTY_RISE = 0.15
K_FALL = 4


@dataclass(frozen=True)
class Sparsity:
    """How a row is coded."""

    k: int  # the most atoms that the first layer may use
    penalty: float  # lambda of the first layer, as a share of the row's length
    ridge: float  # damps the least-squares refit on the chosen atoms
    # If set, the refit is dense (see dense.py), and this weighs the atoms against regression.
    atom_weight: float | None = None


def norm_bound(gram: Tensor) -> Tensor:
    """An upper bound on the largest eigenvalue of a Gram matrix, within a few per cent.

    |G| <= |G^16|_F^(1/16). Power iteration errs low, which would let a step overshoot, and an
    eigensolver waits for the device.
    """
    bound = torch.ones_like(gram[0, 0])
    for squarings in range(5):
        size = gram.norm().clamp_min(1e-12)
        bound = bound * size ** (0.5**squarings)
        if squarings < 4:
            gram = (gram / size) @ (gram / size)
    return bound


class _Curvature:
    """H = S^T M S + beta U^T U of one layer, for a mask M of shape (N, width) or (1, width).

    It is kept as F F^T with F = [S^T, sqrt(beta) U^T], and multiplied out only where that pays.
    """

    def __init__(self, layer: DictionaryLayer, mask: Tensor | None, feedback: float) -> None:
        factor = torch.cat([layer.atoms, feedback**0.5 * layer.messages], dim=1)
        self.row_mask = None if mask is None else F.pad(mask, (0, layer.messages.shape[1]), value=1)
        if self.row_mask is not None and len(self.row_mask) == 1:
            factor, self.row_mask = factor * self.row_mask, None
        count, width = factor.shape
        gram = factor @ factor.T if count <= width else factor.T @ factor
        self.factor, self.step = factor, 1 / norm_bound(gram)
        self.whole = gram if count <= width and self.row_mask is None else None

    def times(self, code: Tensor) -> Tensor:
        if self.whole is not None:
            return code @ self.whole
        inner = code @ self.factor
        return (inner if self.row_mask is None else inner * self.row_mask) @ self.factor.T

    def among(self, chosen: Tensor) -> Tensor:
        """H restricted to each row's chosen atoms: (N, k) -> (N, k, k)."""
        if self.whole is not None:
            return self.whole[chosen[:, :, None], chosen[:, None, :]]
        seen = self.factor[chosen]
        seen = seen if self.row_mask is None else seen * self.row_mask[:, None]
        return seen @ seen.mT


class Coder:
    """Finds the codes of a batch of rows (N, width).

    `mask` is 1 where an entry is known: (N, width), or (1, width) where all rows share it.
    """

    def __init__(self, network: VectorNetwork, rows: Tensor, mask: Tensor | None = None) -> None:
        self.network = network
        self.mask = mask
        self.rows = rows if mask is None else rows * mask
        self.lengths = self.rows.norm(dim=1, keepdim=True)
        self._data_drive = self.rows @ network[0].atoms.T
        self._up_and_down = [*range(len(network)), *reversed(range(len(network) - 1))]

    @cached_property
    def _curvatures(self) -> list[_Curvature]:
        return [
            _Curvature(layer, self.mask if depth == 0 else None, self.network.feedback)
            for depth, layer in enumerate(self.network)
        ]

    def zero_codes(self) -> list[Tensor]:
        return [self.rows.new_zeros(len(self.rows), len(layer.atoms)) for layer in self.network]

    def residual(self, depth: int, codes: Sequence[Tensor]) -> Tensor:
        """x - S g of a layer, and zero at hidden entries."""
        given = self.network.input_of(depth, self.rows, codes)
        residual = given - codes[depth] @ self.network[depth].atoms
        return residual if depth > 0 or self.mask is None else residual * self.mask

    def energy(self, codes: Sequence[Tensor], penalty: float) -> Tensor:
        """The whole network's energy for each row, (N,).

        A layer's top-down term is the next layer's first term, so layer l counts beta^l times.
        With the identity as interface, a sweep is block-coordinate descent on this sum.
        """
        total = self.rows.new_zeros(len(self.rows))
        for depth, code in enumerate(codes):
            misfit = self.residual(depth, codes).square().sum(1) / 2
            sparsity = (self._lambda(depth, penalty) * code.abs()).sum(1)
            total = total + self.network.feedback**depth * (misfit + sparsity)
        return total

    def sweep(self, codes: Sequence[Tensor], penalty: float) -> list[Tensor]:
        """ISTA: one proximal step in each layer, from the data up and back down."""
        codes = list(codes)
        for depth in self._up_and_down:
            curvature = self._curvatures[depth]
            descent = self._drive(depth, codes) - curvature.times(codes[depth])
            moved = torch.addcmul(codes[depth], descent, curvature.step)
            threshold = curvature.step * self._lambda(depth, penalty)
            codes[depth] = moved - moved.clamp(-threshold, threshold)
        return codes

    def sweeps(self, penalty: float, momentum: bool = True) -> Iterator[list[Tensor]]:
        """The codes after each sweep, from zero and without end. `momentum` makes it FISTA."""
        codes = ahead = self.zero_codes()
        for done in count():
            previous, codes = codes, self.sweep(ahead, penalty)
            yield codes
            reach = 1 + done / (done + 3) if momentum else 1
            ahead = [old.lerp(new, reach) for old, new in zip(previous, codes, strict=True)]

    def settle(
        self, penalty: float, sweeps: int, tolerance: float = 0.0, momentum: bool = True
    ) -> list[Tensor]:
        """Sweep until no row's energy changes by `tolerance` of itself, or `sweeps` times.

        A tolerance of 0 never waits for the device.
        """
        energy = self.lengths[:, 0].square() / 2
        for done, codes in enumerate(islice(self.sweeps(penalty, momentum), sweeps), start=1):
            if tolerance and done % SWEEPS_PER_CHECK == 0:
                before, energy = energy, self.energy(codes, penalty)
                if ((before - energy).abs() <= tolerance * energy).all():
                    break
        return codes

    def keep_largest(self, codes: Sequence[Tensor], k: int, ridge: float) -> list[Tensor]:
        """Keep each layer's k largest entries, and refit them free of the penalty's shrinkage."""
        codes = list(codes)
        systems = []
        for depth, (code, curvature) in enumerate(zip(codes, self._curvatures, strict=True)):
            sizes, chosen = code.abs().topk(min(max(1, k // K_FALL**depth), code.shape[1]), dim=1)
            active = (sizes > 0).to(code.dtype)  # fewer than k atoms may be in use
            gram = curvature.among(chosen) * active[:, :, None] * active[:, None, :]
            inverse = torch.linalg.inv_ex(gram + torch.diag_embed(1 - active + ridge)).inverse
            systems.append((chosen, active, inverse))
        for depth in self._up_and_down * (REFIT_SWEEPS if len(codes) > 1 else 1):
            chosen, active, inverse = systems[depth]
            drive = self._drive(depth, codes).gather(1, chosen) * active
            values = (inverse @ drive[:, :, None])[:, :, 0]
            codes[depth] = torch.zeros_like(codes[depth]).scatter(1, chosen, values)
        return codes

    def _lambda(self, depth: int, penalty: float) -> Tensor:
        # In proportion to the row's length, so that a row twice as large has twice the code.
        return (penalty + PENALTY_RISE * depth) * self.lengths

    def _drive(self, depth: int, codes: Sequence[Tensor]) -> Tensor:
        """b = S^T x + beta U^T h: the smooth part of the energy is g^T H g / 2 - b^T g."""
        network, layer = self.network, self.network[depth]
        if depth == 0:
            drive = self._data_drive
        else:
            drive = network.input_of(depth, self.rows, codes) @ layer.atoms.T
        if layer.is_top:
            return drive
        return drive + network.feedback * network.target_of(depth, codes) @ layer.messages.T
