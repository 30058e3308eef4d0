"""Fit to data as well as to the equations, together with any unknown constants.

The equations are exact and the data are not. At first the data weigh more, so that the solution
finds them. Once the misfit stops falling, what remains of it is taken for noise, and the data's
weight is lowered until that noise no longer bends the solution away from the equations.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from inr_cli.equations.collocation import Collocation
from inr_cli.equations.sampling import Validation
from inr_cli.equations.scaling import estimate
from inr_cli.equations.window import Solved, Window, size_of
from inr_cli.fields.field import Bank
from inr_cli.loop import State
from inr_cli.solvers.dense import damped_solver, linearize
from inr_cli.tasks.pde.learner import CollocationLearner
from inr_cli.tasks.pde.plan import PdePlan

_FIRST_WEIGHT, _LEAST_WEIGHT = 3.0, 1e-3  # of the data, against the equations
_DROP = 3.0  # of the weight, in one round
_TENSION = 0.25  # the share of the equations' residual that the pull of the noise may cause
_OVERFITTING = 0.5  # a larger weight lets the network follow the noise, which hides that pull
_STEADY = 0.05  # the misfit is noise once a round lowers it by less than this share
_SETTLED = 1e-4  # a constant has settled once a round moves it by less than this share
# Noise of this relative size makes a residual below the tolerance pointless; more, in proportion.
_HARMLESS_NOISE = 5e-5
_MOST_SLACK = 400.0  # keeps the default well below a residual that is called rough
_MISJUDGED = 10.0  # constants that change a residual's size by more call for new units
_ROUGHLY_SETTLED = 0.2  # enough to choose units by
_LEAST_CURVATURE = 1e-2  # of the typical one; a straight function must not get an infinite weight
_FREEDOM = 6.0  # an unknown function's roughness may cost as much as so many noisy values


class InverseLearner(CollocationLearner):
    def __init__(self, window: Window, plan: PdePlan, first: Bank, seed: int) -> None:
        super().__init__(window, plan, first, seed)
        self.values = sum(points.x.shape[1] for points in window.problem.observations.values())
        self.data_weight, self.smoothing = _FIRST_WEIGHT, 0.0
        self.misfits: list[float] = []  # after each round, relative to the unknowns' sizes
        self.trace = [self._constants()]  # at the start, and after each round

    def _constants(self) -> list[float]:
        return [float(value) for value in self.window.parameters(self.scalars).values()]

    @property
    def step_scale(self) -> Tensor:
        """The constants wait for one round, as a random network says nothing about them."""
        scale = super().step_scale
        if self.steps < self.settings.resample:
            scale[self.bank.network.size :] = 1e-30
        return scale

    def weights(self) -> dict[str, float]:
        return super().weights() | {"data": self.data_weight, "smoothness": self.smoothing}

    def _judge(self, validation: Validation) -> None:
        """The loss changes with the weights of its terms, so the latest round is kept."""
        if validation.undefined():
            return
        self.best, self.best_residual = self.current, validation.residual
        if self.problem is not None and self.steps % self.settings.resample == 0:
            self.misfits.append(validation.rms("data"))
            self.trace.append(self._constants())
            self._reweigh(validation)

    def _reweigh(self, validation: Validation) -> None:
        noise = self.misfits[-1]
        if not noise:
            return
        # Few data can be followed ever more closely. Then it is the residual that stops falling.
        is_stuck = self._record and validation.residual > (1 - _STEADY) * self._record[-1]
        is_noise = self._is_steady() or (is_stuck and self._has_settled(_STEADY))
        if is_noise and (self.data_weight > _OVERFITTING or self._tension() > _TENSION):
            self.data_weight = max(self.data_weight / _DROP, _LEAST_WEIGHT)
        # As in MacKay's evidence rule. It vanishes with the noise, so exact data are not smoothed.
        cost = self.data_weight * noise * math.sqrt(_FREEDOM / self.values)
        self.smoothing = cost / max(validation.rms("smoothness"), _LEAST_CURVATURE)

    def _tension(self) -> float:
        """The share of the equations' residual that a step would remove if the misfit were 0."""
        assert isinstance(self.problem, Collocation)
        at = self.linear or linearize(self.problem, self.theta, self.compute)
        is_soft = torch.zeros_like(at.residuals)
        rows = self.problem.by_constraint(torch.arange(len(is_soft), device=is_soft.device))
        for part, own in zip(self.window.problem.constraints, rows, strict=True):
            is_soft.index_fill_(0, own.flatten(), part.kind in ("data", "smoothness"))
        step = damped_solver(at, self.damping, self.step_scale)(at.residuals * is_soft)
        caused, whole = (
            (rows * (1 - is_soft)).norm() for rows in (at.jacobian @ step, at.residuals)
        )
        return float((caused / whole).nan_to_num())

    def _is_steady(self) -> bool:
        return len(self.misfits) > 1 and self.misfits[-1] >= (1 - _STEADY) * self.misfits[-2]

    def _has_settled(self, share: float) -> bool:
        pairs = zip(*self.trace[-2:], strict=True)
        return all(abs(now - before) <= share * abs(now) for before, now in pairs)

    def _is_done(self, residual: float) -> bool:
        has_arrived = len(self.trace) > 2 and self._has_settled(_ROUGHLY_SETTLED)
        if has_arrived and better_units(self.current):  # the next stage goes on in those
            return True
        tolerance, misfit = self.settings.tolerance, self.misfits[-1]
        if misfit <= tolerance:
            return residual <= tolerance
        slack = min(max(1, misfit / _HARMLESS_NOISE), _MOST_SLACK)
        settled = self._has_settled(max(_SETTLED, misfit / 2))
        return residual <= tolerance * slack and self._is_steady() and settled

    def _stalled(self, rounds: int, factor: float) -> bool:
        misfits = self.misfits
        gaining = len(misfits) > rounds and misfits[-1 - rounds] > factor * misfits[-1]
        return super()._stalled(rounds, factor) and not gaining

    def state_dict(self) -> State:
        numbers = [self.data_weight, self.smoothing, *self.misfits]
        return super().state_dict() | {
            "data": torch.tensor(numbers, dtype=torch.float64),
            "trace": torch.tensor(self.trace, dtype=torch.float64),
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.data_weight, self.smoothing, *self.misfits = state["data"].tolist()
        self.trace = state["trace"].tolist()


def better_units(solved: Solved) -> Window | None:
    """Units come from the first guesses. If those were far off, this has the fitted constants'."""
    window, guesses = solved.window, solved.window.problem.parameters
    fitted = dict(zip(guesses, map(float, window.parameters(solved.scalars).values()), strict=True))
    if all(0.5 < fitted[name] / size_of(guess) < 2 for name, guess in guesses.items()):
        return None
    problem = replace(window.problem, parameters=fitted)
    units = estimate(problem)
    ratios = (window.units.size(e) / units.size(e) for e in problem.exact_equations)
    if all(1 / _MISJUDGED < ratio < _MISJUDGED for ratio in ratios):
        return None
    return Window(problem, units, window.compute)
