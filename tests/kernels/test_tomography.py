"""The kernels of CT and of the priors, against their twins."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.kernels import reference
from inr_cli.kernels.backend import backend

NUMBA = backend("numba")


@pytest.mark.parametrize(
    "name",
    [
        *(f"project_{kind}{part}" for kind in ("parallel", "cone") for part in ("", "_adjoint")),
        *("backproject", "variation", "variation_prox"),
    ],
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


@given(slices=st.integers(1, 70), rows=st.integers(1, 70), spread=st.sampled_from([0.2, 1, 1.7]))
def test_a_cone_at_any_size(slices, rows, spread):
    torch.manual_seed(0)
    sheets = torch.tensor([[-2, 1, 0], [8.5, -1, 1], [3, 0, 1], [0.3, 0.4, 0], [-9, 0, 0]])
    heights = torch.tensor([spread, 0.01, -0.4 * rows]).expand(5, 3)
    sheets, volume = torch.cat([sheets, heights], 1), torch.rand(slices, 7, 7)
    sums = reference.project_cone(volume, sheets, 0.6 * slices, rows)
    found = NUMBA.project_cone(volume, sheets, 0.6 * slices, rows)
    torch.testing.assert_close(found, sums, atol=1e-3, rtol=0)
    problem = torch.rand_like(sums), sheets, 0.6 * slices, slices, 7
    wanted = reference.project_cone_adjoint(*problem)
    torch.testing.assert_close(NUMBA.project_cone_adjoint(*problem), wanted, atol=1e-3, rtol=0)


@given(shape=st.lists(st.integers(1, 37), min_size=2, max_size=3))
def test_the_prox_of_variation_at_any_size(shape):
    torch.manual_seed(0)
    y, support = torch.randn(1, *shape), (torch.rand(shape[-2:]) > 0.1).float()
    duals = torch.zeros(2, len(shape), *y.shape)
    for _ in range(2):  # the second call goes on from the first
        found, wanted = (
            kernels.variation_prox(y, dual, support, -1, 0.4, 3)
            for kernels, dual in zip((NUMBA, reference), duals, strict=True)
        )
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)
