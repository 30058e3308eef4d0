"""From a signal's shape and a parameter budget to a layout and its networks."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from inr_cli.errors import InputError
from inr_cli.fields.budget import largest, smallest
from inr_cli.fields.field import opponent_matrix
from inr_cli.fields.layout import Layout
from inr_cli.fields.models import find_model
from inr_cli.fields.network import Network, linear_network
from inr_cli.fields.settings import ModelSettings
from inr_cli.fitting.settings import SampledSettings, over_budget

SINGLE_BUDGET = 200_000  # the papers' size, and the most that --single takes unasked
_OVERPARAMETERIZED = 2.0  # parameters a value; from here up, every value can be matched
EXACT = 1.5  # parameters for each of a tile's samples, above which it can be matched exactly
_QUICKLY_EXACT = 2.25  # and with these, in a few steps
_NEARLY_EXACT = 60  # dB; a higher target needs such networks
_AMPLE = 4  # more only add rounding errors
_RUNG_RATIO = 1.18  # in parameters, at least
_MOST_UNEQUAL = 6  # the largest tile's parameters, over the mean
_FEWEST_VALUES = 256  # a smaller signal still gets the network of one whole tile
_USEFUL_SIZE = 96  # parameters; tiles grow until each network has this many
_THRIFTY_SIZE = 44  # the same where Levenberg-Marquardt spends all of a tight budget
# Of a picture's tiles: for descent, for such a budget, and where the time to a target counts. An
# exact tile's 121 samples nearly fill four vectors.
_SIDE, _THRIFTY_SIDE, _TARGET_SIDE, _EXACT_SIDE = 16, 14, 12, 11
_LARGEST_SYSTEM, _LARGEST_JACOBIAN = 4096, 1 << 27  # of one tile: in rows, and in entries
_LARGEST_TILE = 1 << 16


@dataclass(frozen=True)
class Plan:
    layout: Layout
    networks: list[Network]  # one for each channel, or one for all of them
    opponent: bool = False
    # Levenberg-Marquardt gives each tile one of these in place of `networks`, within the budget.
    ladder: list[Network] = field(default_factory=list)
    budget: int = 0
    blended: bool = False  # its tiles end by fitting their blend; see `solvers.blending`

    def planes(self, values: np.ndarray, device: torch.device) -> Tensor:
        """A signal [*shape, channels] as the banks' outputs [channels, *shape]."""
        planes = torch.from_numpy(values).float().movedim(-1, 0)
        if self.opponent:
            planes = planes.clone(memory_format=torch.contiguous_format)
            planes[:3] = torch.tensordot(opponent_matrix(), planes[:3], 1)
        return planes.to(device)


def plan(
    shape: tuple[int, ...],
    channels: int,
    colour: bool,
    settings: SampledSettings,
    layout: Layout | None = None,
) -> Plan:
    """`layout` is for a task that cuts its own tiles."""
    values = math.prod(shape) * channels
    allowance = settings.params_per_value * max(values, _FEWEST_VALUES * channels)
    model = settings.model
    colour = colour and settings.loss == "l2"  # any other is meant for the signal's own channels
    if "resolution" in find_model(model).reads:
        model = model.model_copy(update={"resolution": min(max(shape), settings.tile or math.inf)})
    if settings.single:
        budget = settings.params or int(min(max(allowance, 4000), SINGLE_BUDGET))
        network = largest(model, len(shape), channels, budget)
        if network.size > (settings.params or math.inf):
            raise over_budget(network.size, budget, model)
        whole = Plan(Layout.cut(shape, None), [network], ladder=[network])
        return _checked(whole, settings)
    budget = settings.params or int(allowance)
    marquardt = settings.solver.name == "lm"
    shares = _shares(channels, colour and not marquardt, budget / values)
    layout = layout or _layout(shape, model, settings, min(shares) * budget, budget / values)
    networks = _networks(model, len(shape), shares, budget // layout.networks)
    needed = layout.networks * sum(network.size for network in networks)
    if needed > (settings.params or math.inf):
        raise over_budget(needed, budget, model, ", or --tile" if settings.tile else "")
    chosen = _checked(Plan(layout, networks, colour, budget=max(budget, needed)), settings)
    if not marquardt:
        return chosen
    blended = blends(budget / values, settings) and any(axis.overlap for axis in layout.axes)
    return replace(chosen, ladder=_ladder(model, chosen), blended=blended)


def with_budget(chosen: Plan, budget: int) -> Plan:
    """The same tiles for Levenberg-Marquardt, with fewer parameters."""
    model = chosen.networks[0].settings.model_copy(update={"width": None})
    count, axes = len(chosen.networks), len(chosen.layout.axes)
    equal = largest(model, axes, 1, budget // (count * chosen.layout.networks))
    smaller = replace(chosen, networks=[equal] * count, budget=budget)
    return replace(smaller, ladder=_ladder(model, smaller))


def _ladder(model: ModelSettings, chosen: Plan) -> list[Network]:
    """A plane, and then ever wider networks up to one that fits a tile exactly. A width that the
    user gave is every tile's."""
    equal, axes = chosen.networks[0], len(chosen.layout.axes)
    if model.width:
        return [equal]
    samples = chosen.layout.tile_samples
    size = min(equal.size, max(_AMPLE * samples, _USEFUL_SIZE))
    if equal.size <= EXACT * samples:
        affordable = min(_MOST_UNEQUAL * equal.size, _LARGEST_SYSTEM, _LARGEST_JACOBIAN // samples)
        size = max(size, min(int(_QUICKLY_EXACT * samples), affordable, chosen.budget))
    top = largest(model, axes, 1, size)
    rungs = [top]
    for width in range(top.width - 1, smallest(model, axes, 1).width - 1, -1):
        network = Network(top.settings.model_copy(update={"width": width}), axes, 1)
        if network.size <= min(rungs[0].size / _RUNG_RATIO, EXACT * samples):
            rungs.insert(0, network)
    return [linear_network(axes), *rungs]


def _shares(channels: int, colour: bool, per_value: float) -> list[float]:
    """On a tight budget, brightness gets most: the colour differences hold little detail."""
    weights = [1.0] * channels
    if colour and per_value < _OVERPARAMETERIZED:
        weights[:3] = [2.0, 0.5, 0.5]
    return [weight / channels for weight in weights]


def _wants_the_most(settings: SampledSettings) -> bool:
    return (settings.target_psnr or math.inf) > _NEARLY_EXACT


def _exact(per_value: float, settings: SampledSettings) -> bool:
    return per_value > EXACT and _wants_the_most(settings)


def blends(per_value: float, settings: SampledSettings) -> bool:
    """Whether Levenberg-Marquardt is to make the most of a tight budget."""
    return settings.solver.name == "lm" and _wants_the_most(settings) and per_value <= EXACT


def margin_for(axes: int, per_value: float, settings: SampledSettings) -> float:
    """A cross-fade that reaches a sample makes an exact network match that too, at a high price.
    Tiles that end by fitting their blend gain from a wide one."""
    if settings.margin is not None:
        return settings.margin
    if _exact(per_value, settings):
        return 0.5
    return 1.5 if blends(per_value, settings) and axes > 1 else 1.0


def _layout(
    shape: tuple[int, ...],
    model: ModelSettings,
    settings: SampledSettings,
    least_budget: float,
    per_value: float,
) -> Layout:
    margin = margin_for(len(shape), per_value, settings)
    if settings.tile:
        return Layout.cut(shape, settings.tile, margin)
    # The cost of a step per value grows with the square of a tile's samples, but a larger network
    # uses its parameters better. A window is chosen so that with its margins it is 128 or 256.
    tile, useful = 120 if per_value >= _OVERPARAMETERIZED else 248, 40
    if len(shape) == 2:
        side, useful = _first_side(per_value, settings)
        tile = side**2 // min(side, *shape)
    wanted = max(useful, smallest(model, len(shape), 1).size)
    while True:
        layout = Layout.cut(shape, tile, margin)
        enough = least_budget / layout.networks >= wanted or (model.width and not settings.params)
        if enough or layout.networks == 1 or tile ** len(shape) > _LARGEST_TILE / 2:
            return layout
        tile = math.ceil(tile * 1.2)


def _first_side(per_value: float, settings: SampledSettings) -> tuple[int, int]:
    """A picture's smallest tiles, and the parameters up to which they grow."""
    if settings.solver.name != "lm":
        return _SIDE, _USEFUL_SIZE
    if _exact(per_value, settings):
        return _EXACT_SIDE, _USEFUL_SIZE
    if blends(per_value, settings):
        return _THRIFTY_SIDE, _THRIFTY_SIZE
    return _TARGET_SIDE, _USEFUL_SIZE


def _networks(model: ModelSettings, axes: int, shares: list[float], budget: int) -> list[Network]:
    """The small shares are spent first, and what they leave over goes to a larger one."""
    by_share: dict[float, Network] = {}
    left, share_left = budget, sum(shares)
    for share in sorted(set(shares)):
        count = shares.count(share)
        by_share[share] = largest(model, axes, 1, int(left * share / share_left + 1e-6))
        left, share_left = left - count * by_share[share].size, share_left - count * share
    return [by_share[share] for share in shares]


def too_large(network: Network, samples: int) -> bool:
    """For Levenberg-Marquardt."""
    return (
        min(samples, network.size) > _LARGEST_SYSTEM or samples * network.size > _LARGEST_JACOBIAN
    )


def _checked(chosen: Plan, settings: SampledSettings) -> Plan:
    if settings.solver.name != "lm":
        return chosen
    network = max(chosen.networks, key=lambda network: network.size)
    samples = network.outputs * math.prod(axis.tile for axis in chosen.layout.axes)
    if not network.factorable:
        raise InputError(
            f"Levenberg-Marquardt cannot train this {network.settings.name} network. "
            "Use --single with its default solver, or --set solver.name=soap."
        )
    if too_large(network, samples):
        raise InputError(
            f"A tile of {samples:,} samples with {network.size:,} parameters is too large for "
            "Levenberg-Marquardt. Lower --tile or --params, or use --single."
        )
    return chosen
