"""Fit a shape's signed distance, on tiles or with one network."""

import math
from typing import NamedTuple

import numpy as np
import torch

from inr_cli.errors import InputError
from inr_cli.fields.budget import largest, smallest
from inr_cli.fields.draws import Draws
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.init import initialize
from inr_cli.fields.layout import Layout
from inr_cli.fitting.distance.levels import DistanceLevels, LevelDriver
from inr_cli.fitting.distance.samples import Box, Shape, for_one_network
from inr_cli.fitting.distance.settings import DistanceSettings
from inr_cli.fitting.fit import FitOptions, fit
from inr_cli.fitting.plan import Plan
from inr_cli.fitting.settings import over_budget
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, LossDisplay, Trainer
from inr_cli.terms.base import Standardized
from inr_cli.terms.samples import PointSamples

_SINGLE_BUDGET, _SINGLE_DETAIL = 30_000, 0.03  # parameters; radii
_SAMPLES_A_WEIGHT, _SAMPLES = 12, (60_000, 2_000_000)
_PASSES, _TYPICAL = 12, 0.25  # over the samples; the size of a distance, in radii


class FittedDistance(NamedTuple):
    field: Field  # in radii, at the box's positions
    extra: dict[str, int]  # more keys for the report


def check_model(settings: DistanceSettings) -> None:
    network = smallest(settings.model, 3, 1)
    if settings.params and network.size > settings.params:
        raise over_budget(network.size, settings.params, settings.model)
    if not settings.single and (settings.solver.name != "lm" or not network.factorable):
        raise InputError(
            "A shape's tiles need a model that solver.name=lm can train. Use --single."
        )


def fit_distance(
    shape: Shape, box: Box, settings: DistanceSettings, compute: Compute, trainer: Trainer
) -> FittedDistance:
    if settings.single:
        return _single(shape, box, settings, FitOptions(settings, compute, trainer, passes=_PASSES))
    levels = DistanceLevels(shape, box, settings, compute)
    driver, limits = LevelDriver(levels, settings.tolerance), Limits(settings.steps, settings.time)
    trainer.run(driver, limits, display=LossDisplay("error", "mean error (radii)"))
    driver.finish()
    assert levels.field is not None
    return FittedDistance(levels.field, {})


def _single(
    shape: Shape, box: Box, settings: DistanceSettings, options: FitOptions
) -> FittedDistance:
    model, upload = settings.model, options.compute.upload
    network = largest(model, 3, 1, settings.params or _SINGLE_BUDGET)
    count = int(np.clip(_SAMPLES_A_WEIGHT * network.size, *_SAMPLES))
    drawn = for_one_network(shape, box, count, _SINGLE_DETAIL, np.random.default_rng(settings.seed))
    positions, values, root_weight = (upload(column.float()) for column in drawn)
    omega = values.new_full((1, 1), model.omega or model.bandwidth * math.sqrt(network.width))
    theta = initialize(network, Draws(settings.seed, upload(torch.zeros(1).long())), omega)
    field = Field(Layout.cut(box.shape, None), [Bank(network, theta)])
    init = Standardized(field, values.new_zeros(1, 1), values.new_full((1, 1), _TYPICAL))
    samples = PointSamples(positions.T, values[None], root_weight.square())
    fitted = fit(Plan(field.layout, [network]), [samples], options, init)
    return FittedDistance(fitted.field, fitted.extra)
