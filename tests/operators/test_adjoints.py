"""Every operator passes the same tests."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.kernels.compute import select
from inr_cli.operators.base import OneChannel
from inr_cli.operators.projection import Projector
from inr_cli.operators.sampling import Downsampling, Mask
from inr_cli.tomography.geometry import ScanGeometry
from inr_cli.tomography.misfit import projector


@st.composite
def projections(draw):
    size, bins = draw(st.integers(2, 30)), draw(st.integers(2, 40))
    pixel, source = draw(st.sampled_from([0.5, 1, 2])), draw(st.sampled_from([math.inf, 90]))
    angles = np.arange(8) * math.pi / 4
    geometry = ScanGeometry(angles, bins, 0.4 * bins, size, size / 2, pixel, source)
    compute = select("cpu", draw(st.sampled_from(["auto", "reference"])))
    slices = draw(st.sampled_from([(), (3,)]))
    return OneChannel(Projector(geometry, compute)), (1, *slices, size, size)


@st.composite
def cones(draw):
    """Also stacks that move or lean, in a parallel beam."""
    size, bins, rows = draw(st.integers(2, 12)), draw(st.integers(2, 14)), draw(st.integers(1, 40))
    pixel, source = draw(st.sampled_from([0.5, 1, 2])), draw(st.sampled_from([math.inf, 25]))
    shifts = np.random.default_rng(0).normal(size=(8, 2)) * draw(st.sampled_from([(1, 0), (1, 1)]))
    lean, slant = (draw(st.sampled_from([0, 0.13])) for _ in range(2))
    beam = bins, 0.4 * bins, size, size / 2, pixel, source, source < math.inf, 0.3 * rows
    geometry = ScanGeometry(
        np.arange(8) * math.pi / 4, *beam, shifts=shifts, lean=lean, slant=slant
    )
    band = geometry.band(range(rows))
    compute = select("cpu", draw(st.sampled_from(["auto", "reference"])))
    return OneChannel(projector(geometry, compute, band)), (1, len(band.slices), size, size)


@st.composite
def masks(draw):
    shape = 3, *draw(st.lists(st.integers(1, 6), min_size=1, max_size=3))
    return Mask(torch.from_numpy(np.random.default_rng(0).random(shape) < 0.5)), shape


@st.composite
def downsamplings(draw):
    factor, height, width = (draw(st.integers(1, 5)) for _ in range(3))
    return Downsampling(factor, 3), (3, factor * height, factor * width)


@pytest.mark.parametrize("rows", [slice(None), slice(1, None, 2)], ids=["all", "some"])
@pytest.mark.parametrize("operators", [projections, cones, masks, downsamplings])
@given(data=st.data())
def test_the_adjoint_identity(operators, rows, data):
    operator, shape = data.draw(operators())
    torch.manual_seed(0)
    x = torch.rand(shape)
    measured = operator.forward(x, rows)
    y = torch.rand_like(measured)
    torch.testing.assert_close(measured, operator.forward(x)[rows])
    assert (measured * y).sum() == pytest.approx(
        float((x * operator.adjoint(y, rows)).sum()), rel=1e-5
    )


@given(case=masks() | downsamplings())
def test_the_null_space_holds_all_that_is_not_measured(case):
    operator, shape = case
    x = torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    units = torch.eye(x.numel(), dtype=x.dtype).view(-1, *shape)
    matrix = torch.stack([operator.forward(unit).flatten() for unit in units], 1)
    seen = torch.linalg.pinv(matrix) @ matrix @ x.flatten()
    torch.testing.assert_close(operator.null_space(x), x - seen.view(shape))
