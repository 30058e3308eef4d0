"""Tiles, fitted to data as well as to equations, together with any unknown constants.

The equations are exact and the data are not. At first the data weigh much, so that the solution
finds them. Their weight then falls until their noise no longer bends the solution.
"""

import torch

from inr_cli.fitting.adaptive.readouts import ReadoutFit
from inr_cli.fitting.adaptive.tiles import AdaptiveTiles
from inr_cli.fitting.driver import Errors
from inr_cli.loop import Reason, State

FIRST_WEIGHT = 100.0  # over the root of the data's count
_DROP, _LEAST_WEIGHT = 10.0, 1e-6
_STIFF = 20.0  # with a misfit of so many residuals, the equations have the upper hand
_MOST_UNEVEN = 100.0  # the weights of two channels


class TilesWithData(AdaptiveTiles):
    most_steps = 30

    def __init__(self, fit: ReadoutFit) -> None:
        super().__init__(fit)
        self.trace = [fit.estimates.constants.tolist()]  # at the start, and after each round
        self._first_weight = float(fit.estimates.data_weights.min())

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        self.trace.append(self.fit.estimates.constants.tolist())
        weight = float(self.fit.estimates.data_weights.min())
        is_open = errors.recent[-1] > self.setup.tolerance and not self.closing
        if not (is_open and weight > _LEAST_WEIGHT and self._is_bent(errors, weight)):
            return super().refine(errors, spent)
        weights = weight / _DROP * self._precisions()
        self.fit.estimates = self.fit.estimates._replace(data_weights=weights)
        self.fit.converged = False
        errors.recent, self.counts = errors.recent[-1:], [len(self.fit.ridge)]
        return None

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
        return super().state_dict() | {"trace": torch.tensor(self.trace, dtype=torch.float64)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.trace = state["trace"].tolist()
