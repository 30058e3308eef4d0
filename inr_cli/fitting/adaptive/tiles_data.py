"""Tiles, fitted to data as well as to equations, together with any unknown constants.

The equations are exact and the data are not. At first the data weigh much, so that the solution
finds them. Their weight then falls until their noise no longer bends the solution.
"""

import math

import torch

from inr_cli.fitting.adaptive.readouts import ReadoutFit
from inr_cli.fitting.adaptive.tiles import AdaptiveTiles
from inr_cli.fitting.driver import Errors, Step
from inr_cli.loop import Reason, State

FIRST_WEIGHT = 100.0  # over the root of the data's count
_DROP, _LEAST_WEIGHT = 10.0, 1e-6
_STEADY = 1.25  # a squared misfit that changes by a smaller factor in a round is noise
_STIFF = 20.0  # with a misfit of so many residuals, the equations have the upper hand
_MOST_UNEVEN = 100.0  # the weights of two channels
_HELD_STEPS = 3


class TilesWithData(AdaptiveTiles):
    most_steps = 30

    def __init__(self, fit: ReadoutFit) -> None:
        super().__init__(fit)
        self.trace = [fit.estimates.constants.tolist()]  # at the start, and after each round
        self.misfits = [math.inf]  # squared and unweighted, likewise
        self._first_weight = float(fit.estimates.data_weights.min())
        self._waits = bool(self.trace[0]) and any(own.term.kind == "data" for own in fit.terms)

    def solve(self) -> Step:
        """The constants wait for a few steps, as a flat start says nothing about them."""
        is_early = len(self.trace) == 1 and self.round_steps < _HELD_STEPS
        self.fit.holds_constants = self._waits and is_early
        return super().solve()

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        weight = float(self.fit.estimates.data_weights.min())
        self.trace.append(self.fit.estimates.constants.tolist())
        self.misfits.append(self.fit.loss.data / weight**2)
        is_open = errors.recent[-1] > self.setup.tolerance and not self.closing
        if not (is_open and self._may_fall(weight) and self._is_bent(errors, weight)):
            return super().refine(errors, spent)
        weights = weight / _DROP * self._precisions()
        self.fit.estimates = self.fit.estimates._replace(data_weights=weights)
        self.fit.converged = False
        errors.recent, self.counts = errors.recent[-1:], [len(self.fit.ridge)]
        return None

    def _may_fall(self, weight: float) -> bool:
        """Once all the data weigh no more than one tile's equations, they must keep that weight
        while they still lead the solution somewhere, as to a front that needs finer tiles."""
        before, now = self.misfits[-2:]
        is_steady = before / _STEADY < now < before * _STEADY
        is_heavy = weight > 2 * self._first_weight / FIRST_WEIGHT
        return weight > _LEAST_WEIGHT and (is_heavy or is_steady)

    def _is_bent(self, errors: Errors, weight: float) -> bool:
        """Whether the residual is owed to the data's pull, and not to tiles that are too coarse."""
        exact, data = self.fit.loss
        if data > exact:
            released = self.fit.linear_solution(self.fit.system(), with_misfit=False)
            if released.loss < exact / 2:
                return True
        # The solution still follows the noise, and finer tiles only let it follow more closely.
        is_following = 0 < data < _STIFF * exact and weight > self._first_weight / 1000
        was_split = bool(self.counts) and self.counts[-1] < len(self.fit.ridge)
        return is_following and was_split and errors.stalled(1, 3)

    def _precisions(self) -> torch.Tensor:
        """[channels], at least 1: each is weighed by the inverse of its own noise."""
        system = self.fit.system()
        noise = torch.zeros_like(system.scale)
        for own, factor in system.factors.items():
            if own.kind == "data":
                misfit = own.residuals[factor > 0].square().mean().sqrt()
                noise[own.term.samplers[0].channel] = misfit.clamp(min=own.term.term.noise)
        noise /= system.scale
        return (noise.max() / noise).clamp(max=_MOST_UNEVEN)

    def state_dict(self) -> State:
        own = {"trace": self.trace, "misfits": self.misfits}
        tensors = {name: torch.tensor(rows, dtype=torch.float64) for name, rows in own.items()}
        return super().state_dict() | tensors

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.trace, self.misfits = state["trace"].tolist(), state["misfits"].tolist()
