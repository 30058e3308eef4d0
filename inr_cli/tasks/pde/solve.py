"""The stages of a solve: one for each time window, and more passes if the first falls short."""

import math
from dataclasses import dataclass, field, replace

import torch

from inr_cli.equations import stability
from inr_cli.equations.problem import Equation, Problem
from inr_cli.equations.scaling import estimate
from inr_cli.equations.units import Units
from inr_cli.equations.window import Solved, Window
from inr_cli.fields.field import Bank
from inr_cli.kernels.compute import Compute
from inr_cli.loop import LossDisplay, Outcome, Trainer
from inr_cli.tasks.pde.descent import GradientLearner
from inr_cli.tasks.pde.inverse import InverseLearner, better_units
from inr_cli.tasks.pde.learner import CollocationLearner
from inr_cli.tasks.pde.plan import PdePlan, most_windows, plan, window_frequency

FAILED = 1e-2  # the relative residual above which a solve fails
_DISPLAY = LossDisplay("residual", "relative residual")
_ODE_SHRINK = 1e-3  # an ODE's unknown may get a scale so much smaller than in the window before
_ODE_ERROR = 10.0  # times the tolerance: with a larger error, an ODE is solved in more windows
_WORTH_A_PASS = 3.0  # the gain that makes yet more windows worth trying
_MOST_LOSSES = 2  # further passes that may fail before the solver gives up
_MOST_RESCALINGS = 6


@dataclass
class Solution:
    plan: PdePlan
    windows: list[Solved] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # of the windows that were trained
    undefined: Equation | None = None  # an equation whose residual was not finite
    weights: dict[str, float] = field(default_factory=dict)  # of the kinds of constraint
    trace: list[list[float]] = field(default_factory=list)  # the constants after each round

    @property
    def is_complete(self) -> bool:
        """Whether every window ended of its own accord."""
        return all(outcome.reason in ("target", "converged") for outcome in self.outcomes)

    @property
    def is_lost(self) -> bool:
        """Whether the last window that was trained leaves nothing to go on from."""
        stuck = (o.reason == "converged" and o.loss > FAILED for o in self.outcomes[-1:])
        return bool(self.undefined) or (
            self.windows[0].window.problem.domain.axes == 1 and any(stuck)
        )

    def errors(self) -> torch.Tensor | None:
        """See `stability.propagated_errors`. Only an ODE from its start has them."""
        problem = self.windows[0].window.problem
        if problem.is_marched_ode and stability.is_explicit(problem) and not self.is_lost:
            return stability.propagated_errors(self.windows)
        return None


class Solver:
    def __init__(self, problem: Problem, units: Units, compute: Compute, trainer: Trainer) -> None:
        self.problem, self.units, self.compute, self.trainer = problem, units, compute, trainer
        self.outcomes: list[Outcome] = []  # of all passes

    def solve(self, first: PdePlan) -> Solution:
        solution = self._march(first)
        if self.problem.parameters:
            return self._rescaled(solution)
        settings = first.settings
        may_split = settings.solver.name == "lm" and not (settings.windows or settings.steps)
        return self._refined(solution) if self.problem.is_marched_ode and may_split else solution

    def _march(self, chosen: PdePlan, given: Bank | None = None) -> Solution:
        solution, count = Solution(chosen), chosen.windows
        for index in range(count):
            window = self._window(index, count, solution.windows[-1] if index else None)
            first = given or chosen.first(index, window.units)
            if index and solution.is_lost:  # nothing later can be right
                flat = Bank(first.network, torch.zeros_like(first.theta))
                solution.windows.append(Solved.start(window, flat))
                continue
            learner = self._learner(window, chosen, first, chosen.settings.seed + index * 2**32)
            limits = chosen.limits(self.outcomes, count - index)
            name = f"window {index + 1}/{count}" if count > 1 else "solve"
            self.outcomes.append(self.trainer.run(learner, limits, name, _DISPLAY))
            solution.outcomes.append(self.outcomes[-1])
            solution.windows.append(learner.solved())
            solution.undefined = learner.undefined
            if isinstance(learner, InverseLearner):
                solution.weights, solution.trace = learner.weights(), learner.trace
        return solution

    def _learner(
        self, window: Window, chosen: PdePlan, first: Bank, seed: int
    ) -> CollocationLearner | GradientLearner:
        if chosen.settings.solver.name != "lm":
            return GradientLearner(window, chosen, first, seed)
        kind = InverseLearner if self.problem.is_inverse else CollocationLearner
        return kind(window, chosen, first, seed)

    def _window(self, index: int, count: int, earlier: Solved | None) -> Window:
        """Each window takes its units from its own start."""
        problem = self.problem.window(index, count)
        if count == 1:
            return Window(problem, self.units, self.compute)
        scale = [0.0] * len(problem.unknowns)
        if earlier:  # a PDE's units never shrink, or a window would resolve its start's errors
            share = _ODE_SHRINK if problem.domain.axes == 1 else 1
            scale = [share * size for size in earlier.window.units.scale]
        frequency = window_frequency(problem, self.units, count)
        least = replace(self.units, scale=scale, frequency=frequency)
        units = estimate(problem, earlier.left if earlier else None, least)
        return Window(problem, units, self.compute, earlier)

    def _refined(self, best: Solution) -> Solution:
        """An ODE can speed up or grow in ways that its start does not show."""
        settings, count = best.plan.settings, best.plan.windows
        error, losses = _error(best), 0
        while error > _ODE_ERROR * settings.tolerance and best.is_complete and not best.undefined:
            coarser = count
            count = min(count * (4 if error > FAILED else 2), most_windows(self.problem, settings))
            if count <= coarser:
                break
            finer = settings.model_copy(update={"windows": count})
            latest = self._march(plan(self.problem, self.units, finer, self.compute.device))
            before, error = error, _error(latest)
            if error <= before and latest.is_complete:
                best = latest
            losses += latest.is_lost
            is_futile = losses == _MOST_LOSSES if latest.is_lost else error * _WORTH_A_PASS > before
            if is_futile or not latest.is_complete:
                break
        return best

    def _rescaled(self, solution: Solution) -> Solution:
        """Go on in new units, for as long as the constants move far from their guesses."""
        for _ in range(_MOST_RESCALINGS):
            solved = solution.windows[0]
            window = (
                None if solution.undefined or not solution.is_complete else better_units(solved)
            )
            if window is None:
                break
            self.problem, self.units, trace = window.problem, window.units, solution.trace
            solution = self._march(solution.plan, solved.in_units(window.units))
            solution.trace = trace + solution.trace[1:]
        return solution


def _error(solution: Solution) -> float:
    if solution.is_lost:
        return math.inf
    errors = solution.errors()
    return max(o.loss for o in solution.outcomes) if errors is None else float(errors.max())
