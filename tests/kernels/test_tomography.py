"""The kernels of CT and of the priors, against their twins."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.kernels import reference
from inr_cli.kernels.backend import backend

NUMBA = backend("numba")


@pytest.mark.parametrize(
    "name", ["project_parallel", "project_parallel_adjoint", "backproject", "variation"]
)
def test_the_kernel_passes_its_self_check(name):
    assert NUMBA.usable(name, None, torch.ones(1)), NUMBA.failures


@given(shape=st.lists(st.integers(1, 37), min_size=2, max_size=3), edge=st.sampled_from([0.1, 1e6]))
def test_variation_at_any_size(shape, edge):
    grid = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    options = (1.7 if len(shape) == 3 else 1, edge, 0.5)
    found, wanted = NUMBA.variation(grid, *options), reference.variation(grid, *options)
    torch.testing.assert_close(found, wanted, atol=2e-3, rtol=1e-3)


@given(size=st.integers(1, 40), slices=st.integers(1, 3))
def test_sheared_rays_at_the_steepest_slopes(size, slices):
    torch.manual_seed(0)
    views = torch.tensor([[-1 - size, 1, 0], [-0.01, -1, 1], [-1, 0, 1], [-0.5 - size, 0.3, 0]])
    planes = torch.nn.functional.pad(torch.rand(slices, 2, size, size), (1, 1))
    sums = reference.project_parallel(planes, views)
    torch.testing.assert_close(NUMBA.project_parallel(planes, views), sums, atol=1e-3, rtol=0)
    spread = reference.project_parallel_adjoint(sums, views, size)
    torch.testing.assert_close(
        NUMBA.project_parallel_adjoint(sums, views, size), spread, atol=1e-3, rtol=1e-4
    )
