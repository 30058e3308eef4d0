"""A smooth signal, whose derivatives should be right between the samples too.

A network with the frequencies to match every sample ripples in proportion to what it fits, and a
step between two tiles becomes a spike unless it fades slowly. So networks of low frequencies go
first, on tiles that overlap widely, and the others fit only what is left. Nor do tiles fit
their blend: errors that cancel at the samples would not cancel in the slopes.
"""

import math
from dataclasses import replace

import torch

from inr_cli.fields import render
from inr_cli.fields.budget import largest
from inr_cli.fields.layout import Axis, Layout
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.fitting.fit import FitOptions, Fitted, fit
from inr_cli.fitting.plan import EXACT, Plan, with_budget
from inr_cli.fitting.settings import TiledSettings
from inr_cli.loop import Outcome
from inr_cli.solvers.scheduler import Goal
from inr_cli.terms.samples import GridSamples

_SMOOTH = 0.7  # fourth differences against first ones: 0.9 radians a pixel; a photo has 5
_MARGIN = 2.0  # samples
_LEAST_TILE, _PICTURE_TILE = 6, 16  # a thinner coarse tile would leave its curvature open
_SHARE, _BANDWIDTH, _STEPS = 0.2, 0.75, 20  # of the coarse level: budget, frequencies and steps
_READOUT, _DAMPING = 0.5, 0.05  # likewise
_WARM_STEPS = 4  # from an earlier coarse level
_SIZE_ALONE = 130  # the mean parameters of a tile that does not fit the blend
_USEFUL_SIZE = 36  # parameters of a coarse network
_LEAST_SIZE = 0.75  # of the mean network, where there is one level
_LEAST_SIDE, _PROBES = 8, 1 << 16  # samples: along an axis, and in the lines that judge it


def is_smooth(samples: GridSamples, shape: tuple[int, ...]) -> bool:
    """Along the axes that are long enough to tell. A line is fitted well enough in one level."""
    axes = [axis for axis, length in enumerate(shape) if length >= _LEAST_SIDE]
    if len(axes) < 2:
        return False
    stride = math.ceil((math.prod(shape) / _PROBES) ** (1 / (len(shape) - 1)))
    first = fourth = torch.zeros(())
    for axis in axes:
        lines = samples.part(
            tuple(slice(None, None, 1 if k == axis else stride) for k in range(len(shape)))
        )
        first = first + lines.diff(1, 1 + axis).square().mean()
        fourth = fourth + lines.diff(4, 1 + axis).square().mean()
    return bool(fourth < _SMOOTH**2 * first)


def fit_signal(plan: Plan, samples: GridSamples, options: FitOptions) -> Fitted:
    """`fit`. A smooth signal gets a coarse level, or on a tight budget only its wide overlap."""
    coarse, settings = options.earlier and options.earlier.coarse, options.settings
    shape = plan.layout.shape
    smooth = len(plan.ladder) > 1 and (bool(coarse) or is_smooth(samples, shape))
    if smooth and plan.blended:
        fixed = options.earlier or (isinstance(settings, TiledSettings) and settings.tile)
        plan = replace(plan if fixed else _larger(plan), blended=False)
    size = plan.networks[0].size
    if smooth and coarse:
        level = replace(plan, layout=coarse.layout, ladder=[coarse.banks[0].network])
        first = _coarse_level(level, samples, replace(options, earlier=coarse), _WARM_STEPS)
        # What is left has changed altogether, so its earlier networks are no help.
        coarse, options = first.field, replace(_after(first.outcome, options), earlier=None)
    elif smooth and not options.earlier:
        exact = EXACT * plan.layout.tile_samples
        if _coarse_tiles(plan)[1] < _USEFUL_SIZE:
            plan, options = _one_level(plan), _unguided(options)
        elif not (1 - _SHARE) * size <= exact < size:  # or it would cost the exact fit
            first = _coarse_level(_coarse_plan(plan, settings.model), samples, options, _STEPS)
            coarse, options = first.field, _after(first.outcome, options)
    if not coarse:
        return fit(plan, [samples], options)
    centres = [torch.arange(length).double() + 0.5 for length in shape]
    rendered = render.on_grid(replace(coarse, opponent=False), centres, options.compute)
    rest = samples.part(()) - options.compute.upload(rendered.movedim(-1, 0))
    if plan.ladder and not settings.model.width:
        plan = with_budget(plan, plan.budget - coarse.parameters)
    fitted = fit(plan, [GridSamples(rest, samples.weights)], options)
    fitted.field.coarse = coarse
    return fitted


def _larger(plan: Plan) -> Plan:
    """With tiles whose networks are large enough to do without their neighbours."""
    channels, axes = len(plan.networks), plan.layout.axes
    growth = (_SIZE_ALONE * channels * plan.layout.networks / plan.budget) ** (1 / len(axes))
    if growth <= 1:
        return plan
    sides = (math.ceil(axis.length / max(1, round(axis.count / growth))) for axis in axes)
    larger = (Axis.cut(a.length, side, a.margin) for a, side in zip(axes, sides, strict=True))
    return with_budget(replace(plan, layout=Layout(tuple(larger))), plan.budget)


def _overlapping(layout: Layout, least_tile: int = 1) -> Layout:
    axes = ((a.length, max(a.tile, least_tile), max(a.margin, _MARGIN)) for a in layout.axes)
    return Layout(tuple(Axis.cut(*axis) for axis in axes))


def _coarse_tiles(plan: Plan) -> tuple[Layout, int]:
    """And the parameters of each."""
    layout = _overlapping(plan.layout, _PICTURE_TILE if len(plan.layout.axes) == 2 else _LEAST_TILE)
    return layout, int(_SHARE * plan.networks[0].size * plan.layout.networks / layout.networks)


def _calmer(model: ModelSettings) -> ModelSettings:
    return model.model_copy(update={"bandwidth": _BANDWIDTH * model.bandwidth})


def _unguided(options: FitOptions, **more: float) -> FitOptions:
    """Low frequencies interpolate such a signal better than Lanczos does, above all at its ends."""
    solver = options.settings.solver.model_copy(update={"between": 0.0, **more})
    return replace(options, settings=options.settings.model_copy(update={"solver": solver}))


def _one_level(plan: Plan) -> Plan:
    """Without the smallest networks, which would be the roughest."""
    (plane, *rungs), least = plan.ladder, _LEAST_SIZE * plan.networks[0].size
    rungs = [Network(_calmer(r.settings), r.inputs, 1) for r in rungs if r.size >= least]
    return replace(plan, layout=_overlapping(plan.layout), ladder=[plane, *rungs])


def _after(spent: Outcome, options: FitOptions) -> FitOptions:
    """With what is left of the limits. Any limit allows a step."""
    steps, seconds = options.settings.steps, options.settings.time
    left = {
        "steps": steps and max(1, steps - spent.steps),
        "time": seconds and max(1e-9, seconds - spent.seconds),
    }
    return replace(options, settings=options.settings.model_copy(update=left))


def _coarse_plan(plan: Plan, model: ModelSettings) -> Plan:
    layout, size = _coarse_tiles(plan)
    # One layer: a narrow, deep network can make spikes between the samples.
    model = _calmer(model).model_copy(update={"depth": 1, "readout_scale": _READOUT})
    return replace(plan, layout=layout, ladder=[largest(model, len(layout.axes), 1, size)])


def _coarse_level(plan: Plan, samples: GridSamples, options: FitOptions, steps: int) -> Fitted:
    """It takes at most half of a limit, and no target stops it: slopes need more than values."""
    settings = options.settings
    own = {
        "steps": min(steps, math.ceil((settings.steps or 2 * steps) / 2)),
        "time": settings.time and settings.time / 2,
    }
    options = replace(
        options, settings=settings.model_copy(update=own), name="coarse level", goal=Goal()
    )
    return fit(plan, [samples], _unguided(options, damping=_DAMPING))
