"""Fit one slab: first without the held-out views, to score on them, and then with them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from inr_cli.fields import render
from inr_cli.fields.field import Field
from inr_cli.fitting.fit import FitOptions, Fitted, fit
from inr_cli.fitting.holdout import held_out
from inr_cli.fitting.init import from_estimate
from inr_cli.loop import State, Trainer
from inr_cli.tasks.ct import baseline
from inr_cli.tasks.ct.scaled import HALO, ScaledScan, Views
from inr_cli.tasks.ct.slabs import Slab
from inr_cli.terms.base import Standardized, Term
from inr_cli.terms.priors import ProximalTerm
from inr_cli.tomography.geometry import Band, within
from inr_cli.tomography.misfit import DATA_WEIGHT

_FIRST_SHARE = 0.4  # of the steps, or of the time, for the stage without the held-out views
_SECOND_RATE = 0.8  # of the first stage's
# A short fit would not settle, unless it lasts so many times the momentum's memory, 1/(1 - β).
_MEMORIES, _LEAST_MOMENTUM = 9, 0.9
_BURN_IN = 50
# With --direct. Whole views would mostly show what no other view has seen, and not the noise.
_HELD_RAYS = 0.05
_ALL_STEPS_SIZE = 256  # a larger picture gets fewer steps in proportion, down to `fewest_steps`
_SLICES_AS_ONE = 4  # in that rule, a volume counts as a picture with a pixel for so many voxels


Images = dict[str, tuple[Tensor, Tensor]]  # by method: a picture of the band, and the bins' offsets


@dataclass
class _OneSlice(Term):
    """A term on a volume of one slice, for a field that has two axes."""

    term: Term

    @property
    def subsets(self) -> int:
        return self.term.subsets

    def on_grid(self, grid: Tensor, step: int | None) -> tuple[Tensor, Tensor]:
        loss, grad = self.term.on_grid(grid[:, None], step)
        return loss, grad[:, 0]


@dataclass
class SlabFit:
    """Pixels are solved on a band around the slab. The network takes its place among them."""

    scaled: ScaledScan
    slab: Slab
    tv_weight: float  # of the baseline
    weight: float  # of the field's prior
    time_share: float  # of the whole fit
    label: str  # ends the names of its stages
    trainer: Trainer

    def __post_init__(self) -> None:
        self.band = self.scaled.around(self.slab.slices)
        self.core = within(self.slab.slices, self.band.slices)

    def run(self) -> State:
        """The weights, the baselines, and each method's squared errors as `METHOD.KEY`."""
        scaled, steps = self.scaled, self._steps()
        first_steps = steps and round(_FIRST_SHARE * steps)
        # With --every, the unused views give the held-out error.
        validate = len(scaled.held_out.index) and not len(scaled.unused.index) and steps != 1
        validate = validate and not scaled.settings.direct  # it holds out rays instead
        scaled.rings[:] = False  # so that a slab does not depend on whether the last was resumed
        state: State = {}
        images: Images = {}
        init, share = None, 1.0
        if validate:
            images = self._baselines(scaled.training, images, first_steps)
            init = self.init(pixels := images["pixels"][0])
            fitted = self._fit(init, scaled.training, pixels, first_steps, _FIRST_SHARE, warm=False)
            images["field"] = self._field(fitted.field, scaled.training, pixels)
            state |= self._errors("held_out_error", scaled.held_out, images)
            steps, share = steps and steps - fitted.outcome.steps, 1 - _FIRST_SHARE
        images = self._baselines(scaled.used, images, steps)
        state |= {name: self._core(image).clone() for name, (image, _) in images.items()}
        pixels = images["pixels"][0]
        fitted = self._fit(init or self.init(pixels), scaled.used, pixels, steps, share, bool(init))
        images["field"] = self._field(fitted.field, scaled.used, pixels)
        state |= self._errors("sinogram_error", scaled.used, images)
        if len(scaled.unused.index):
            state |= self._errors("held_out_error", scaled.unused, images)
        best_step = fitted.extra["best_step"] + (first_steps or 0 if validate else 0)
        return state | {"theta": fitted.field.banks[0].theta, "best_step": torch.tensor(best_step)}

    def _steps(self) -> int | None:
        settings, size = self.scaled.settings, self.scaled.scan.geometry.size
        if settings.steps or settings.time:
            return settings.steps
        slices = len(self.scaled.scan.slices)
        side = size * math.sqrt(max(1, slices / _SLICES_AS_ONE))
        most = settings.default_steps
        return min(most, max(settings.fewest_steps or most, int(most * _ALL_STEPS_SIZE / side)))

    def _core(self, image: Tensor) -> Tensor:
        """The slab's part of the band, in the field's shape."""
        return image if self.scaled.flat else image[self.core].view(self.slab.plan.layout.shape)

    def _pasted(self, core: Tensor | float, image: Tensor) -> Tensor:
        self._core(image := image.clone())[...] = core
        return image

    def _baselines(self, views: Views, earlier: Images, steps: int | None) -> Images:
        scaled, band, weight = self.scaled, self.band, self.tv_weight
        misfit = scaled.misfit(views, band)
        start = earlier["tv"][0] if earlier else views.back_project(misfit.data, band)
        tv = baseline.solve(scaled, misfit, start, weight, self.trainer, warm=bool(earlier))
        if not earlier and scaled.find_rings(misfit, band.rows, tv):
            misfit = scaled.misfit(views, band)
            tv = baseline.solve(scaled, misfit, tv, weight, self.trainer, warm=True)
        offsets = misfit.offsets(tv)
        unchanged = not earlier and misfit.nuisance is None
        fbp = start if unchanged else views.back_project(misfit.data - offsets, band)
        start = earlier["pixels"][0] if earlier else tv
        pixels = baseline.solve_as_field(
            scaled, misfit, start, self.weight, self.trainer, steps or 0
        )
        own = pixels, misfit.offsets(pixels)
        return {"fbp": (fbp, offsets), "tv": (tv, offsets), "pixels": own}

    def init(self, estimate: Tensor) -> Standardized:
        """Each tile starts at its mean in the pixels' picture."""
        scaled = self.scaled
        init = from_estimate(self.slab.plan, self._core(estimate)[None], scaled.settings.seed)
        init.support = scaled.support.bool().expand(self.slab.plan.layout.shape)
        return init

    def terms(self, views: Views, estimate: Tensor, held: bool | None = None) -> list[Term]:
        """`held`: only the rays that are held out, or only the others."""
        scaled, slices = self.scaled, self.slab.slices
        rows = scaled.scan.geometry.rows_through(slices, scaled.scan.sinogram.shape[1])
        rays = scaled.misfit(views, Band(slices, rows), scaled.settings.ramp)
        if held is not None:
            count = rays.data.numel()
            chosen = held_out(count, math.ceil(_HELD_RAYS * count), scaled.settings.seed) == held
            kept = scaled.compute.upload(torch.from_numpy(chosen).float()).view_as(rays.data)
            rays.trust = kept if rays.trust is None else kept * rays.trust
        if scaled.scan.geometry.coupled:  # these rays cross the slab's neighbours too
            others = views.projector(Band(self.band.slices, rows))
            rays.data -= others.forward(self._pasted(0.0, estimate))
        neighbours = None
        if not scaled.flat:
            before, after = estimate[: self.core.start], estimate[self.core.stop :]
            neighbours = before[None, -HALO:], after[None, :HALO]
        terms = baseline.field_terms(scaled, rays, self.weight, neighbours)
        return terms if scaled.flat or scaled.settings.volume else list(map(_OneSlice, terms))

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
        momentum, second = settings.solver.betas
        if settings.steps:
            momentum = min(momentum, max(_LEAST_MOMENTUM, 1 - _MEMORIES / settings.steps))
        solver = {"rate": rate, "betas": (momentum, second)}
        stage = {
            "steps": steps,
            "time": settings.time and settings.time * self.time_share * share,
            "solver": settings.solver.model_copy(update=solver),
        }
        name = ("fit" if views is self.scaled.used else "validation") + self.label
        options = FitOptions(settings.model_copy(update=stage), self.scaled.compute, self.trainer)
        options.name, options.warm = name, warm
        if settings.direct and settings.validation:
            terms, options.held_out = (self.terms(views, estimate, held) for held in (False, True))
        else:
            terms = self.terms(views, estimate)
        if self.weight and not warm:
            terms.append(ProximalTerm(self._core(estimate)[None], _BURN_IN, DATA_WEIGHT))
            options.burn_in = _BURN_IN
        return fit(self.slab.plan, terms, options, init)

    def _field(self, field: Field, views: Views, estimate: Tensor) -> tuple[Tensor, Tensor]:
        compute, misfit = self.scaled.compute, self.scaled.misfit(views, self.band)
        centres = [torch.arange(length).double() + 0.5 for length in field.layout.shape]
        image = (
            compute.upload(render.on_grid(field, centres, compute)[..., 0]) * self.scaled.support
        )
        image = image.clamp(min=0) if self.scaled.settings.prior.non_negative else image
        image = self._pasted(image, estimate)
        return image, misfit.offsets(image)

    def _errors(self, key: str, views: Views, images: Images) -> State:
        """On the rows that are level with the slab."""
        scaled, band, own = self.scaled, self.band, within(self.slab.slices, self.band.rows)
        residuals = {name: scaled.residual(views, band, *pair) for name, pair in images.items()}
        residuals["zero"] = scaled.sinogram(views, band.rows) * scaled.measured(views, band.rows)
        squares = {name: x if scaled.flat else x[:, own] for name, x in residuals.items()}
        return {f"{name}.{key}": value.square().sum() for name, value in squares.items()}
