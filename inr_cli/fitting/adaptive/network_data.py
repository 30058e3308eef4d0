"""One network, fitted to data as well as to equations, together with any unknown constants.

The equations are exact and the data are not. At first the data weigh more, so that the solution
finds them. Once the misfit stops falling, what remains of it is taken for noise, and the data's
weight is lowered until that noise no longer bends the solution away from the equations.
"""

import math

import torch

from inr_cli.fitting.adaptive.network import GrowingNetwork, Sampled, Schedule
from inr_cli.fitting.driver import Errors, Step
from inr_cli.loop import Reason, State
from inr_cli.solvers.dense import damped_solver, linearize
from inr_cli.terms.collocation import Collocation, Trained
from inr_cli.terms.local import SOFT, Kind

_FIRST_WEIGHT, _LEAST_WEIGHT = 3.0, 1e-3  # of the data, against the equations
_DROP = 3.0  # of the weight, in one round
_TENSION = 0.25  # the share of the equations' residual that the pull of the noise may cause
_OVERFITTING = 0.5  # a larger weight lets the network follow the noise, which hides that pull
_STEADY = 0.05  # the misfit is noise once a round lowers it by less than this share
_SLOW = 0.25  # or by less than this, while the residual does not fall at all
_SETTLED = 1e-4  # a constant has settled once a round moves it by less than this share
# Noise of this relative size makes a residual below the tolerance pointless; more, in proportion.
_HARMLESS_NOISE = 5e-5
_MOST_SLACK = 400.0  # keeps the default well below a residual that is called rough
_ROUGHLY_SETTLED = 0.2  # enough to choose units by
_LEAST_CURVATURE = 1e-2  # of the typical one; a straight function must not get an infinite weight
_FREEDOM = 6.0  # an unknown function's roughness may cost as much as so many noisy values


class NetworkWithData(GrowingNetwork):
    def __init__(self, problem: Sampled, schedule: Schedule, first: Trained, seed: int) -> None:
        super().__init__(problem, schedule, first, seed)
        self.data_weight, self.smoothing = _FIRST_WEIGHT, 0.0
        self.misfits: list[float] = []  # after each round, relative to the unknowns' sizes
        self.trace = [self._constants().tolist()]  # at the start, and after each round

    def _constants(self) -> torch.Tensor:
        return self.problem.frame.constants(self.dense.scalars)

    def weights(self) -> dict[Kind, float]:
        return super().weights() | {"data": self.data_weight, "smoothness": self.smoothing}

    def solve(self) -> Step:
        """The constants wait for one round, as a random network says nothing about them."""
        self.dense.holds_scalars = self.dense.steps < self.schedule.round_steps
        return super().solve()

    def keep(self, error: float, best: float) -> bool:
        """The loss changes with the weights of its terms, so the latest round is kept."""
        if is_kept := not self.validation.undefined():
            self.best = self.current
        return is_kept

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        if not self.undefined:
            self.misfits.append(self.validation.rms("data"))
            self.trace.append(self._constants().tolist())
            if self.misfits[-1]:
                self._reweigh(errors, self.misfits[-1])
        return super().refine(errors, spent)

    def _reweigh(self, errors: Errors, noise: float) -> None:
        rows = self.dense.problem
        assert isinstance(rows, Collocation)
        # Few data can be followed ever more closely. Then it is the residual that stops falling.
        is_stuck = len(errors.recent) > 1 and errors.recent[-1] > (1 - _STEADY) * errors.recent[-2]
        is_slow = self._has_settled(_STEADY) or self._is_steady(_SLOW)
        is_noise = self._is_steady(_STEADY) or (is_stuck and is_slow)
        if is_noise and (self.data_weight > _OVERFITTING or self._tension(rows) > _TENSION):
            self.data_weight = max(self.data_weight / _DROP, _LEAST_WEIGHT)
        # As in MacKay's evidence rule. It vanishes with the noise, so exact data are not smoothed.
        values = sum(len(term.share) for term in rows.terms if term.kind == "data")
        cost = self.data_weight * noise * math.sqrt(_FREEDOM / values)
        self.smoothing = cost / max(self.validation.rms("smoothness"), _LEAST_CURVATURE)

    def _tension(self, rows: Collocation) -> float:
        """The share of the equations' residual that a step would remove if the misfit were 0."""
        dense = self.dense
        at = dense.linear or linearize(rows, dense.theta, dense.compute)
        is_soft = torch.zeros_like(at.residuals)
        numbers = rows.by_term(torch.arange(len(is_soft), device=is_soft.device))
        for term, own in zip(rows.terms, numbers, strict=True):
            is_soft.index_fill_(0, own.flatten(), term.kind in SOFT)
        step = damped_solver(at, dense.damping, dense.step_scale)(at.residuals * is_soft)
        caused, whole = ((own * (1 - is_soft)).norm() for own in (at.jacobian @ step, at.residuals))
        return float((caused / whole).nan_to_num())

    def _is_steady(self, share: float) -> bool:
        return len(self.misfits) > 1 and self.misfits[-1] >= (1 - share) * self.misfits[-2]

    def _has_settled(self, share: float) -> bool:
        pairs = zip(*self.trace[-2:], strict=True)
        return all(abs(now - before) <= share * abs(now) for before, now in pairs)

    def is_done(self, residual: float) -> bool:
        has_arrived = len(self.trace) > 2 and self._has_settled(_ROUGHLY_SETTLED)
        if has_arrived and self.problem.is_misjudged(self._constants()):
            return True  # the next stage goes on in other units
        tolerance, misfit = self.schedule.tolerance, self.misfits[-1]
        if misfit <= tolerance:
            return residual <= tolerance
        slack = min(max(1, misfit / _HARMLESS_NOISE), _MOST_SLACK)
        settled = self._has_settled(max(_SETTLED, misfit / 2))
        return residual <= tolerance * slack and self._is_steady(_STEADY) and settled

    def is_stalled(self, errors: Errors, rounds: int, gain: float) -> bool:
        misfits = self.misfits
        gaining = len(misfits) > rounds and misfits[-1 - rounds] > gain * misfits[-1]
        return errors.stalled(rounds, gain) and not gaining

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
