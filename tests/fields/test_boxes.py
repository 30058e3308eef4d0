import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inr_cli.fields.boxes import Boxes, kd_tree
from inr_cli.fitting.adaptive import cells


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 3))
def test_each_point_finds_the_box_that_holds_it(seed, axes):
    random, boxes = np.random.default_rng(seed), cells.unit_cell(axes)
    for _ in range(5):
        boxes = cells.split(boxes, random.random((len(boxes), axes)) < 0.5, cells.UNEVEN)
    boxes = random.permutation(boxes)[: 1 + len(boxes) * 3 // 4]  # which leaves holes
    local = random.uniform(-1, 1, (len(boxes), axes))
    layout = Boxes.of(boxes, (7,) * axes)
    positions = torch.tensor(7 * (boxes.mean(1) + local * cells.widths(boxes) / 2))
    tile = layout.tile_of(positions)
    assert tile.tolist() == list(range(len(boxes)))
    np.testing.assert_allclose(layout.seen_from(tile, positions)[0], local, atol=1e-9)


def test_boxes_that_overlap_are_refused():
    with pytest.raises(ValueError, match="overlap"):
        kd_tree(np.array([[[0, 0], [0.6, 1]], [[0.5, 0], [1, 1]]]))
