import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from inr_cli.equations import complex_numbers, tree
from inr_cli.equations.names import Scope
from inr_cli.equations.parser import parse
from inr_cli.equations.tree import Symbol
from inr_cli.errors import InputError

POINTS = torch.tensor([[0.3, 0.7, 0.45], [0.6, 0.2, 0.9], [0.1, 0.5, 0.8]], dtype=torch.float64)


def scope(variables=("x", "y", "t")):
    names = Scope(places=lambda text, is_point: [])
    for name in variables:
        names.add_variable(name)
    names.add_unknown("u")
    return names


def read(text, variables=("x", "y", "t")):
    return parse(text, scope(variables))[0].sides[0]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2**-1", 0.5),
        ("1 - 2 - 3", -4),
        ("8/4/2", 1),
        ("2*-3 + +1", -5),
        ("1e-3 + .5 + 2. + 1.0E+1", 12.501),
        ("010", 10),
        ("−2 × 3² · π", -18 * math.pi),
        ("ln(e) + max(1, 5, 3) + arctan2(1, 0)", 6 + math.pi / 2),
        ("diff(x^2*y, x, x, y)", 2),
        ("laplacian(x^2 + 3*y^2 + t^2)", 8),
    ],
)
def test_arithmetic(text, value):
    assert tree.at_points([read(text)], POINTS)[0].tolist() == pytest.approx([value] * 3)


Z = POINTS[0] + 1j * POINTS[1]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(
            (f"{name}(Z)", getattr(torch, name)(Z))
            for name in ("exp", "log", "sqrt", "tan", "tanh")
        ),
        ("sech(Z) / Z^3 - 2^Z", 1 / Z.cosh() / Z**3 - 2**Z),
        ("abs(Z)^3 * conj(-Z) + arg(Z)*imag(Z)", -(Z.abs() ** 3) * Z.conj() + Z.angle() * Z.imag),
        ("diff(sin(Z), y)", 1j * Z.cos()),
    ],
    ids=range(8),
)
def test_complex_arithmetic_equals_torch(text, value):
    parts = complex_numbers.parts(read(text.replace("Z", "(x + i*y)")))
    torch.testing.assert_close(torch.complex(*tree.at_points(parts, POINTS)), value)


def test_spellings_of_derivatives():
    def streams(text, *variables):
        return [s.stream for s in read(text, *variables).of_kind("unknown")]

    assert streams("u_yx") == streams("u_{xy}") == streams("diff(u, x, y)") == [(0, 1)]
    assert streams("laplacian(u)") == [(0, 0), (1, 1)]
    assert streams("diff(x*u_x, x)") == [(0,), (0, 0)]
    assert streams("u'' + u'", ("t",)) == [(0,), (0, 0)]
    assert streams("laplacian(laplacian(u))") == [(0, 0, 0, 0), (0, 0, 1, 1), (1, 1, 1, 1)]
    assert streams("laplacian(u, y, t)") == [(1, 1), (2, 2)]
    assert streams("u_rtheta", ("r", "theta")) == [(0, 1)]


@pytest.mark.parametrize("op", tree.OPERATIONS)
def test_slopes_equal_autograd(op):
    arity = len(tree.OPERATIONS[op].slopes)
    node = tree.apply(op, *(tree.leaf(Symbol("variable", k)) for k in range(arity)))
    x = POINTS.clone().requires_grad_()
    (expected,) = torch.autograd.grad(tree.at_points([node], x).sum(), x)
    slopes = tree.at_points([tree.along(node, axis) for axis in range(3)], POINTS)
    torch.testing.assert_close(slopes, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sinn(x)", "Did you mean 'sin'"),
        ("u_xz", "Did you mean 'u_x'"),
        ("u_xxxxx", "fourth order"),
        ("laplacian(laplacian(u_x))", "fourth order"),
        ("diff(step(u)*u_x, x)", "depends on an unknown"),
        ("max(i*x, 0)", "real arguments"),
        ("x or y", "joins only places"),
        ("2x", r"write 2\*x"),
        ("sin x", r"sin\(\.\.\.\)"),
        ("u(0)", "takes no arguments"),
        ("max(x", "single quotes"),
        ("atan2(x)", "2 argument"),
        ("diff(u, 2*x)", "then variables"),
        ("x +", "found nothing"),
        ("x/0", "division by 0"),
        ("9^9^9", "overflow"),
        ("sqrt(-1)*x", "negative"),
        ("u'", "write u_x"),
        ("__import__('os')", "cannot stand"),
        ("x.real", "cannot stand"),
        ("(" * 50 + "x" + ")" * 50, "nested"),
        ("-" * 5000 + "x", "nested"),
        ("x+" * 6000 + "x", "longer than"),
        ("diff(" * 30 + "tan(exp(x))" + ",x)" * 30, "operations"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_their_cause(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_long_sum_needs_no_deep_stack():
    slope = tree.along(read("+".join(["x"] * 3000)), 0)
    assert slope.value == 3000


PIECES = [*"+-*/^(),=<>'_.{} xyut120e", "**", "u_x", "u_n", "sin(", "diff(", "max(", "laplacian("]


@settings(max_examples=200)
@given(st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_trees_or_a_clear_error(text):
    try:
        parts = parse(text, scope())
    except InputError as error:
        assert str(error).endswith(".")
    else:
        for sides, signs in parts:
            assert len(sides) == len(signs) + 1
            real = [part for side in sides for part in complex_numbers.parts(side)]
            assert {node.op for node in tree.walk(real)} <= {"number", "symbol", *tree.OPERATIONS}


def _combined(inner):
    def binary(a, sign, b):
        value = {"+": a[1] + b[1], "-": a[1] - b[1], "*": a[1] * b[1]}[sign]
        return f"({a[0]} {sign} {b[0]})", value

    return st.builds(binary, inner, st.sampled_from("+-*"), inner) | inner.map(
        lambda a: (f"-cos({a[0]})^2", -(a[1].cos() ** 2))
    )


LEAVES = [("x", POINTS[0]), ("t", POINTS[2]), *((str(n), POINTS[0] * 0 + n) for n in (0, 1, 2.5))]


@settings(max_examples=40)
@given(st.recursive(st.sampled_from(LEAVES), _combined, max_leaves=12))
def test_a_written_expression_keeps_its_value_also_in_a_model_file(expression):
    text, value = expression
    node = read(text)
    for version in (node, tree.from_steps(tree.to_steps(node), 3)):
        torch.testing.assert_close(tree.at_points([version], POINTS)[0], value)


@pytest.mark.parametrize(
    "steps", [[("exec", [])], [("sin", [0])], [("variable", [3])], [("number", [])], []]
)
def test_a_damaged_list_of_steps_is_refused(steps):
    with pytest.raises(ValueError):
        tree.from_steps(steps, 3)
