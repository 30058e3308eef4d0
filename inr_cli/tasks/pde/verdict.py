"""Whether a solution can be vouched for, and if not, why."""

import math
from dataclasses import dataclass, field

import torch

from inr_cli.equations.checks import undefined_message
from inr_cli.equations.peaks import Peak
from inr_cli.equations.places import Place
from inr_cli.equations.problem import Problem
from inr_cli.equations.scaling import FASTEST
from inr_cli.equations.tree import Symbol
from inr_cli.loop import Outcome
from inr_cli.tasks.pde.settings import PdeSettings
from inr_cli.tasks.pde.solution import DEFAULT_SECONDS, FAILED, ROUGH, Solution

_AMPLIFIED = 100.0  # an error of so many residuals is owed to the equations
_NEAR = 0.2  # in local coordinates: the neighbourhood of a point
_MOST = 0.6  # of a residual: so much in one neighbourhood is called concentrated
_STILL_GAINING = 1.2  # the residual's fall over the last third of the steps
_FEW_STEPS = 40  # too few to tell a stall
_INDISTINCT = 30.0  # residuals: a solution that varies by fewer is a constant, for all we know
_ROUNDING, _VANISHED = 1e-12, 1e-7  # of an unknown itself, and of its scale
_PROBES = 1024
CONSTANT = (
    "A constant solves this problem, as far as the residual can tell. If you mean another "
    "solution, add a condition that rules the constant out and fixes the size."
)
_MODES = (
    "A finer solve ends at a somewhat different solution. If this is an eigenvalue with several "
    "modes, as on a symmetric domain, any mixture of them is right."
)


@dataclass
class Verdict:
    warnings: list[str] = field(default_factory=list)
    failure: str | None = None


@dataclass
class Evidence:
    problem: Problem
    settings: PdeSettings
    solution: Solution
    peaks: list[Peak]
    is_trivial: bool  # whether a constant solves the problem
    is_unique: bool  # whether the spec seems to have one solution

    def verdict(self) -> Verdict:
        solution = self.solution
        label, worst = max(solution.residuals.items(), key=lambda e: (math.isnan(e[1]), e[1]))
        if solution.undefined or not math.isfinite(worst):
            return Verdict(failure=undefined_message(self.problem, solution.undefined or label))
        if missed := [p for p in self.peaks if any(map(p.is_missed, solution.solved))]:
            return Verdict(
                failure=f"The equation was not solved: {missed[0].text(self.problem)}, and it was "
                "not resolved. Widen it, or cut it out of the domain and give its flux as a "
                "condition on the hole."
            )
        if self.problem.discontinuities and worst <= FAILED and not solution.is_lost:
            text = (
                f"{self.problem.discontinuities[0].text}, which a smooth network rounds off. The "
                "solution is inaccurate near any such jump, and the residual discounts those parts."
            )
            return Verdict([text], (self._amplified() or Verdict()).failure)
        # In a slender domain, terms that nearly cancel leave a residual that does no harm.
        is_harmless = worst <= FAILED and solution.is_tiled and 0 < solution.error < ROUGH / 10
        if (worst <= ROUGH or is_harmless) and not solution.is_lost:
            return self._amplified() or Verdict(self._constant(worst) + self._other())
        fact = f"the residual of '{label}' is still {worst:.2g} of the size of its terms."
        advice = self._advice(label)
        if worst > FAILED or solution.is_lost:
            return Verdict(failure=f"The equation was not solved: {fact} {advice}")
        return self._amplified() or Verdict([f"The solution is rough: {fact} {advice}"])

    def _amplified(self) -> Verdict | None:
        errors, time = self.solution.errors, self.problem.domain.time
        # Where data stand in for conditions, it is their noise that limits the accuracy.
        is_noisy = self.problem.observations and not self.solution.is_tiled
        if (worst := self.solution.error) <= ROUGH or is_noisy:
            return None
        is_eigenproblem = self.problem.parameters and not self.problem.observations
        if is_eigenproblem and self.solution.residual <= ROUGH:
            return Verdict([_MODES])
        when, cause = "", "The problem is close to having no solution, or several."
        if time is not None and self.problem.is_initial_value:
            name, start = self.problem.variables[time], next(t for t, e in errors if e > ROUGH)
            when = f" after {name} = {start:.3g}" if errors[0][1] <= ROUGH else ""
            cause = (
                f"They are unstable or chaotic there. Shorten the range of {name}, "
                "or lower --tolerance."
            )
        text = (
            f"The equations amplify small errors, to an estimated {min(worst, 1):.1g} of the "
            f"solution{when}. {cause}"
        )
        if worst < _AMPLIFIED * self.solution.residual:
            advice = self._advice(
                max(self.solution.residuals, key=self.solution.residuals.__getitem__)
            )
            text = f"The solution is rough: its error is an estimated {worst:.1g}. {advice}"
        return Verdict(failure=text) if worst > FAILED and self.is_unique else Verdict([text])

    def _other(self) -> list[str]:
        text = (
            f"There seems to be another solution, in which {self.solution.other}. "
            "Give a 'guess' near the one that you mean."
        )
        return [text] if self.solution.other else []

    def _constant(self, residual: float) -> list[str]:
        """0 solves many equations, and is seldom the solution that was meant."""
        symbols = [Symbol("unknown", k) for k in range(len(self.problem.unknowns))]
        for solved in self.solution.solved:
            x = Place().sample(solved.window.problem.domain, _PROBES, 0).x
            values = torch.stack(list(solved.values(x, symbols).values()))
            least = _INDISTINCT * residual * values.new_tensor(solved.window.units.scale)
            if self.solution.is_tiled:  # whose residual is relative to the variation itself
                vanished = (
                    _VANISHED * self.is_trivial * values.new_tensor(solved.window.units.scale)
                )
                least = (_ROUNDING * values.abs().amax(1)).maximum(vanished)
            if (values.std(1) > least).any():
                return []
        return [CONSTANT]

    def _advice(self, label: str) -> str:
        solution = self.solution
        cut = [o for o in solution.outcomes if o.reason in ("steps", "time", "interrupted")]
        if cut and solution.is_tiled and solution.cause:
            return self._more(cut[-1], solution.cause)
        if any(solution.is_tiled or _was_gaining(outcome) for outcome in cut):
            return self._more(cut[-1], "It was still falling.")
        if solution.is_tiled:
            return solution.cause or self._concentration(label) or self._general_advice(label)
        if jumps := self.problem.discontinuities:
            return f"{jumps[0].text}, and a network cannot carry a jump. Spread it, as with tanh."
        if self.peaks:
            return f"{self.peaks[0].text(self.problem)}. Widen it."
        return solution.cause or self._concentration(label) or self._general_advice(label)

    def _more(self, outcome: Outcome, state: str) -> str:
        if outcome.reason == "interrupted":
            return "It was interrupted. Run the same command again to go on."
        if outcome.reason == "steps":
            return f"{state} Allow more --steps."
        return f"{state} Allow more --time than {self.settings.time or DEFAULT_SECONDS:g} s."

    def _concentration(self, label: str) -> str | None:
        """The point around which most of an equation's residual lies, if there is one."""
        if not (spread := self.solution.spread(label)):
            return None
        x, amount = spread
        local = self.problem.domain.to_local(x)
        near = (local - local[:, amount.argmax(), None]).norm(dim=0) < _NEAR
        if not amount[near].sum() > _MOST * amount.sum():
            return None
        place = self.problem.describe([float(f"{value:.2g}") for value in x[:, amount.argmax()]])
        deeper = "" if self.solution.is_tiled else " For a thin layer, try --set model.depth=6."
        return (
            f"Most of it lies near {place}. Look there for a corner, a front or conditions that "
            f"disagree.{deeper}"
        )

    def _general_advice(self, label: str) -> str:
        problem, units = self.problem, self.solution.solved[0].window.units
        fastest = max(range(problem.domain.axes), key=units.frequency.__getitem__)
        larger = "" if self.solution.is_tiled else ", or raise --params"
        if units.frequency[fastest] >= FASTEST:
            return (
                f"The solution has about {2 * units.frequency[fastest] / math.pi:.0f} half-periods "
                f"or more along {problem.variables[fastest]}. Shorten that range{larger}."
            )
        if problem.observations:
            return "The data may contradict the equations, or a first guess is too far off."
        is_condition = all(equation.label != label for equation in problem.equations)
        if self.solution.residuals[label] > FAILED and (is_condition or self.solution.is_tiled):
            start = "" if problem.linear else " If they do, give a 'guess' near the solution."
            return f"Check that the conditions agree with each other and with the equations.{start}"
        if self.solution.is_tiled:
            return "Finer tiles do not lower it. The problem may be ill-conditioned, or not smooth."
        split = ", or split t with --set windows=4" if problem.is_initial_value else ""
        return (
            f"It has stopped falling. If the problem has a smooth solution, raise --params{split}."
        )


def _was_gaining(outcome: Outcome) -> bool:
    losses = [loss for _, _, loss in outcome.history]
    return len(losses) < _FEW_STEPS or losses[2 * len(losses) // 3] > _STILL_GAINING * losses[-1]
