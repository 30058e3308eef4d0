"""Fit a small network to each channel of each picture of a set."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.errors import InputError
from inr_cli.fields.budget import largest
from inr_cli.fields.draws import Draws
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.init import initialize
from inr_cli.fields.layout import Layout, mesh
from inr_cli.fields.network import Network
from inr_cli.fitting.fit import FitOptions
from inr_cli.fitting.plan import too_large
from inr_cli.fitting.settings import FieldSettings, over_budget
from inr_cli.solvers.sets import SetLearner, SignalSet

_USUAL_STEPS = 30
_PER_VALUE, _USUAL_SIZES = 0.5, (40, 1000)  # without `params`: a network's, and their bounds
_PITCH = 1.75  # radians a sample: the top frequency of a network with a parameter for each
_BLACK, _CONTRAST = 0.25, 0.25  # the networks' 0 and 1, as shares of the values' range


@dataclass
class FittedSet:
    start: Field  # of every item
    weights: Tensor  # [items, channels·parameters], for as many as were fitted
    errors: Tensor  # [items, 2]: the mean squared error, and that of a flat colour


def plan_network(shape: tuple[int, ...], channels: int, settings: FieldSettings) -> Network:
    samples, (least, most) = math.prod(shape), _USUAL_SIZES
    budget = settings.params or channels * min(max(int(_PER_VALUE * samples), least), most)
    network = largest(settings.model, len(shape), 1, budget // channels)
    if channels * network.size > (settings.params or math.inf):
        raise over_budget(channels * network.size, budget, settings.model)
    if not network.factorable:
        raise InputError(f"This {settings.model.name} network cannot fit a set. Use lrnn or siren.")
    if too_large(network, samples):
        raise InputError(
            f"A picture of {samples:,} pixels with {network.size:,} parameters a channel is too "
            "large for one small network. Lower --params or shrink the pictures, or use "
            "'inrfit image', which cuts them into tiles."
        )
    return network


def _start(network: Network, shape: tuple[int, ...], seed: int, device: torch.device) -> Bank:
    """It depends on no picture, so that shards, and sets for training and testing, share it."""
    settings = network.settings
    pitch = _PITCH * settings.bandwidth * min(1, network.size / math.prod(shape)) ** 0.5
    omega = torch.tensor([[settings.omega or pitch * side / 2 for side in shape]])
    return Bank(network, initialize(network, Draws(seed, torch.arange(1)), omega).to(device))


def fit_set(
    network: Network,
    shape: tuple[int, ...],
    read: Callable[[int, int], Tensor],
    extent: tuple[float, float],
    limits: tuple[float, float] | None,
    options: FitOptions,
) -> FittedSet:
    """`shape` is (items, *sides, channels), and `extent` the values' lowest and their span."""
    count, *sides, channels = shape
    settings, compute, layout = options.settings, options.compute, Layout.cut(tuple(sides), None)
    points = torch.stack(mesh([axis.local(0, axis.centres())[None] for axis in layout.axes]), 1)
    offset, scale = extent[0] + _BLACK * extent[1], _CONTRAST * extent[1]
    data = SignalSet(count, channels, compute.upload(points.float()), read, offset, scale, limits)
    start, steps = _start(network, layout.shape, settings.seed, compute.device), settings.steps
    learner = SetLearner(start, data, steps or _USUAL_STEPS, settings.solver, compute)
    settings = settings.model_copy(update={"steps": learner.steps})
    FitOptions(settings, compute, options.trainer, display=options.display).run(learner, 0)
    theta = network.rescaled(start.theta.cpu(), torch.tensor([[scale]]), torch.tensor([[offset]]))
    field = Field(layout, [Bank(network, theta) for _ in range(channels)])
    return FittedSet(field, **learner.state_dict())
