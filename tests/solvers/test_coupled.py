"""The elimination of coupled tiles, against one dense least-squares solve."""

import numpy as np
import pytest
import torch

from inr_cli.fields.boxes import kd_tree
from inr_cli.fitting.adaptive import cells
from inr_cli.kernels.compute import select
from inr_cli.solvers import coupled

OWN, CONSTANTS = 4, 2


def uneven_boxes(random):
    boxes = cells.unit_cell(2)
    for _ in range(4):
        boxes = cells.split(boxes, random.random((len(boxes), 2)) < 0.6, 0.5)
    return boxes


@pytest.mark.parametrize("per_face", [2, 160], ids=["rows", "normal equations"])
@pytest.mark.parametrize("sums", [0, 2])
def test_it_equals_a_dense_solve(per_face, sums):
    random = np.random.default_rng(per_face)
    boxes = uneven_boxes(random)[: 6 if per_face > 2 else None]
    pairs = np.hstack([cells.neighbours(boxes, axis, False)[1:] for axis in (0, 1)])
    numbers = np.arange(per_face * pairs.shape[1]).reshape(-1, per_face)
    joints = [numbers[(pairs == tile).any(0)].ravel() for tile in range(len(boxes))]
    matrices = [random.normal(size=(9 + len(own), OWN + CONSTANTS + 1)) for own in joints]
    totals, damping = random.normal(size=(len(boxes), sums, OWN + CONSTANTS + 1)), [0.5, 2.0]

    def spread(tile, rows):
        """To the columns [every tile's own, common values, constants, 1]."""
        wide = np.zeros((len(rows), OWN * len(boxes) + numbers.size + CONSTANTS + 1))
        wide[:, OWN * tile : OWN * (tile + 1)], wide[:, -CONSTANTS - 1 :] = np.split(rows, [OWN], 1)
        return wide

    blocks = [spread(tile, rows) for tile, rows in enumerate(matrices)]
    for block, own in zip(blocks, joints, strict=True):
        block[9 + np.arange(len(own)), OWN * len(boxes) + own] = -1
    summed = sum(spread(tile, rows) for tile, rows in enumerate(totals))
    damped = spread(0, np.hstack([np.zeros((2, OWN)), np.diag(damping), np.zeros((2, 1))]))
    dense = np.vstack([*blocks, summed, damped])
    wanted = torch.linalg.lstsq(*map(torch.tensor, (dense[:, :-1], -dense[:, -1:]))).solution[:, 0]

    found = coupled.solve(
        lambda tile: coupled.TileRows(torch.tensor(matrices[tile]), joints[tile]),
        torch.tensor(totals),
        torch.tensor(damping, dtype=torch.float64),
        kd_tree(boxes),
        select("cpu", threads=1),
    )
    np.testing.assert_allclose(found.own.flatten(), wanted[: OWN * len(boxes)], atol=1e-9)
    np.testing.assert_allclose(found.constants, wanted[-CONSTANTS:], atol=1e-9)
    assert found.loss == pytest.approx(np.square(dense[:-2] @ np.append(wanted, 1)).sum())
    covariance = np.linalg.inv(dense[:-2, :-1].T @ dense[:-2, :-1])[-CONSTANTS:, -CONSTANTS:]
    np.testing.assert_allclose(torch.linalg.inv(found.information), covariance, rtol=1e-7)
