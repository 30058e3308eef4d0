"""Giving an existing torch model learnable activations."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from inr_cli.nn import matching
from inr_cli.nn.modules import (
    FourierActivation,
    HermiteActivation,
    LearnableActivation,
    TropicalActivation,
)

TORCH_ACTIVATIONS = (
    nn.CELU, nn.ELU, nn.GELU, nn.Hardshrink, nn.Hardsigmoid, nn.Hardswish, nn.Hardtanh,
    nn.LeakyReLU, nn.LogSigmoid, nn.Mish, nn.PReLU, nn.ReLU, nn.ReLU6, nn.RReLU, nn.SELU,
    nn.Sigmoid, nn.SiLU, nn.Softplus, nn.Softshrink, nn.Softsign, nn.Tanh, nn.Tanhshrink,
    nn.Threshold,
)  # fmt: skip
TRANSFORMER_LAYERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
REACHES = (3.0, 4.0, 6.0)  # the first is taken beyond which the activation is nearly straight
STRAIGHT = 0.01
POOR_MATCH = 0.15  # an error above this is warned of; ReLU's corner costs a polynomial about 0.1


class Family(NamedTuple):
    make: Callable[..., LearnableActivation]  # of a degree, and `tails`
    degree_per_reach: float  # enough to match GELU within 0.01


FAMILIES = {
    "hermite": Family(HermiteActivation, 3.4),
    "fourier": Family(FourierActivation, 1.7),
    "tropical": Family(lambda degree, tails: TropicalActivation(degree, True, tails), 4.0),
}


class _Site(NamedTuple):
    name: str
    parent: nn.Module
    attribute: str
    activation: matching.Function
    like: Tensor  # the nearest weights, for their dtype and device


def replace_activations(
    model: nn.Module,
    family: str = "hermite",
    classes: type[nn.Module] | Iterable[type[nn.Module]] = (),
    *,
    degree: int | None = None,
    reach: float | None = None,
) -> int:
    """Swap each activation for a learnable one that starts out equal to it. Returns their number.

    `family` is "hermite", "fourier" or "tropical". Torch's own elementwise modules are found, and
    instances of `classes`. The series holds on ±reach, and straight lines continue it beyond.
    A module that is used in several places stays shared, and counts once.
    """
    if family not in FAMILIES:
        raise ValueError(f"Unknown family {family!r}. Use {', '.join(FAMILIES)}.")
    if degree is not None and degree < 1:
        raise ValueError(f"degree must be at least 1, not {degree}.")
    if reach is not None and not 0 < reach < math.inf:
        raise ValueError(f"reach must be above 0, not {reach}.")
    named = (classes,) if isinstance(classes, type) else tuple(classes)
    sites = list(_sites(model, TORCH_ACTIVATIONS + named))
    made: dict[Any, LearnableActivation] = {}
    for site in sites:  # all are matched before any is swapped, so an error changes nothing
        if _identity(site) not in made:
            made[_identity(site)] = _replacement(site, FAMILIES[family], degree, reach)
    for site in sites:
        setattr(site.parent, site.attribute, made[_identity(site)].train(site.parent.training))
    if sites:
        _mend_transformers(model)
    return len(made)


def parameter_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    """Groups for an optimiser, with no decay on the activations' coefficients.

    Decay would pull an activation towards the zero function.
    """
    learnable = (module for module in model.modules() if isinstance(module, LearnableActivation))
    exempt = {id(parameter) for module in learnable for parameter in module.parameters()}
    parameters = list(model.parameters())
    return [
        {"params": [p for p in parameters if id(p) not in exempt], "weight_decay": weight_decay},
        {"params": [p for p in parameters if id(p) in exempt], "weight_decay": 0.0},
    ]


def _identity(site: _Site) -> Any:
    """A plain function, such as F.relu, has no state that its users could share."""
    is_module = isinstance(site.activation, nn.Module)
    return id(site.activation) if is_module else (id(site.parent), site.attribute)


def _sites(model: nn.Module, classes: tuple[type[nn.Module], ...]) -> Iterator[_Site]:
    weights = (parameter for parameter in model.parameters() if parameter.is_floating_point())
    like: Tensor = next(weights, torch.empty(0))
    inside = None  # the name of the last activation, whose own children are left alone
    for name, module in model.named_modules(remove_duplicate=False):
        if inside and name.startswith(f"{inside}."):
            continue
        like = next((p for p in module.parameters(recurse=False) if p.is_floating_point()), like)
        if isinstance(module, nn.PReLU) and module.num_parameters > 1:
            warnings.warn(f"{name} has a slope for each channel, and was left alone.", stacklevel=3)
        elif name and isinstance(module, classes) and not isinstance(module, LearnableActivation):
            parent, _, attribute = name.rpartition(".")
            inside = name
            yield _Site(name, model.get_submodule(parent), attribute, module, like)
        elif isinstance(module, TRANSFORMER_LAYERS) and not isinstance(
            module.activation, nn.Module
        ):
            path = f"{name}.activation".lstrip(".")
            yield _Site(path, module, "activation", module.activation, module.linear1.weight)


def _replacement(
    site: _Site, family: Family, degree: int | None, reach: float | None
) -> LearnableActivation:
    function = site.activation
    if isinstance(function, nn.Module):
        function = copy.deepcopy(function).cpu().double().eval()
    _require_elementwise(site.name, function)
    if reach is None:
        reach = next((r for r in REACHES if _tail_error(function, r) < STRAIGHT), REACHES[-1])

    def matched(degree: int) -> LearnableActivation:
        return family.make(degree, tails=reach).to(site.like.dtype).match(function)

    module = matched(degree) if degree else _highest(matched, family.degree_per_reach * reach)
    z = torch.linspace(-2 * reach, 2 * reach, 801, dtype=torch.float64)
    with torch.no_grad():
        error = (module(z) - function(z.clone())).abs().max()
    if error > POOR_MATCH:
        warnings.warn(f"{site.name} is matched only within {error:.2g}.", stacklevel=3)
    return module.to(site.like.device)


def _highest(matched: Callable[[int], LearnableActivation], wanted: float) -> LearnableActivation:
    """The highest degree, up to `wanted`, that survives rounding to the model's dtype."""
    for degree in range(round(wanted), 1, -1):
        with suppress(ValueError):
            return matched(degree)
    return matched(1)


@torch.no_grad()
def _require_elementwise(name: str, function: matching.Function) -> None:
    z = torch.linspace(-3, 3, 12, dtype=torch.float64)
    problem = f"{name} is not a function of each number alone, so it cannot be matched."
    try:
        together = function(z.clone())
        alone = torch.cat([function(number.clone()) for number in z.split(1)])
    except (RuntimeError, TypeError, IndexError) as error:
        raise ValueError(problem) from error
    if together.shape != z.shape or not torch.allclose(together, alone):
        raise ValueError(problem)


@torch.no_grad()
def _tail_error(function: matching.Function, reach: float) -> float:
    """How far the function strays from its straight tails, out to ten times the reach."""
    sides = torch.tensor([[-1.0], [1.0]], dtype=torch.float64)
    z = sides * torch.linspace(reach, 10 * reach, 50, dtype=torch.float64)
    values = function(z.flatten().clone()).view_as(z)
    lines = values[:, :1] + matching.tail_slopes(function, reach)[:, None] * (z - z[:, :1])
    return (values - lines).abs().max().item()


def _mend_transformers(model: nn.Module) -> None:
    """Close two ways by which torch's transformers would go back to ReLU or GELU."""
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0  # its fused path for inference
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
        elif isinstance(module, nn.TransformerDecoderLayer):
            vars(module)["activation"] = module.activation  # a copy that lacks this takes ReLU
