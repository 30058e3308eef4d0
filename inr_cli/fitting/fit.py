"""Fit a planned field to terms, with whichever solver the settings name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from inr_cli import loop
from inr_cli.errors import InputError
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.whole import WholeNetwork
from inr_cli.fitting import warm
from inr_cli.fitting.cost import Forecast, require_memory
from inr_cli.fitting.init import from_samples, init_tiles
from inr_cli.fitting.plan import EXACT, Plan
from inr_cli.fitting.settings import FieldSettings, LossSettings
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Learner, Limits, LossDisplay, Outcome, Trainer
from inr_cli.solvers.allocation import expected_errors
from inr_cli.solvers.blending import BlendingLearner
from inr_cli.solvers.dense import DenseLearner, Stacked
from inr_cli.solvers.descent import DescentLearner, Mean
from inr_cli.solvers.scheduler import Goal, Ladder, TileScheduler
from inr_cli.solvers.tiles import TileLearner
from inr_cli.solvers.validated import ValidatedDescent
from inr_cli.terms.base import Standardized, Term
from inr_cli.terms.between import Between
from inr_cli.terms.blend import Blend
from inr_cli.terms.patches import Patches
from inr_cli.terms.rendered import Rendered
from inr_cli.terms.samples import Samples

# Without `steps` or `time`. Levenberg-Marquardt on a tight budget never stops improving.
_MOST_MARQUARDT_STEPS = 100
_FEWEST_DESCENT_STEPS = 500
_BLOW_UP, _RECOVERED = 10.0, 0.5  # times the first loss
_WARM = 0.1  # of the usual first damping: earlier weights are near a minimum
_FEWEST_TO_JUDGE = 30  # steps


@dataclass
class FitOptions:
    """How to fit, and for how long. The loss that it sees is the terms' sum, per value."""

    settings: FieldSettings
    compute: Compute
    trainer: Trainer | None = None  # None: no progress and no checkpoints
    goal: Goal = field(default_factory=Goal)
    display: LossDisplay = field(default_factory=LossDisplay)
    passes: float = 0  # descent: over the data, without `steps` or `time`
    name: str = "fit"  # of the stage
    warm: bool = False  # the weights are trained already, so the loss need not fall far
    burn_in: int = 0  # descent: first steps under a `ProximalTerm`, whose loss says little
    earlier: Field | None = None  # whose weights to start from; see `warm.in_units`
    held_out: Sequence[Term] = ()  # descent: data that only choose the weights, and when to stop

    def run(
        self, learner: Learner, usual_steps: int, watch: Callable[[Outcome], None] | None = None
    ) -> Outcome:
        steps, seconds = self.settings.steps, self.settings.time
        limits = Limits(steps if steps or seconds else usual_steps, seconds)
        if self.trainer is None:
            return loop.run(learner, limits)
        return self.trainer.run(learner, limits, self.name, self.display, watch)


@dataclass
class Fitted:
    field: Field
    outcome: Outcome
    extra: dict[str, int]  # more keys for the report


def fit(
    plan: Plan, terms: Sequence[Term], options: FitOptions, init: Standardized | None = None
) -> Fitted:
    """Terms are in the banks' channels: see `Plan.planes`. Without `init`, the first must be
    samples, which then give the initial weights."""
    first, marquardt = terms[0], options.settings.solver.name == "lm"
    if init is None:
        assert isinstance(first, Samples)
        if marquardt and len(terms) == 1 and first.separable and plan.networks[0].outputs == 1:
            return _by_tiles(plan, first, options)
        init = from_samples(plan, first, options.settings.seed)
    if options.earlier:
        init, options = warm.for_descent(options.earlier, init), replace(options, warm=True)
    if not marquardt:
        return _by_descent(init, terms, options)
    if plan.layout.networks * len(plan.networks) > 1 or not all(term.dense for term in terms):
        raise InputError("This fit couples its tiles, so it needs solver.name=soap or adam.")
    return _by_dense_marquardt(init, terms, options)


def _values(init: Standardized, terms: Sequence[Term]) -> int:
    if isinstance(terms[0], Samples):
        values, weights = terms[0].values, terms[0].weights
        return values.numel() if weights is None else int(weights.expand_as(values).count_nonzero())
    return math.prod(init.field.layout.shape) * init.field.channels


def tile_learner(plan: Plan, samples: Samples, options: FitOptions) -> TileLearner:
    patches, settings = samples.patches(plan.layout), options.settings
    moments = torch.stack([patches.mean, patches.spread.square(), patches.mass])
    mean, variance, mass = moments.flatten(1).cpu().numpy()
    goal = options.goal.for_tiles(mean, variance)
    ladder = _ladder(plan, patches, options.compute)
    steps = settings.solver
    if options.earlier:
        steps = steps.model_copy(update={"guide_steps": 0, "damping": _WARM * steps.damping})
    between = Between(patches) if steps.between else None
    guide_steps = steps.guide_steps if between else 0
    scheduler = TileScheduler(variance * mass, mass.astype(float), ladder, goal, guide_steps)
    require_memory(samples.values.numel(), scheduler.parameters, int(mass.sum()) * plan.blended)
    init = partial(init_tiles, patches, settings.seed)
    if options.earlier:
        units = (moment.reshape(-1, 1) for moment in (patches.mean, patches.spread))
        earlier = warm.WarmTiles(options.earlier, *units)
        scheduler.keep(earlier.sizes())
        init = partial(earlier.init, init)
    parts = plan.ladder, patches, init, scheduler, steps, options.compute, between
    if plan.blended:
        return BlendingLearner(Blend(patches), settings.steps, *parts)
    return TileLearner(*parts)


def _ladder(plan: Plan, patches: Patches, compute: Compute) -> Ladder:
    sizes, exact = [network.size for network in plan.ladder], int(EXACT * patches.size) + 1

    def curves(tiles: torch.Tensor) -> np.ndarray:
        if len(sizes) == 1:
            return np.zeros((len(tiles), 1), np.float32)
        power = patches.cosine_power(tiles).cpu().numpy()
        return expected_errors(power, sizes, exact, plan.blended).astype(np.float32)

    every = np.concatenate(compute.each(curves, patches.chunks))
    return Ladder(np.array(sizes), np.array(sizes) >= exact, every, plan.budget)


def _by_tiles(plan: Plan, samples: Samples, options: FitOptions) -> Fitted:
    learner = tile_learner(plan, samples, options)
    trainer, values = options.trainer, samples.values.numel()
    forecast = Forecast(learner, values, trainer.say) if trainer else None
    outcome = options.run(learner, _MOST_MARQUARDT_STEPS, forecast)
    return Fitted(Field(plan.layout, learner.banks(), plan.opponent), outcome, {})


def _objective(init: Standardized, terms: Sequence[Term], options: FitOptions) -> Mean:
    settings, compute = options.settings, options.compute
    own = [term.objective(init, settings.solver.batch, settings.seed, compute) for term in terms]
    objectives = [objective for objective in own if objective]
    if on_grid := [term for term, objective in zip(terms, own, strict=True) if not objective]:
        objectives.append(Rendered(on_grid, init, compute))
    return Mean(objectives, _values(init, terms))


def descent_learner(
    init: Standardized, terms: Sequence[Term], options: FitOptions
) -> DescentLearner:
    settings, banks, total = options.settings, init.field.banks, _objective(init, terms, options)
    squares = not isinstance(settings, LossSettings) or settings.loss == "l2"
    learner: DescentLearner
    if options.held_out:
        judge = _objective(init, options.held_out, options)
        learner = ValidatedDescent(banks, total, judge, settings.solver, options.compute)
    else:
        target = options.goal.overall if squares else -math.inf
        learner = DescentLearner(banks, total, settings.solver, options.compute, target)
    learner.others = {key: value for term in terms for key, value in term.state().items()}
    learner.warm, learner.burn_in = options.warm, options.burn_in
    return learner


def _by_descent(init: Standardized, terms: Sequence[Term], options: FitOptions) -> Fitted:
    learner = descent_learner(init, terms, options)
    if isinstance(network := init.field.banks[0].network, WholeNetwork) and network.remark:
        options.compute.notice(network.remark)
    steps = math.ceil(options.passes * learner.objective.batches)
    outcome = options.run(learner, max(_FEWEST_DESCENT_STEPS, steps))
    field, best_step = init.folded(learner.finish()), int(learner.best_step)
    if outcome.reason in ("steps", "time") and _diverged(outcome, best_step, options):
        outcome.reason = "diverged"
    return Fitted(field, outcome, {"best_step": best_step})


def _diverged(outcome: Outcome, best_step: int, options: FitOptions) -> bool:
    """The loss ends near its start or above it, having blown up or been lowest early on. The
    second is how a network of bounded activations diverges, but also how a fit of noisy data
    converges after a burn-in."""
    losses = [loss for _, _, loss in outcome.history]
    if options.warm or losses[-1] <= _RECOVERED * losses[0]:
        return False
    early = outcome.steps >= _FEWEST_TO_JUDGE and best_step < outcome.steps / 4
    return (early and not (options.burn_in or options.held_out)) or max(losses) > _BLOW_UP * losses[
        0
    ]


def _by_dense_marquardt(init: Standardized, terms: Sequence[Term], options: FitOptions) -> Fitted:
    init = replace(init, offset=init.offset.double(), scale=init.scale.double())
    (bank,), compute = init.field.banks, options.compute
    problem = Stacked([term.least_squares(init, compute) for term in terms], _values(init, terms))
    learner = DenseLearner(
        Bank(bank.network, bank.theta.to(torch.float64)), options.settings.solver, compute, problem
    )
    outcome = options.run(learner, _MOST_MARQUARDT_STEPS)
    return Fitted(init.folded([learner.bank]), outcome, {})
