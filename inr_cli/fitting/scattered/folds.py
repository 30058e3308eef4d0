"""Cross-validation across the gaps that scattered rows really have.

A row on a track has neighbours far nearer than a place on the map has. So rows are held out in
blocks, of a size that leaves them as far from the others as the places in their hull are.
"""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import ConvexHull, Delaunay, KDTree, QhullError
from torch import Tensor

from inr_cli.fitting.scattered.rows import cells, first_in_each
from inr_cli.fitting.work import Work

_PROBES = 2000  # places in the hull
_MOST_SCORED, _ENOUGH_BLOCKS, _MOST_FOLDS = 4000, 200, 10
_EVEN = 0.7  # Rows whose neighbours are this share of a gap away are held out singly.
_GROWTH = 1.25  # between two trial sides of a block


class Folds(NamedTuple):
    fold: Tensor  # [rows]: the one that holds each row out, or -1
    scored: Tensor  # those of the held-out rows that count
    blocks: int  # that are held out
    side: float = 0.0  # of a block; 0 for single rows

    @property
    def number(self) -> int:
        return int(self.fold.max()) + 1


def in_hull(x: Tensor, seed: int) -> Tensor:
    """Places that fill the convex hull of x [rows, axes] evenly. With over three axes a hull is out
    of reach, and they lie on the lines between rows."""
    random, axes = np.random.default_rng(seed), x.shape[1]
    spread = x[first_in_each(cells(x, float((x.amax(0) - x.amin(0)).max()) / 200, 20_000))].numpy()
    corners = spread[random.integers(len(spread), size=(_PROBES, 2))]
    if axes == 1:
        corners[:] = [[spread.min()], [spread.max()]]
    if axes in (2, 3):
        with suppress(QhullError):  # the rows lie in fewer dimensions
            vertices = spread[ConvexHull(spread).vertices]
            simplices = vertices[Delaunay(vertices).simplices]
            volumes = np.abs(np.linalg.det(simplices[:, 1:] - simplices[:, :1]))
            corners = simplices[random.choice(len(volumes), _PROBES, p=volumes / volumes.sum())]
    shares = random.dirichlet(np.ones(corners.shape[1]), _PROBES)
    return torch.from_numpy(np.einsum("pk,pka->pa", shares, corners))


def _dealt(block: Tensor, candidates: Tensor, share: float, seed: int) -> Folds:
    """Each fold has this share of the blocks, and there are as many as hold enough of them."""
    count = int(block.max()) + 1
    each = min(math.ceil(round(share * count, 6)), _MOST_SCORED)
    random = np.random.default_rng([seed, 1])  # the seed alone would undo the rows' shuffle
    fold = torch.from_numpy(random.permutation(count)) // each
    fold[fold >= min(math.ceil(_ENOUGH_BLOCKS / each), _MOST_FOLDS)] = -1
    scored = candidates[fold[block[candidates]] >= 0][:_MOST_SCORED]
    return Folds(fold[block], scored, int((fold >= 0).sum()))


def singly(count: int, share: float, seed: int) -> Folds:
    return _dealt(torch.arange(count), torch.arange(count), share, seed)


def in_blocks(x: Tensor, probes: Tensor, share: float, seed: int) -> Work[Folds | None]:
    """None, if the rows x are spread so evenly that single ones will do."""
    tree = KDTree(x.numpy(), balanced_tree=False)
    gap = float(tree.query(probes.numpy())[0].mean())
    if tree.query(x[:_PROBES].numpy(), [2])[0].mean() > _EVEN * gap:
        return None
    # About as many from each small cell, so that crowded rows do not outvote the others.
    sizes = (cell := cells(x, gap / 8)).bincount()
    spread = first_in_each(cell, max(1, min(int(sizes.median()), _MOST_SCORED // len(sizes))))
    trials: list[tuple[float, Folds]] = []
    side, extent = gap / 2, float((x.amax(0) - x.amin(0)).max())
    while side < extent and not (trials and trials[-1][0] > 1):
        folds = _dealt(cells(x, side), spread, share, seed)._replace(side=side)
        distances = []
        for k in range(folds.number):
            others, held = spread[folds.fold[spread] != k], spread[folds.fold[spread] == k]
            if len(others) and len(held):
                distances.append(KDTree(x[others].numpy()).query(x[held].numpy())[0])
            yield
        if distances:
            trials.append((np.concatenate(distances).mean() / gap, folds))
        side *= _GROWTH
    return min(trials, key=lambda trial: abs(math.log(trial[0])))[1] if trials else None
