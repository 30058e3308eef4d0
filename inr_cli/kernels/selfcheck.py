"""Compare a fused kernel with its twin on a small input of awkward size."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from inr_cli.kernels import reference
from inr_cli.kernels.reference import WAVES, Wave

TOLERANCE = 1e-3  # of the largest value: far above rounding, far below any real fault
KERNELS: list[tuple[str, Wave | None]] = [
    *((name, kind) for name in ("wave", "product", "product_layer") for kind in WAVES),
    ("hermite", None),
    ("normalize", None),
    ("matmul", None),
    ("damped_step", None),
    ("project", None),
    ("project_adjoint", None),
    ("project_parallel", None),
    ("project_parallel_adjoint", None),
    ("project_cone", None),
    ("project_cone_adjoint", None),
    ("backproject", None),
    ("variation_prox", None),
    ("variation", None),
]
_SHAPES: dict[str, list[tuple[int, ...]]] = {
    "wave": [(2, 5, 37)],
    "product": [(2, 5, 3, 37), (2, 5, 3, 1)],
    "product_layer": [(2, 9, 37), (2, 10, 15), (2, 5, 3, 1)],
    "hermite": [(2, 5, 37), (2, 4, 1)],
    "normalize": [(2, 5, 37)],
}
Pairs = list[tuple[Tensor, Tensor]]


def disagreement(
    ops: Any, name: str, kind: Wave | None, device: torch.device, backward: bool = True
) -> str | None:
    """What is wrong with a kernel, or None."""
    generator = torch.Generator().manual_seed(0)

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32).to(device)

    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        pairs = (
            _layers(ops, name, kind, draw, backward) if name in _SHAPES else _plain(ops, name, draw)
        )
    return mismatch(pairs)


forward_disagreement = partial(disagreement, backward=False)


def mismatch(pairs: Pairs) -> str | None:
    """For pairs of what a kernel gave and what was wanted."""
    errors = [(got - wanted).abs().max() / wanted.abs().max() for got, wanted in pairs]
    worst = float(torch.stack(errors).max().detach())
    return None if worst <= TOLERANCE else f"it differs from its twin by {worst:.1e}"


def _layers(ops: Any, name: str, kind: Wave | None, draw: Any, backward: bool) -> Pairs:
    data, *parameters = (draw(*shape) for shape in _SHAPES[name])
    named, numbered = ((), ()) if kind is None else ((kind,), (WAVES.index(kind),))
    pairs = []
    for per_sample in (False, True) if name in ("product", "hermite") else (False,):
        samples = data.shape[-1] if per_sample else -1
        inputs = [data, *(p.expand(*p.shape[:-1], samples) for p in parameters)]
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        wanted = getattr(reference, name)(*leaves, *named)
        grad = draw(*wanted.shape)
        pairs.append((getattr(ops, f"{name}_forward")(*inputs, *numbered), wanted))
        if not backward:
            break
        if keeping := getattr(ops, f"{name}_keeping", None):
            inputs.append(keeping(*inputs, *numbered)[1])
        gradients = getattr(ops, f"{name}_backward")(*inputs, grad, *numbered)
        pairs += zip(gradients, torch.autograd.grad((wanted * grad).sum(), leaves), strict=True)
    return pairs


def _plain(ops: Any, name: str, draw: Any) -> Pairs:
    """The kernels that have no gradient."""
    rays = torch.stack([4 + 5 * draw(37), draw(37).tanh(), (draw(37) > 0).float()], 1)
    views = torch.stack([-1.3 - 37 * rays[:5, 1].clamp(min=0), rays[:5, 1], rays[:5, 2]], 1)
    fans = rays.new_tensor([0.3, 0.3, 0.005, 0.005, 5])
    factors = [
        [(draw(2, 3, 37), draw(2, n, 37)), (draw(2, 1, 37), draw(2, 5, 37))] for n in (3, 19)
    ]
    if name == "damped_step":  # in both spaces
        damping, residual = draw(2).abs() + 0.1, draw(2, 1, 37)
        return [
            tuple(m.damped_step(f, damping)(residual) for m in (ops, reference)) for f in factors
        ]
    if name == "variation_prox":  # it changes its dual
        y, support = draw(1, 4, 5, 37), (draw(5, 37) > -1).float()
        duals = y.new_zeros(2, 3, *y.shape)
        both = zip((ops, reference), duals, strict=True)
        return [tuple(m.variation_prox(y, dual, support, -0.5, 0.3, 3) for m, dual in both)]
    sheets = torch.cat([rays, 1 + 0.1 * draw(37, 1), 0.02 * draw(37, 1), draw(37, 1) - 17], 1)
    problems: dict[str, list[tuple[Any, ...]]] = {
        "matmul": [
            (draw(2, 300, 7).mT, draw(2, 300, 37), draw(2, 7)),
            (draw(1, 5, 9), draw(1, 37, 9).mT),
        ],
        "project": [(torch.nn.functional.pad(draw(2, 9, 9), (1, 1)), rays)],
        "project_adjoint": [(draw(37), rays, 9)],
        "project_parallel": [(torch.nn.functional.pad(draw(2, 2, 37, 37), (1, 1)), views)],
        "project_parallel_adjoint": [(draw(5, 2, 78), views, 37)],
        "project_cone": [(draw(37, 9, 9), sheets, 18.3, 35)],
        "project_cone_adjoint": [(draw(37, 35), sheets, 18.3, 37, 9)],
        "variation": [(draw(5, 37), 1, 0.5, 0.5), (draw(4, 5, 37), 1.5, 0.5, 0.5)],
        "backproject": [(draw(5, 2, 12), draw(5, 5) * fans, 37, 9.5)],
    }
    return [(getattr(ops, name)(*p), getattr(reference, name)(*p)) for p in problems[name]]
