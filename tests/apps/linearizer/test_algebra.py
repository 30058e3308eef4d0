import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from inr_cli.apps.linearizer.algebra import InducedSpace, Linearizer, LowRank
from inr_cli.apps.linearizer.sampler import collapse, integrate

SHAPE, SIZE = (1, 8, 10), 80


def pictures(count=3, shape=SHAPE):
    return torch.rand(count, *shape, dtype=torch.float64)


def low_rank(rank=4):
    return LowRank(*torch.randn(2, SIZE, rank, dtype=torch.float64) / 8)


def dense(matrix):
    return matrix.left @ matrix.right.T


@pytest.fixture(scope="module")
def f(build):
    """Between two different spaces."""
    return Linearizer(build("staged").g, low_rank(), build("joint").g)


@settings(max_examples=12)
@given(
    st.sampled_from(["staged", "joint", "projector", "style"]),
    st.sampled_from([1, 3]),
    st.integers(8, 19),
    st.integers(8, 19),
)
def test_g_is_invertible_both_ways(build, recipe, channels, height, width):
    even = recipe in ("joint", "style")
    shape = (channels, height - even * (height % 2), width - even * (width % 2))
    g, x = build(recipe, shape).g, pictures(shape=shape)
    z = torch.randn_like(g(x))
    assert_close(g.inverse(g(x)), x)
    assert_close(g(g.inverse(z)), z)


def test_the_flow_reports_its_jacobian(build):
    flow, code = build("staged").g.flow, torch.randn(1, 5, dtype=torch.float64)
    flow.deviation.fill_(0.6)
    jacobian = torch.autograd.functional.jacobian(flow, code)[0, :, 0]
    assert_close(flow.with_log_determinant(code)[1][0], jacobian.slogdet()[1])


@settings(max_examples=8)
@given(st.floats(-2, 2), st.floats(-2, 2))
def test_f_is_linear_in_the_induced_spaces(f, a, b):
    before, after, x, y = InducedSpace(f.g_x), InducedSpace(f.g_y), pictures(), pictures()
    mixed = before.add(before.scale(a, x), before.scale(b, y))
    assert_close(f(mixed), after.add(after.scale(a, f(x)), after.scale(b, f(y))))


def test_f_is_not_linear_in_pixels(f):
    x, y = pictures(), pictures()
    assert (f((x + y) / 2) - (f(x) + f(y)) / 2).abs().max() > 1e-4


def test_the_transpose_is_the_adjoint(f):
    x, y = pictures(), pictures()
    assert_close(InducedSpace(f.g_y).inner(f(x), y), InducedSpace(f.g_x).inner(x, f.transpose()(y)))


@pytest.mark.parametrize("deficient", [False, True])
def test_the_four_penrose_conditions(f, deficient):
    if deficient:
        f = Linearizer(
            f.g_x, LowRank(f.matrix.left * torch.tensor([1, 0, 1, 0]), f.matrix.right), f.g_y
        )
    inverse, x, y = f.pseudo_inverse(), pictures(), pictures()
    assert_close(f(inverse(f(x))), f(x))
    assert_close(inverse(f(inverse(y))), inverse(y))
    assert_close((f @ inverse).transpose()(y), f(inverse(y)))
    assert_close((inverse @ f).transpose()(x), inverse(f(x)))
    assert_close(dense(inverse.matrix), torch.linalg.pinv(dense(f.matrix), rtol=1e-10))


def test_composition_and_powers(f):
    loop, x = Linearizer(f.g_x, low_rank(), f.g_x), pictures()
    assert_close((f @ loop)(x), f(loop(x)))
    assert_close(loop.power(3)(x), loop(loop(loop(x))))
    with pytest.raises(ValueError, match="compose"):
        loop @ f
    with pytest.raises(ValueError, match="powers"):
        f.power(2)


def test_svd(f):
    outputs, values, inputs = f.svd()
    assert_close(values, torch.linalg.svdvals(dense(f.matrix))[:4])
    assert_close(f(inputs[1:2]), InducedSpace(f.g_y).scale(values[1], outputs[1:2]))


def test_an_untrained_projector_is_idempotent(build):
    projector, x = build("projector"), 3 * pictures() - 1
    projector.logits.copy_(torch.tensor([2, -1, 0.3, -0.2, 1]))
    matrix = dense(projector.linearizer().matrix)
    assert_close(matrix @ matrix, matrix)
    assert torch.linalg.matrix_rank(matrix) == 3
    assert_close(projector(projector(x)), projector(x))


def test_the_spectrum_is_binary_and_has_a_gradient(build):
    projector = build("projector").requires_grad_()
    spectrum = projector.spectrum()
    assert set(spectrum.tolist()) <= {0.0, 1.0}
    assert (torch.autograd.grad(spectrum.sum(), projector.logits)[0] > 0).all()


def test_styles_mix_as_induced_sums(build):
    model, x = build("style"), pictures()
    space = InducedSpace(model.g)
    a, b, mixed, plain = (
        model(x, torch.tensor(w).double()) for w in [(1, 0), (0, 1), (0.25, 0.75), (0, 0)]
    )
    assert_close(mixed, space.add(space.scale(0.25, a), space.scale(0.75, b)))
    assert_close(plain, x)


@pytest.mark.parametrize("method", ["euler", "rk4"])
@pytest.mark.parametrize("steps", [1, 2, 100])
def test_the_collapsed_matrix_equals_the_steps(build, method, steps):
    model, normal = build("joint"), torch.randn(3, SIZE, dtype=torch.float64)
    model.matrix.full *= 30  # so that the matrices of different times do not commute
    model.collapse(steps, method)
    assert_close(model(normal), model.stepwise(normal, steps, method), atol=1e-10, rtol=1e-10)


def test_euler_collapses_to_the_product_of_dense_matrices(build):
    matrix, identity = build("joint").matrix, torch.eye(SIZE, dtype=torch.float64)
    product = identity
    for step in range(7):
        product = (identity + (dense(matrix.at(step / 7)) - identity) / (7 - step)) @ product
    assert_close(dense(collapse(matrix, 7)), product)


def test_runge_kutta_is_more_accurate_than_euler(build):
    matrix, z = build("staged").matrix, torch.randn(1, SIZE, dtype=torch.float64)
    basis = torch.linalg.qr(matrix.left).Q
    matrix.left.copy_(basis)
    matrix.right.copy_(basis)
    matrix.full.zero_()
    matrix.diagonal.weight.zero_()
    matrix.diagonal.bias.fill_(1)  # dz/dt = z on the basis
    exact = torch.tensor(0.9).double().exp() * 1.1 * z @ basis @ basis.T  # the last step is Euler's
    assert_close(integrate(matrix, z, 10, "rk4"), exact, atol=1e-5, rtol=1e-5)
    assert (integrate(matrix, z, 10, "euler") - exact).abs().max() > 1e-2
