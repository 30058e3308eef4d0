"""Fit one slab: first without the held-out views, to score on them, and then with them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.fields import render
from inr_cli.fields.field import Field
from inr_cli.fitting.fit import FitOptions, Fitted, fit
from inr_cli.fitting.init import from_estimate
from inr_cli.loop import State, Trainer
from inr_cli.tasks.ct import baseline
from inr_cli.tasks.ct.scaled import ScaledScan, Views
from inr_cli.tasks.ct.slabs import Slab
from inr_cli.terms.base import Standardized, Term
from inr_cli.terms.priors import NonNegative, ProximalTerm, TotalVariation
from inr_cli.tomography.misfit import DATA_WEIGHT

_FIRST_SHARE = 0.4  # of the steps, or of the time, for the stage without the held-out views
_SECOND_RATE = 0.8  # of the first stage's
# The slope that counts as an edge follows the noise, lest that be spared too. Beyond the upper
# limit, thin and faint features would fade. Tuned on a clinical slice and a phantom.
_EDGE_IN_NOISE, _EDGES = 1.3, (0.01, 0.022)
_STRETCH = 1.5  # no ray crosses from slice to slice, so the prior does more there
_BURN_IN = 50
_ALL_STEPS_SIZE = 256  # a larger picture gets fewer steps in proportion, down to `fewest_steps`
_SLICES_AS_ONE = 4  # in that rule, a volume counts as a picture with a pixel for so many voxels


@dataclass
class SlabFit:
    scaled: ScaledScan
    slab: Slab
    tv_weight: float  # of the baseline
    weight: float  # of the field's prior
    time_share: float  # of the whole fit
    label: str  # ends the names of its stages
    trainer: Trainer

    def run(self) -> State:
        """The weights, the baselines, and each method's squared errors as `METHOD.KEY`."""
        scaled, steps = self.scaled, self._steps()
        first_steps = steps and round(_FIRST_SHARE * steps)
        # With --every, the unused views give the held-out error.
        validate = len(scaled.held_out.index) and not len(scaled.unused.index) and steps != 1
        scaled.rings[:] = False  # so that a slab does not depend on whether the last was resumed
        state: State = {}
        tv, init, share = None, None, 1.0
        if validate:
            baselines, tv = self._baselines(scaled.training, None)
            init = self.init(tv)
            fitted = self._fit(init, scaled.training, tv, first_steps, _FIRST_SHARE, warm=False)
            images = baselines | self._field(fitted.field, scaled.training)
            state |= self._errors("held_out_error", scaled.held_out, images)
            steps, share = steps and steps - fitted.outcome.steps, 1 - _FIRST_SHARE
        baselines, tv = self._baselines(scaled.used, tv)
        fitted = self._fit(init or self.init(tv), scaled.used, tv, steps, share, warm=bool(init))
        images = baselines | self._field(fitted.field, scaled.used)
        state |= self._errors("sinogram_error", scaled.used, images)
        if len(scaled.unused.index):
            state |= self._errors("held_out_error", scaled.unused, images)
        state |= {name: image for name, (image, _) in baselines.items()}
        best_step = fitted.extra["best_step"] + (first_steps or 0 if validate else 0)
        return state | {"theta": fitted.field.banks[0].theta, "best_step": torch.tensor(best_step)}

    def _steps(self) -> int | None:
        settings, size = self.scaled.settings, self.scaled.scan.geometry.size
        if settings.steps or settings.time:
            return settings.steps
        slices = self.scaled.scan.sinogram.shape[1]
        side = size * math.sqrt(max(1, slices / _SLICES_AS_ONE))
        most = settings.default_steps
        return min(most, max(settings.fewest_steps or most, int(most * _ALL_STEPS_SIZE / side)))

    def _core(self, array: Tensor) -> Tensor:
        return array[self.slab.core].clone() if self.scaled.settings.volume else array

    def _baselines(
        self, views: Views, earlier: Tensor | None
    ) -> tuple[dict[str, tuple[Tensor, Tensor]], Tensor]:
        """Each one's picture and offsets; and pixel TV's picture with the slab's halo."""
        misfit = self.scaled.misfit(views, self.slab.around)
        start = views.back_project(misfit.data) if earlier is None else earlier
        warm = earlier is not None
        tv = baseline.solve(self.scaled, misfit, start, self.tv_weight, self.trainer, warm)
        if not warm and self.scaled.find_rings(views, self.slab.around, tv):
            misfit = self.scaled.misfit(views, self.slab.around)
            tv = baseline.solve(self.scaled, misfit, tv, self.tv_weight, self.trainer, warm=True)
        offsets = misfit.offsets(tv)
        fbp = views.back_project(misfit.data - offsets)
        images = {"fbp": fbp, "tv": tv}
        return {name: (self._core(x), self._core(offsets)) for name, x in images.items()}, tv

    def init(self, estimate: Tensor) -> Standardized:
        """Each tile starts at its mean in pixel TV's picture."""
        scaled = self.scaled
        init = from_estimate(self.slab.plan, self._core(estimate)[None], scaled.settings.seed)
        init.support = scaled.support.bool().expand(self.slab.plan.layout.shape)
        return init

    def terms(self, views: Views, estimate: Tensor) -> list[Term]:
        settings, prior = self.scaled.settings, self.scaled.settings.prior
        rays = self.scaled.misfit(views, self.slab.rows, settings.ramp)
        rays.rows_per_step = settings.views_per_step
        rays.clipped = prior.non_negative
        terms: list[Term] = [rays]
        if self.weight:
            all_around = self.scaled.used.geometry.all_around
            edges = all_around if prior.edges is None else prior.edges
            edge = min(max(_EDGES[0], _EDGE_IN_NOISE * self.scaled.pixel_noise), _EDGES[1])
            variation = TotalVariation(self.weight, edges, prior.curvature, edge)
            variation.kernels = self.scaled.compute.kernels
            if settings.volume:
                core = self.slab.core
                variation.neighbours = estimate[None, : core.start], estimate[None, core.stop :]
                variation.stretch = _STRETCH
            terms.append(variation)
        if prior.non_negative:
            terms.append(NonNegative(DATA_WEIGHT))  # as steep as the measurements
        return terms

    def _fit(
        self,
        init: Standardized,
        views: Views,
        estimate: Tensor,
        steps: int | None,
        share: float,
        warm: bool,
    ) -> Fitted:
        """Trains `init` in place."""
        settings = self.scaled.settings
        rate = settings.solver.rate * (_SECOND_RATE if warm else 1)
        stage = {
            "steps": steps,
            "time": settings.time and settings.time * self.time_share * share,
            "solver": settings.solver.model_copy(update={"rate": rate}),
        }
        name = ("fit" if views is self.scaled.used else "validation") + self.label
        options = FitOptions(settings.model_copy(update=stage), self.scaled.compute, self.trainer)
        options.name, options.warm = name, warm
        terms = self.terms(views, estimate)
        if self.weight and not warm:
            terms.append(ProximalTerm(self._core(estimate)[None], _BURN_IN, DATA_WEIGHT))
            options.burn_in = _BURN_IN
        return fit(self.slab.plan, terms, options, init)

    def _field(self, field: Field, views: Views) -> dict[str, tuple[Tensor, Tensor]]:
        compute, misfit = self.scaled.compute, self.scaled.misfit(views, self.slab.rows)
        centres = [torch.arange(length).double() + 0.5 for length in field.layout.shape]
        image = (
            compute.upload(render.on_grid(field, centres, compute)[..., 0]) * self.scaled.support
        )
        image = image.clamp(min=0) if self.scaled.settings.prior.non_negative else image
        return {"field": (image, misfit.offsets(image))}

    def _errors(self, key: str, views: Views, images: dict[str, tuple[Tensor, Tensor]]) -> State:
        scaled, rows = self.scaled, self.slab.rows
        residuals = {name: scaled.residual(views, rows, *pair) for name, pair in images.items()}
        residuals["zero"] = scaled.sinogram(views, rows)
        return {f"{name}.{key}": value.square().sum() for name, value in residuals.items()}
