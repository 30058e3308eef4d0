"""A smooth picture in two levels, so that its derivatives are right between the pixels too.

A network that matches every pixel needs frequencies up to the pixel pitch, and those ripple between
the pixels, by a tenth of the slope. So networks of low frequencies go first, and the exact ones
then fit only what is left.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from inr_cli.fields import render
from inr_cli.fields.budget import largest
from inr_cli.fitting.fit import FitOptions, Fitted, fit
from inr_cli.fitting.plan import EXACT, Plan, with_budget
from inr_cli.loop import Outcome
from inr_cli.solvers.scheduler import Goal
from inr_cli.terms.samples import GridSamples

_SMOOTH = 0.7  # fourth differences against first ones: 0.9 radians a pixel; a photo has 5
_SHARE, _BANDWIDTH, _STEPS = 0.2, 0.6, 20  # of the coarse level: budget, frequencies and steps
_LEAST_SIDE = 8


def is_smooth(planes: Tensor) -> bool:
    if min(planes.shape[1:]) < _LEAST_SIDE:
        return False
    sample = planes[:, :: 1 + planes.shape[1] // 256], planes.mT[:, :: 1 + planes.shape[2] // 256]
    first, fourth = (sum(rows.diff(n).square().mean() for rows in sample) for n in (1, 4))
    return bool(fourth < _SMOOTH**2 * first)


def fit_picture(plan: Plan, samples: GridSamples, options: FitOptions) -> Fitted:
    """`fit`, under a coarse level if the picture is smooth and there is room for an exact fit."""
    coarse, settings = options.earlier and options.earlier.coarse, options.settings
    ample = plan.networks[0].size * (1 - _SHARE) > EXACT * plan.layout.tile_samples
    if not options.earlier and ample and len(plan.ladder) > 1 and is_smooth(samples.values):
        first = _coarse_level(plan, samples, options)
        coarse, options = first.field, _after(first.outcome, options)
    if not coarse:
        return fit(plan, [samples], options)
    centres = [torch.arange(length).double() + 0.5 for length in plan.layout.shape]
    rendered = render.on_grid(replace(coarse, opponent=False), centres, options.compute)
    rest = samples.values - options.compute.upload(rendered.movedim(-1, 0))
    if plan.ladder and not settings.model.width:
        plan = with_budget(plan, plan.budget - coarse.parameters)
    fitted = fit(plan, [GridSamples(rest, samples.weights)], options)
    fitted.field.coarse = coarse
    return fitted


def _after(spent: Outcome, options: FitOptions) -> FitOptions:
    """With what is left of the limits. Any limit allows a step."""
    steps, seconds = options.settings.steps, options.settings.time
    left = {
        "steps": steps and max(1, steps - spent.steps),
        "time": seconds and max(1e-9, seconds - spent.seconds),
    }
    return replace(options, settings=options.settings.model_copy(update=left))


def _coarse_level(plan: Plan, samples: GridSamples, options: FitOptions) -> Fitted:
    """It takes at most half of a limit."""
    model = options.settings.model
    # One layer: the LayerNorm of a narrow, deep network can make spikes between the pixels.
    model = model.model_copy(update={"bandwidth": _BANDWIDTH * model.bandwidth, "depth": 1})
    network = largest(model, len(plan.layout.axes), 1, int(_SHARE * plan.networks[0].size))
    steps, seconds = options.settings.steps or 2 * _STEPS, options.settings.time
    own = {
        "steps": min(_STEPS, math.ceil(steps / 2)),
        "time": seconds and seconds / 2,
        "solver": options.settings.solver.model_copy(update={"guide_steps": 0}),
    }
    settings, goal = options.settings.model_copy(update=own), Goal(options.goal.overall)
    options = replace(options, settings=settings, name="coarse level", goal=goal)
    return fit(replace(plan, ladder=[network]), [samples], options)
