"""What a layer needs from its activation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from inr_cli.fields.draws import Draws
from inr_cli.fields.jets import Jet
from inr_cli.kernels.backend import REFERENCE, Backend
from inr_cli.kernels.chain import ChainLayer

Parameters = dict[str, Tensor]  # each [networks, *shape, 1 or samples]


class Slot(NamedTuple):
    shape: tuple[int, ...]
    role: str = "activation"  # solvers scale their steps by role


class Glsl(NamedTuple):
    """An activation as shader code, for four neurons at a time."""

    expression: str  # a vec4, of the vec4s z0, z1, ... (one for each `fan_in`) and p0, p1, ...
    parameters: Sequence[Tensor] = ()  # each [networks, neurons or 1]
    functions: tuple[str, ...] = ()  # the definitions that it needs, in order
    normalized: bool = False  # a LayerNorm follows,
    affine: tuple[Tensor, Tensor] | None = None  # with this gain and bias [networks, neurons]


class Activation:
    """Maps [networks, neurons·fan_in, samples] to [networks, neurons·fan_out, samples]."""

    fan_in = 1
    fan_out = 1
    smooth = False  # `derivatives` are continuous, so it can solve a PDE
    factorable = True  # the Jacobian by its weights is an outer product for each sample
    chain: ChainLayer | None = None  # what it is to the fused tile step, if that knows it
    complex_input = False  # the linear map before it has complex weights

    def features(self, width: int) -> int:
        return width * self.fan_out

    def slots(self, width: int) -> dict[str, Slot]:
        """The learnable parameters of one network."""
        return {}

    def init(self, width: int, draws: Draws) -> Parameters:
        return {}

    def fold(self, weight: Tensor, p: Parameters) -> tuple[Tensor, Parameters]:
        """Move into the preceding weights whatever can be applied to them instead."""
        return weight, p

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        raise NotImplementedError

    def layer(self, weight: Tensor, h: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        """The linear map and then the activation, for a kernel that can fuse the two."""
        return self(kernels.affine(weight, h), p, kernels)

    def derivatives(self, z: Tensor, p: Parameters, order: int = 2) -> list[Tensor]:
        """The value and at least `order` derivatives, in differentiable torch. Autograd serves any
        elementwise activation; a formula is faster."""
        return by_autograd(lambda u: self(u, p, REFERENCE), z, order, tuple(p.values()))

    def glsl(self, p: Parameters) -> Glsl | None:
        """For parameters after `fold`. None: it has no shader."""
        return None

    def on_jet(self, z: Jet, p: Parameters) -> Jet:
        """The activation of a value together with its derivatives by the coordinates."""
        return z.chain(self.derivatives(z.value, p, z.order))


def by_autograd(
    function: Callable[[Tensor], Tensor], z: Tensor, order: int, parameters: Sequence[Tensor] = ()
) -> list[Tensor]:
    """An elementwise function's value and its first `order` derivatives."""
    tracked = torch.is_grad_enabled() and any(t.requires_grad for t in (z, *parameters))
    with torch.enable_grad():
        z = z if z.requires_grad else z.detach().requires_grad_()
        terms = [function(z)]
        for _ in range(order):
            if terms[-1].requires_grad:
                total = terms[-1].sum()
                terms += torch.autograd.grad(total, z, create_graph=True, materialize_grads=True)
            else:  # a polynomial's derivatives run out
                terms.append(torch.zeros_like(z))
    return terms if tracked else [term.detach() for term in terms]
