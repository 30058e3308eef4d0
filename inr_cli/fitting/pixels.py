"""Plain pixels in a field's place: the same terms, with no network.

That makes a classical method the same problem as ours, and so tells the prior's gain from the
network's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from inr_cli import loop
from inr_cli.loop import Limits, Trainer
from inr_cli.operators.sampling import Sampling
from inr_cli.solvers.pixels import Fista, ProjectedAdam
from inr_cli.terms.base import Term
from inr_cli.terms.rendered import total


@dataclass
class Pixels:
    start: Tensor  # [channels, *shape]
    fixed: Sampling | None = None  # what this measures of the start stays exactly so
    rate: float = 0.02  # Adam's first steps, which suit values of about 0..1

    def free(self, change: Tensor) -> Tensor:
        return self.fixed.null_space(change) if self.fixed else change


def fit_pixels(
    pixels: Pixels,
    terms: Sequence[Term],
    steps: int,
    trainer: Trainer | None = None,
    name: str = "pixels",
) -> Tensor:
    """The grid with the least sum of the terms: by Adam, or by FISTA if one is not smooth."""
    start, smooth = pixels.start, [term for term in terms if term.smooth]
    solver: Fista | ProjectedAdam
    if len(smooth) == len(terms):
        solver = ProjectedAdam(start, partial(total, terms), pixels.free, pixels.rate)
    else:
        (rough,) = (term for term in terms if not term.smooth)
        assert pixels.fixed is None, "a proximal step would not keep it"
        rate = 1 / sum(term.lipschitz(start) for term in smooth)
        # Momentum would add up the errors of subsets, so each step sees all the data.
        solver = Fista(start, lambda x, _: total(smooth, x, None), rough.prox(start, rate), rate)
    if trainer:
        trainer.aside(solver, Limits(steps), name)
    else:
        loop.run(solver, Limits(steps))
    return solver.grid
