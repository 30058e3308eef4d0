"""Least squares over tiles that joints couple, in float64 on the host.

Both sides of a joint are fitted to one unknown common value, so no row spans two tiles. QR
eliminates each tile's own unknowns, and leaves a quadratic form in its common values. Those are
then eliminated by nested dissection along the tiles' k-d tree, in dense blocks.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.boxes import KdTree
from inr_cli.kernels.compute import Compute

_ROUNDING = 1e-15  # added to a diagonal of about 1, for a field that is fixed only up to a constant


class TileRows(NamedTuple):
    """A tile's residuals are matrix·[own unknowns, constants, 1]. From each of the last rows, a
    joint's common value is subtracted."""

    matrix: Tensor
    joints: np.ndarray  # the numbers of those values; each occurs in two tiles


class Solution(NamedTuple):
    own: Tensor  # [tiles, unknowns]
    constants: Tensor
    information: Tensor  # [constants, constants]: JᵀJ, with all else eliminated
    loss: float


class _Front(NamedTuple):
    """What is left of some tiles: the quadratic form of [common values, constants, 1]."""

    form: Tensor
    joints: np.ndarray


class _Elimination(NamedTuple):
    """upper·unknowns = -coupling·[the common values of `joints`, constants, 1]."""

    upper: Tensor
    coupling: Tensor
    joints: np.ndarray

    def unknowns(self, common: Tensor, rest: Tensor) -> Tensor:
        known = torch.cat([common[self.joints], rest])
        return -torch.linalg.solve_triangular(
            self.upper, self.coupling @ known[:, None], upper=True
        )[:, 0]


def solve(
    rows: Callable[[int], TileRows], tree: KdTree, damping: Tensor, compute: Compute
) -> Solution:
    """`damping` [constants] is added to the diagonal of their information."""
    tiles, shared = (len(tree.cut) + 1) // 2, len(damping) + 1
    leaves = compute.each(lambda tile: _eliminate_tile(rows(tile), shared), range(tiles))
    fronts = {tile: front for tile, (front, _) in enumerate(leaves)}
    own, merges = [elimination for _, elimination in leaves], []
    del leaves
    for node, (below, above) in enumerate(tree.children[tiles:].tolist(), tiles):
        fronts[node], between, elimination = _merge(fronts.pop(below), fronts.pop(above), shared)
        merges.append((between, elimination))
    ((form, _),) = fronts.values()
    information = form[:-1, :-1]
    constants = -torch.linalg.solve_ex(information + damping.diag(), form[:-1, -1]).result
    rest = torch.cat([constants, form.new_ones(1)])
    common = form.new_zeros(sum(len(joints) for joints, _ in merges))
    for joints, elimination in reversed(merges):
        common[joints] = elimination.unknowns(common, rest)
    unknowns = torch.stack([elimination.unknowns(common, rest) for elimination in own])
    return Solution(unknowns, constants, information, float(rest @ form @ rest))


def _eliminate_tile(rows: TileRows, shared: int) -> tuple[_Front, _Elimination]:
    """With own columns QR, the residual left is (I - QQᵀ)·[-E, B], where E picks the joints' rows
    and B is the shared columns. R is ill-conditioned, so Q is formed and not derived from it."""
    own, count = rows.matrix.shape[1] - shared, len(rows.joints)
    q, r = torch.linalg.qr(rows.matrix)
    inside, outside = q[len(q) - count :].split([own, shared], 1)
    upper, projected, left = r[:own, :own], r[:own, own:], r[own:, own:]
    form = r.new_empty(count + shared, count + shared)
    form[:count, :count] = torch.addmm(torch.eye(count, dtype=r.dtype), inside, inside.T, alpha=-1)
    form[:count, count:] = -outside @ left
    form[count:, :count] = form[:count, count:].T
    form[count:, count:] = left.T @ left
    coupling = torch.cat([-inside.T, projected], 1)
    return _Front(form, rows.joints), _Elimination(upper, coupling, rows.joints)


def _merge(a: _Front, b: _Front, shared: int) -> tuple[_Front, np.ndarray, _Elimination]:
    """Eliminate the common values that lie between two fronts. Also returns their numbers."""
    between, in_a, in_b = np.intersect1d(a.joints, b.joints, True, True)
    (form_a, only_a), (form_b, only_b) = _reordered(a, in_a), _reordered(b, in_b)
    n, first, joints = len(between), len(only_a), np.concatenate([only_a, only_b])
    coupling = form_a.new_zeros(n, len(joints) + shared)
    form = form_a.new_zeros(len(joints) + shared, len(joints) + shared)
    coupling[:, first:], form[first:, first:] = form_b[:n, n:], form_b[n:, n:]
    # The first front's own values and the shared unknowns lie apart in the merged order.
    runs = [(slice(first), slice(n, n + first)), (slice(-shared, None), slice(-shared, None))]
    for rows, rows_a in runs:
        coupling[:, rows] += form_a[:n, rows_a]
        for columns, columns_a in runs:
            form[rows, columns] += form_a[rows_a, columns_a]
    lower = _cholesky(form_a[:n, :n] + form_b[:n, :n])
    coupling = torch.linalg.solve_triangular(lower, coupling, upper=False)
    form.addmm_(coupling.T, coupling, alpha=-1)
    return _Front(form, joints), between, _Elimination(lower.T, coupling, joints)


def _reordered(front: _Front, first: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """The form with these entries first, and the numbers of the other common values."""
    others = np.delete(np.arange(len(front.form)), first)
    order = torch.from_numpy(np.concatenate([first, others]))
    return front.form[order].gather(1, order.expand(len(order), -1)), np.delete(front.joints, first)


def _cholesky(matrix: Tensor) -> Tensor:
    """With the least shift that rounding allows. A matrix that is not finite gives NaN."""
    for power in range(0, 16, 2):
        matrix.diagonal().add_(_ROUNDING * 10**power)
        lower, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            return lower
    return matrix * torch.nan
