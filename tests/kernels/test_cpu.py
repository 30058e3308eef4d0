import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.kernels import reference
from inr_cli.kernels.backend import backend
from tests.kernels.conformance import *  # noqa: F403
from tests.kernels.conformance import SAMPLES, check, draw

NUMBA = backend("numba")


@pytest.fixture
def target():
    return NUMBA, "cpu"


@pytest.mark.parametrize("samples", SAMPLES)
def test_normalize(target, samples):
    h = draw(2, 7, samples) + 5
    check(target, "normalize", [h])
    wanted = torch.nn.functional.layer_norm(h.mT, [7]).mT
    assert torch.allclose(NUMBA.normalize(h), wanted, atol=1e-5)


def test_a_large_call_is_shared_among_threads(target):
    torch.set_num_threads(2)
    check(target, "product", [draw(1, 33, 4, 2100), draw(1, 33, 4, 1, scale=0.3)], "sine")


@given(
    samples=st.integers(1, 90),
    sizes=st.lists(st.tuples(st.integers(1, 6), st.integers(1, 40)), min_size=1, max_size=3),
)
def test_damped_step_in_either_space(samples, sizes):
    factors = [(draw(3, a, samples), draw(3, b, samples, seed=1)) for a, b in sizes]
    residual, damping = draw(3, 1, samples, seed=2), torch.tensor([0.01, 0.3, 10])
    exact = [(h.double(), d.double()) for h, d in factors], residual.double(), damping.double()
    wanted = reference.damped_step(*exact[::2])(exact[1])
    assert NUMBA.usable("damped_step", None, residual)
    error = NUMBA.damped_step(factors, damping)(residual) - wanted
    assert error.abs().max() <= 2e-3 * wanted.abs().max()


@pytest.mark.parametrize("width", [2, 40])
def test_a_failed_factorisation_spoils_only_its_own_network(width):
    factors = [(draw(3, 2, 21), draw(3, width, 21))]
    factors[0][1][1] = torch.nan
    problem = (factors, draw(3, 1, 21), torch.full((3,), 0.1))
    got, wanted = (kernels.damped_step(*problem[::2])(problem[1]) for kernels in (NUMBA, reference))
    assert got[1].isnan().all()
    assert torch.allclose(got[[0, 2]], wanted[[0, 2]], atol=1e-4)


@given(size=st.integers(1, 40), seed=st.integers(0, 99))
def test_rays_also_where_they_miss_the_picture(size, seed):
    start, slope = size * (0.5 + draw(50, seed=seed)), draw(50, seed=seed + 1).tanh()
    slope[:5], start[:3] = 0, torch.tensor([0, size + 1, -3])
    rays = torch.stack([start, slope, (draw(50, seed=seed + 2) > 0).float()], 1)
    planes, values = torch.nn.functional.pad(draw(2, size, size), (1, 1)), draw(50)
    assert NUMBA.usable("project", None, planes) and NUMBA.usable("project_adjoint", None, values)
    assert torch.allclose(NUMBA.project(planes, rays), reference.project(planes, rays), atol=1e-3)
    spread = reference.project_adjoint(values, rays, size)
    assert torch.allclose(NUMBA.project_adjoint(values, rays, size), spread, atol=1e-3)


@given(
    sizes=st.tuples(st.integers(1, 20), st.sampled_from([1, 7, 300]), st.integers(1, 70)),
    transposed=st.tuples(st.booleans(), st.booleans()),
)
def test_matmul_with_any_strides(sizes, transposed):
    pair = zip((sizes[:2], sizes[1:]), transposed, strict=True)
    a, b = (draw(3, n + 1, m).mT[..., 1:] if flip else draw(3, m, n) for (m, n), flip in pair)
    b = b[:1].expand(3, -1, -1)
    assert torch.allclose(NUMBA.matmul(a, b).double(), a.double() @ b.double(), atol=1e-4)
    assert not NUMBA.failures


@pytest.mark.parametrize("samples", SAMPLES)
def test_affine(target, samples):
    check(target, "affine", [draw(2, 12, 19), draw(2, 11, samples)])


@pytest.mark.parametrize(("inputs", "width", "factors"), [(1, 7, 16), (8, 2, 100), (33, 100, 1)])
def test_product_layer_across_blocks_and_groups(target, inputs, width, factors):
    weight, v = draw(1, inputs + 1, factors * width), draw(1, width, factors, 1, scale=0.1)
    check(target, "product_layer", [draw(1, inputs, 451), weight, v], "spder")
