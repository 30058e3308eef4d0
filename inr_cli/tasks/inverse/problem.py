"""An operator's data as terms, solved on pixels and then for a field."""

import math
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from inr_cli.errors import InputError
from inr_cli.fitting import inverse
from inr_cli.fitting.fit import FitOptions, Fitted, fit
from inr_cli.fitting.holdout import held_out
from inr_cli.fitting.init import from_estimate
from inr_cli.fitting.pixels import Pixels, fit_pixels
from inr_cli.fitting.plan import Plan
from inr_cli.fitting.search import best_weight
from inr_cli.kernels.compute import Compute
from inr_cli.loop import State, Trainer, prefixed, within
from inr_cli.operators.user import UserOperator
from inr_cli.tasks.inverse.task import InverseSettings
from inr_cli.terms.base import Term
from inr_cli.terms.losses import find_loss, l1
from inr_cli.terms.measured import Calibration, Measured
from inr_cli.terms.priors import ProximalTerm, TotalVariation

_FIRST_WEIGHT = 0.02
_TRUST = 100  # that guess knows nothing of the noise, so a held-out value counts as so many
_SEARCHES, _FAR = 3, 16  # a search that moves the weight this many times goes on from there
_PIXEL_RATE, _WARM_RATE = 0.05, 0.02
# For the operator's parameters, as shares of their size: from their first values, and later on.
_CALIBRATION_RATE, _WARM_CALIBRATION_RATE = 0.1, 0.02
_CALIBRATIONS, _SETTLED = 6, 0.05
_BURN_IN = 50


class Problem:
    """`known` are the data's finite values. Of them, `--holdout` makes some `scored`, which decide
    nothing. The others are `used`, and split again into `training` and `validation`."""

    def __init__(self, operator: UserOperator, settings: InverseSettings, compute: Compute) -> None:
        self.operator, self.settings, self.compute = operator, settings, compute
        self.known = ~operator.measured.isnan()
        self.scored = self._share(self.known, settings.holdout, settings.seed)
        self.used = self.known & ~self.scored
        self.validation = self._share(self.used, settings.validation, settings.seed + 1)
        self.training = self.used & ~self.validation
        if not self.training.any() or (settings.holdout and not self.scored.any()):
            count = int(self.known.sum())
            raise InputError(f"{count:,} measured value(s) are too few to fit and to hold out.")
        self.loss = find_loss(settings.loss, operator.measured.dtype)
        self._standardize()
        self.held = inverse.mere_scales(self.term, self.rough)

    def _standardize(self) -> None:
        """For the operator's parameters as they are."""
        term, self.rough = inverse.standardized(self.operator, self.used.float())
        self.term = replace(term, loss=self.loss)

    def _share(self, among: Tensor, share: float, seed: int) -> Tensor:
        among = among.cpu()
        chosen, count = torch.zeros_like(among), int(among.sum())
        chosen[among] = torch.from_numpy(held_out(count, int(share * count), seed))
        return self.compute.upload(chosen)

    def _data(self, part: Tensor, rate: float | None = None) -> Measured:
        """A part stands for all the data, so that a weight means the same with either."""
        weights = part * (float(self.used.sum()) / float(part.sum()))
        calibration = Calibration(self.operator.parameters, rate, self.held) if rate else None
        return replace(self.term, weights=weights, calibration=calibration)

    def _prior(self, weight: float) -> list[Term]:
        prior, colour = self.settings.prior, self.operator.channels == 3
        variation = TotalVariation(weight, prior.edges, prior.curvature, opponent=colour)
        variation.kernels = self.compute.kernels
        return [variation] if weight else []

    def parameters(self) -> State:
        return {name: p.detach().clone() for name, p in self.operator.parameters.items()}

    def _restore(self, parameters: State) -> None:
        for name, parameter in self.operator.parameters.items():
            parameter.detach().copy_(parameters[name])

    def _solve(
        self, part: Tensor, weight: float, start: Tensor, trainer: Trainer, trial: bool = False
    ) -> Tensor:
        cold = start is self.rough
        data = self._data(part, _CALIBRATION_RATE if cold else _WARM_CALIBRATION_RATE)
        pixels = Pixels(start, rate=_PIXEL_RATE if cold else _WARM_RATE)
        steps = math.ceil(self.settings.pixel_steps / (2 if trial else 1))
        name = f"pixels, weight {weight:.2g}"
        return fit_pixels(pixels, [data, *self._prior(weight)], steps, trainer, name)

    def calibrate(self, trainer: Trainer) -> None:
        """Parameters that start far off give the grid wrong units. So they are fitted under a weak
        prior, and the units found again, until they settle."""

        def work() -> State:
            for _ in range(_CALIBRATIONS):
                before = self.parameters()
                self._solve(self.used, _FIRST_WEIGHT / 10, self.rough, trainer, trial=True)
                self._standardize()
                moves = ((p - before[k]).norm() / p.norm() for k, p in self.parameters().items())
                if not any(move > _SETTLED for move in moves):
                    break
            return prefixed("operator", self.parameters())

        if self.operator.parameters:
            self._restore(within("operator", trainer.keep("calibration", work)))
            self._standardize()

    def _search(self, trainer: Trainer) -> tuple[float, Tensor]:
        """The weight with the least held-out error, and a solution near its own. Absolute errors
        count, or a few large values such as the centre of k-space would decide alone."""
        judge = replace(self._data(self.validation), loss=l1)
        weight, start = (
            _FIRST_WEIGHT,
            self._solve(self.training, _FIRST_WEIGHT, self.rough, trainer),
        )
        solved = {weight: (start, self.parameters())}

        def nearest(weight: float) -> Tensor:
            grid, parameters = solved[min(solved, key=lambda other: abs(math.log(other / weight)))]
            self._restore(parameters)
            return grid

        @cache
        def error(weight: float) -> float:
            grid = self._solve(self.training, weight, nearest(weight), trainer, trial=True)
            solved.setdefault(weight, (grid, self.parameters()))
            return 2 * math.log(float(judge.on_grid(grid, None)[0]) + 1e-30)

        trust = _TRUST * int(self.validation.sum())
        for _ in range(_SEARCHES):
            before, weight = weight, best_weight(error, weight, trust)
            if 1 / _FAR < weight / before < _FAR:
                break
        return weight, nearest(weight)

    def on_pixels(self, trainer: Trainer) -> tuple[float, Tensor]:
        """The prior's weight and the solution. The operator's parameters are left at theirs."""

        def work() -> State:
            weight, start = self.settings.prior.weight, self.rough
            if weight is None and self.validation.any():
                weight, start = self._search(trainer)
            weight = _FIRST_WEIGHT if weight is None else weight
            grid = self._solve(self.used, weight, start, trainer)
            parameters = prefixed("operator", self.parameters())
            return {"weight": torch.tensor(weight), "grid": grid, **parameters}

        found = trainer.keep("pixels", work)
        self._restore(within("operator", found))
        return float(found["weight"]), self.compute.upload(found["grid"])

    def terms(self, weight: float) -> list[Term]:
        return [self._data(self.used, _WARM_CALIBRATION_RATE), *self._prior(weight)]

    def for_field(self, plan: Plan, weight: float, pixels: Tensor, options: FitOptions) -> Fitted:
        """The same terms. The field is drawn towards the pixels in its first steps."""
        terms = [*self.terms(weight), ProximalTerm(pixels, _BURN_IN)]
        init = from_estimate(plan, pixels, self.settings.seed)
        return fit(plan, terms, replace(options, burn_in=_BURN_IN), init)

    def directly(self, plan: Plan, parameters: State, options: FitOptions) -> Fitted:
        """The data alone, from the operator's first `parameters`. One network takes only its
        mean and its spread from the rough solution."""
        self._restore(parameters)
        judges = [self._data(self.validation)] if self.validation.any() else []
        init = from_estimate(plan, self.rough, self.settings.seed)
        terms = [self._data(self.training, _CALIBRATION_RATE)]
        return fit(plan, terms, replace(options, held_out=judges), init)

    @torch.no_grad()
    def errors(self, grid: Tensor) -> dict[str, float]:
        """Relative, in L2."""
        data, parts = self.term.data, {"data_error": self.used, "held_out_error": self.scored}
        residual = self.term.predicted(grid) - data
        return {
            name: float((residual * part).norm() / (data * part).norm())
            for name, part in parts.items()
            if part.any()
        }
