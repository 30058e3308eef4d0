"""Least squares over tiles that joints couple, in float64 on the host.

Both sides of a joint are fitted to one unknown common value, so no row spans two tiles. QR
eliminates each tile's own unknowns, and leaves rows in its common values. Those are then eliminated
by nested dissection along the tiles' k-d tree, in dense blocks.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.boxes import KdTree
from inr_cli.kernels.compute import Compute

# Larger fronts merge as normal equations, which is eight times quicker and squares the condition
# number. A slender domain has the worst one, and small fronts.
_LARGEST_QR = 600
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
    """What is left of some tiles, in [common values, constants, 1]: rows R, or else RᵀR."""

    matrix: Tensor
    joints: np.ndarray
    is_squared: bool = False

    @property
    def squared(self) -> Tensor:
        return self.matrix if self.is_squared else self.matrix.T @ self.matrix


class _Elimination(NamedTuple):
    """Rows upper·unknowns + coupling·[the common values of `joints`, constants, 1]."""

    upper: Tensor
    coupling: Tensor
    joints: np.ndarray

    def unknowns(self, common: Tensor, shared: Tensor, rows: Tensor) -> Tensor:
        """Those that give the rows these values."""
        right = rows - self.coupling @ torch.cat([common[self.joints], shared])
        return torch.linalg.solve_triangular(self.upper, right[:, None], upper=True)[:, 0]

    def substitute(self, slopes: Tensor, by_common: Tensor, by_shared: Tensor) -> Tensor:
        """Of sums with these slopes [sums, unknowns]: their slopes by the rows' values. The rest
        is added to their slopes by the common values and by [constants, 1]."""
        by_rows = torch.linalg.solve_triangular(self.upper, slopes, upper=True, left=False)
        common, shared = (by_rows @ self.coupling).tensor_split([len(self.joints)], 1)
        by_common[:, self.joints] -= common
        by_shared -= shared
        return by_rows


def solve(
    rows: Callable[[int], TileRows],
    totals: Tensor,
    damping: Tensor,
    tree: KdTree,
    compute: Compute,
) -> Solution:
    """`totals` [tiles, sums, columns] are more rows, each of them a sum over all the tiles.
    `damping` [constants] is a row for each constant."""
    tiles, own = len(totals), totals.shape[2] - len(damping) - 1
    leaves = compute.each(lambda tile: _eliminate_tile(rows(tile), own), range(tiles))
    fronts = {tile: front for tile, (front, _) in enumerate(leaves)}
    # What each elimination solves for: a tile's own unknowns, or some common values.
    steps = [(np.zeros(0, int), elimination) for _, elimination in leaves]
    del leaves
    for node, (below, above) in enumerate(tree.children[tiles:].tolist(), tiles):
        between, fronts[node], elimination = _merge(fronts.pop(below), fronts.pop(above))
        steps.append((between, elimination))
    sums, by_rows = _in_rows(totals, own, steps)
    # The rows' values e cost |e|², and change the sums by Z·e. That is as if the sums alone had
    # the covariance I + ZZᵀ.
    z = torch.cat(by_rows, 1)
    weighted = torch.linalg.solve_ex(z @ z.T + torch.eye(len(z), dtype=z.dtype), sums).result
    form = fronts.popitem()[1].squared + sums.T @ weighted
    information = form[:-1, :-1]
    constants = -torch.linalg.solve_ex(information + damping.square().diag(), form[:-1, -1]).result
    shared = torch.cat([constants, form.new_ones(1)])
    common, found = form.new_zeros(sum(len(between) for between, _ in steps)), []
    for (between, elimination), slopes in zip(steps[::-1], by_rows[::-1], strict=True):
        found.append(elimination.unknowns(common, shared, -(weighted @ shared) @ slopes))
        common[between] = found[-1][: len(between)]
    own_unknowns = torch.stack(found[::-1][:tiles])
    return Solution(own_unknowns, constants, information, float(shared @ form @ shared))


def _in_rows(
    totals: Tensor, own: int, steps: list[tuple[np.ndarray, _Elimination]]
) -> tuple[Tensor, list[Tensor]]:
    """The sums' slopes by [constants, 1], and by the values of each elimination's rows."""
    by_shared, by_rows = totals[..., own:].sum(0), []
    by_common = totals.new_zeros(len(by_shared), sum(len(between) for between, _ in steps))
    for k, (between, elimination) in enumerate(steps):
        slopes = totals[k, :, :own] if k < len(totals) else by_common[:, between]
        by_rows.append(
            elimination.substitute(slopes, by_common, by_shared) if len(slopes) else slopes
        )
    return by_shared, by_rows


def _eliminate(rows: Tensor, count: int, joints: np.ndarray) -> tuple[_Front, _Elimination]:
    """The first `count` columns."""
    r = torch.linalg.qr(rows, mode="r").R
    top = r[:count].clone()
    return _Front(r[count:, count:].clone(), joints), _Elimination(
        top[:, :count], top[:, count:], joints
    )


def _eliminate_tile(rows: TileRows, own: int) -> tuple[_Front, _Elimination]:
    matrix, count = rows.matrix, len(rows.joints)
    common = matrix.new_zeros(len(matrix), count)
    common[len(matrix) - count :].fill_diagonal_(-1)
    return _eliminate(torch.cat([matrix[:, :own], common, matrix[:, own:]], 1), own, rows.joints)


def _merge(a: _Front, b: _Front) -> tuple[np.ndarray, _Front, _Elimination]:
    """Eliminate the common values that lie between two fronts. First come their numbers."""
    between, *shared_at = np.intersect1d(a.joints, b.joints, True, True)
    rest = [np.delete(front.joints, at) for front, at in zip((a, b), shared_at, strict=True)]
    n, joints = len(between), np.concatenate(rest)
    size = n + len(joints) + a.matrix.shape[1] - len(a.joints)
    # Where each front's columns go in [between, the first's others, the second's, constants, 1].
    places = []
    for front, at, start in zip((a, b), shared_at, (n, n + len(rest[0])), strict=True):
        place = np.arange(size - front.matrix.shape[1], size)
        place[np.delete(np.arange(len(front.joints)), at)] = start + np.arange(
            len(front.joints) - n
        )
        place[at] = np.arange(n)
        places.append(torch.from_numpy(place))
    if size <= _LARGEST_QR and not (a.is_squared or b.is_squared):
        rows = a.matrix.new_zeros(max(len(a.matrix) + len(b.matrix), size), size)
        rows[: len(a.matrix), places[0]] = a.matrix
        rows[len(rows) - len(b.matrix) :, places[1]] = b.matrix
        return between, *_eliminate(rows, n, joints)
    form = a.matrix.new_zeros(size, size)
    for front, columns in zip((a, b), places, strict=True):
        wide = form.new_zeros(len(columns), size)
        form.index_add_(0, columns, wide.scatter_(1, columns.expand(len(wide), -1), front.squared))
    lower = _cholesky(form[:n, :n])
    coupling = torch.linalg.solve_triangular(lower, form[:n, n:], upper=False)
    left = torch.addmm(form[n:, n:], coupling.T, coupling, alpha=-1)
    return between, _Front(left, joints, True), _Elimination(lower.T, coupling, joints)


def _cholesky(matrix: Tensor) -> Tensor:
    """With the least shift that rounding allows. A matrix that is not finite gives NaN."""
    for power in range(0, 16, 2):
        matrix.diagonal().add_(_ROUNDING * 10**power)
        lower, failed = torch.linalg.cholesky_ex(matrix)
        if not failed:
            return lower
    return matrix * torch.nan
