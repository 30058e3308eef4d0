"""Whether a solution can be vouched for, and if not, why."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from inr_cli.equations import stability
from inr_cli.equations.checks import undefined_message
from inr_cli.equations.peaks import Peak
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.sampling import Validation
from inr_cli.equations.scaling import FASTEST
from inr_cli.equations.tree import Symbol
from inr_cli.loop import Outcome
from inr_cli.tasks.pde.plan import DEFAULT_SECONDS
from inr_cli.tasks.pde.solve import FAILED, Solution

ROUGH = 1e-3  # the relative residual, or error, above which a solve gets a warning
_NEAR = 0.2  # in local coordinates: the neighbourhood of a point
_MOST = 0.6  # of a squared residual: so much in one neighbourhood is called concentrated
_STILL_GAINING = 1.2  # the residual's fall over the last third of the steps
_FEW_STEPS = 40  # too few to tell a stall
_STIFF = 300.0  # decay times within one window
_BLOW_UP = 100.0  # times the first window's scale
_INDISTINCT = 30.0  # residuals: a solution that varies by fewer is a constant, for all we know
CONSTANT = (
    "A constant solves this problem, as far as the residual can tell. If you mean another "
    "solution, add a condition that rules the constant out and fixes the size."
)


@dataclass
class Verdict:
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None


@dataclass
class Evidence:
    problem: Problem
    solution: Solution
    validations: list[Validation]  # of each window, on fresh points
    peaks: list[Peak]

    @cached_property
    def residuals(self) -> dict[Equation, float]:
        return rms_residuals(self.validations)

    @cached_property
    def errors(self) -> Tensor | None:
        return self.solution.errors()

    def verdict(self) -> Verdict:
        equation, worst = max(self.residuals.items(), key=lambda e: (math.isnan(e[1]), e[1]))
        if self.solution.undefined or not math.isfinite(worst):
            return Verdict(failure=undefined_message(self.solution.undefined or equation))
        missed = [p for p in self.peaks if any(map(p.is_missed, self.solution.windows))]
        if missed:
            return Verdict(
                failure=f"The equation was not solved: {missed[0].text(self.problem)}, and the "
                "network did not resolve it. Widen it, or cut it out of the domain and give its "
                "flux as a condition on the hole."
            )
        if self.problem.discontinuities and worst <= FAILED:
            text = (
                f"{self.problem.discontinuities[0].text}, which a smooth network rounds off. The "
                "solution is inaccurate near any such jump, and the residual discounts those parts."
            )
            return Verdict([text])
        if worst <= ROUGH and not self.solution.is_lost:
            return self._amplified() or Verdict(self._constant(worst))
        fact = f"the residual of '{equation.label}' is still {worst:.2g} of the size of its terms."
        advice = self._advice(equation)
        if worst > FAILED or self.solution.is_lost:
            return Verdict(failure=f"The equation was not solved: {fact} {advice}")
        return self._amplified() or Verdict([f"The solution is rough: {fact} {advice}"])

    def _amplified(self) -> Verdict | None:
        if self.errors is None or self.errors.max() <= ROUGH:
            return None
        by_window, name = self.errors.amax(1), self.problem.variables[0]
        first = self.solution.windows[int((by_window > ROUGH).int().argmax())].window.problem.domain
        when = f" after {name} = {first.low[0]:.3g}" if by_window[0] <= ROUGH else ""
        text = (
            f"The equations amplify small errors, to an estimated {min(by_window.max(), 1):.1g} of "
            f"the solution{when}. They are unstable or chaotic there. Shorten the range of {name}, "
            "or lower --tolerance."
        )
        return Verdict(failure=text) if by_window.max() > FAILED else Verdict([text])

    def _constant(self, residual: float) -> list[str]:
        """0 solves many equations, and is seldom the solution that was meant."""
        for solved, validation in zip(self.solution.windows, self.validations, strict=True):
            symbols = [Symbol("unknown", k) for k in range(len(self.problem.unknowns))]
            values = solved.values(validation.samples[0].points.x, symbols).values()
            sizes = zip(values, solved.window.units.scale, strict=True)
            if any(value.std() > _INDISTINCT * residual * scale for value, scale in sizes):
                return []
        return [CONSTANT]

    def _advice(self, equation: Equation) -> str:
        cut = [o for o in self.solution.outcomes if o.reason in ("steps", "time", "interrupted")]
        if any(map(_was_gaining, cut)):
            return self._more(cut[-1])
        if jumps := self.problem.discontinuities:
            return f"{jumps[0].text}, and a network cannot carry a jump. Spread it, as with tanh."
        if self.peaks:
            return f"{self.peaks[0].text(self.problem)}. Widen it."
        if self.problem.is_marched_ode and (cause := self._ode_cause()):
            return cause
        if place := self._concentration(equation):
            return (
                f"Most of it lies near {place}. Look there for a corner, a front or conditions "
                "that disagree. For a thin layer, try --set model.depth=6."
            )
        return self._general_advice(equation)

    def _more(self, outcome: Outcome) -> str:
        if outcome.reason == "interrupted":
            return "It was interrupted. Run the same command again to go on."
        if outcome.reason == "steps":
            return "It was still falling. Allow more --steps."
        seconds = self.solution.plan.settings.time or DEFAULT_SECONDS
        return f"It was still falling. Allow more --time than {seconds:g} s."

    def _ode_cause(self) -> str | None:
        windows = [solved.window for solved in self.solution.windows]
        last, name = windows[len(self.solution.outcomes) - 1], self.problem.variables[0]
        domain, rates = last.problem.domain, stability.rates(last.problem, last.units)
        where = f"{name} = {domain.low[0]:.3g} and {domain.high[0]:.3g}"
        if rates.decay * 2 * domain.half[0] > _STIFF:
            return (
                f"The equations are stiff: between {where}, a part of the solution changes within "
                f"{1 / rates.decay:.1g}. Shorten the range, or use log({name}) as the variable."
            )
        if len(windows) > 1:
            sizes = zip(last.units.scale, windows[0].units.scale, strict=True)
            grown = any(now > _BLOW_UP * before for now, before in sizes)
            cause = "seems to blow up" if grown else "may blow up or change abruptly"
            return f"It fails between {where}, where the solution {cause}. End the range earlier."
        return None

    def _concentration(self, equation: Equation) -> str | None:
        """The point around which most of an equation's residual lies, if there is one."""
        squares, points = [], []
        for validation in self.validations:
            parts = zip(
                validation.problem.constraints,
                validation.samples,
                validation.residuals,
                strict=True,
            )
            for part, sample, residuals in parts:
                if equation in part.equations and part.place.dimension(self.problem.domain):
                    squares.append(residuals[part.equations.index(equation)].square().cpu())
                    points.append(sample.points.x.cpu())
        if not points:
            return None
        square, x = torch.cat(squares), torch.cat(points, 1)
        local = self.problem.domain.to_local(x)
        near = (local - local[:, square.argmax(), None]).norm(dim=0) < _NEAR
        if square[near].sum() < _MOST * square.sum():
            return None
        return self.problem.describe([float(f"{value:.2g}") for value in x[:, square.argmax()]])

    def _general_advice(self, equation: Equation) -> str:
        problem, units = self.problem, self.solution.windows[0].window.units
        fastest = max(range(problem.domain.axes), key=units.frequency.__getitem__)
        if units.frequency[fastest] >= FASTEST:
            return (
                f"The solution swings about {units.frequency[fastest] / math.pi:.0f} times or more "
                f"along {problem.variables[fastest]}. Shorten that range, or raise --params."
            )
        if problem.observations:
            return "The data may contradict the equations, or a first guess is too far off."
        if equation not in problem.equations and self.residuals[equation] > FAILED:
            return "Check that the conditions agree with each other and with the equations."
        split = ", or split t with --set windows=4" if problem.is_initial_value else ""
        return (
            f"It has stopped falling. If the problem has a smooth solution, raise --params{split}."
        )


def rms_residuals(validations: list[Validation]) -> dict[Equation, float]:
    """Each equation's root mean square over the windows, relative to the size of its terms."""
    by_label: dict[str, tuple[Equation, list[float]]] = {}
    for validation in validations:
        for equation in validation.problem.exact_equations:
            squares = by_label.setdefault(equation.label, (equation, []))[1]
            squares.append(validation.mean_squares[equation])
    return {e: math.sqrt(sum(squares) / len(squares)) for e, squares in by_label.values()}


def _was_gaining(outcome: Outcome) -> bool:
    losses = [loss for _, _, loss in outcome.history]
    return len(losses) < _FEW_STEPS or losses[2 * len(losses) // 3] > _STILL_GAINING * losses[-1]
