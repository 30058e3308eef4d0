"""For a solve on one network, what the settings leave open: its size, windows and points."""

import math
from dataclasses import dataclass
from functools import partial

import torch

from inr_cli.equations.places import Place, is_convex
from inr_cli.equations.problem import Problem
from inr_cli.equations.scaling import FASTEST, SLOWEST
from inr_cli.equations.stability import rates
from inr_cli.equations.units import Scaling
from inr_cli.equations.window import Window, first_guess
from inr_cli.errors import InputError
from inr_cli.fields import budget
from inr_cli.fields.field import Bank
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.fitting.adaptive.growth import Growth, ladder, widened
from inr_cli.fitting.adaptive.network import Schedule, projected
from inr_cli.fitting.adaptive.readouts import Function
from inr_cli.fitting.settings import over_budget
from inr_cli.kernels.compute import Compute
from inr_cli.tasks.pde.settings import PdeSettings

FIRST_SIZE, LAST_SIZE = 450, 2000  # parameters of one network, for Levenberg-Marquardt
_ODE_SIZES = (200, 800)  # the same for a window of an ODE, which can be shortened instead
_MOST_DENSE = 20_000  # parameters; J alone is then 6 GB
_DESCENT_SIZE, _DESCENT_POINTS = 8000, 1024
MOST_WINDOWS = 64  # that are chosen without being asked for
_WINDOW_FREQUENCY = 15.0  # along t, in a window's own coordinates: about five periods
# Exponents. A start that grows by more than e to the first is lost in one network's errors, so it
# gets a window, with its own units, for each growth by e to the second.
_LARGE_GROWTH, _WINDOW_GROWTH = 6.0, 2.5


@dataclass(frozen=True)
class PdePlan:
    settings: PdeSettings
    schedule: Schedule
    windows: int
    warm: Bank | None = None  # from `--init`: a network for each window, in the user's units
    guess: Function | None = None  # over the whole domain: the spec's, or an `--init` on tiles

    def first(self, index: int, window: Window, compute: Compute) -> Bank:
        """The weights that a window starts from."""
        growth, units = self.schedule.growth, window.units
        cold = growth.initialized(growth.networks[0], self.settings.seed)
        scale, offset = cold.theta.new_tensor([[units.scale], [units.offset]])
        if self.guess:
            domain = window.problem.domain
            x = domain.positions(Place().sample(domain, self.schedule.points(cold.network), 0).x)
            overall = x.clone()
            if domain.time is not None:
                overall[domain.time] = (index + x[domain.time]) / self.windows
            targets = (self.guess(overall) - offset.cpu().T) / scale.cpu().T
            return projected(cold, x, targets, self.schedule, compute)
        if self.warm is None:
            return cold
        network, theta = self.warm.network, self.warm.theta[index, None]
        return widened(Bank(network, network.rescaled(theta, 1 / scale, -offset / scale)), cold)


def _points(settings: PdeSettings, equations: int, network: Network) -> int:
    """Inside the domain. With fewer rows than twice its parameters, a network fits the points and
    not the equation."""
    if settings.solver.name != "lm":
        return settings.points or settings.solver.batch or _DESCENT_POINTS
    return settings.points or math.ceil(2 * max(network.size, 100) / equations**0.5)


def plan(problem: Problem, units: Scaling, settings: PdeSettings, device: torch.device) -> PdePlan:
    if problem.is_inverse and settings.solver.name != "lm":
        raise InputError(
            "'data' and 'parameters' need Levenberg-Marquardt. Use the default preset."
        )
    # A nonlinear evolution can steepen its solution into fronts.
    fronts = problem.evolves and not problem.linear and problem.domain.axes > 1
    sharp = fronts or not is_convex(problem.domain) or bool(problem.discontinuities)
    depth = settings.model.depth or (4 if sharp else 2)
    # Small components keep a shallow LRNN nearly linear, but would fade out through a deep one.
    amplitude = settings.model.amplitude or (0.25 if depth <= 2 else 0.8)
    model = ModelSettings(**settings.model.model_dump() | {"depth": depth, "amplitude": amplitude})
    windows = _windows(problem, units, settings)
    frequency = window_frequency(problem, units, windows)
    if problem.domain.interfaces:
        frequency.append(SLOWEST * len(problem.domain.interfaces))
    omega = [model.omega or model.bandwidth * min(f, FASTEST) for f in frequency]
    schedule = Schedule(
        growth=Growth(_networks(model, problem, len(omega), settings, windows), omega, device),
        points=partial(_points, settings, len(problem.equations)),
        solver=settings.solver,
        tolerance=settings.tolerance,
        round_steps=settings.resample,
        corrections=settings.corrections,
        condition_weight=settings.condition_weight,
        causal=problem.is_initial_value and not problem.linear,
        doubling=problem.is_marched_ode,
        # An ODE's time is better spent on shorter windows.
        patient=bool(settings.steps or (settings.time and not problem.is_marched_ode)),
    )
    guess = partial(first_guess, Window(problem, units)) if problem.guess else None
    return PdePlan(settings, schedule, windows, guess=guess)


def window_frequency(problem: Problem, units: Scaling, windows: int) -> list[float]:
    """In a window's own coordinates."""
    shares = [windows if axis == problem.domain.time else 1 for axis in range(problem.domain.axes)]
    return [max(f / share, SLOWEST) for f, share in zip(units.frequency, shares, strict=True)]


def most_windows(problem: Problem, settings: PdeSettings) -> int:
    """That the user's limits leave room for."""
    size = _ODE_SIZES[0] if problem.is_marched_ode else FIRST_SIZE
    affordable = max(1, settings.params // size) if settings.params else MOST_WINDOWS
    return min(MOST_WINDOWS, affordable, settings.steps or MOST_WINDOWS)


def _windows(problem: Problem, units: Scaling, settings: PdeSettings) -> int:
    time = problem.domain.time
    if time is not None and problem.is_initial_value:
        growth = rates(problem, units).growth * 2 * units.half[time]
        wanted = max(
            units.frequency[time] / _WINDOW_FREQUENCY,
            growth / _WINDOW_GROWTH if growth > _LARGE_GROWTH else 1,
        )
        return settings.windows or math.ceil(min(wanted, most_windows(problem, settings)))
    if (settings.windows or 1) > 1:
        raise InputError(
            "Time windows need an equation with a derivative by t, and no condition at a later "
            "time than the first. Drop the setting 'windows'."
        )
    return 1


def _networks(
    model: ModelSettings, problem: Problem, inputs: int, settings: PdeSettings, windows: int
) -> list[Network]:
    shape, dense = (inputs, len(problem.unknowns)), settings.solver.name == "lm"
    smallest = budget.smallest(model, *shape)
    if not (smallest.smooth and (smallest.factorable or smallest.model.whole)):
        cause = smallest.model.why_not_smooth()
        raise InputError(f"This model cannot solve a differential equation: {cause}.")
    if settings.params and smallest.size * windows > settings.params:
        raise over_budget(smallest.size * windows, settings.params, model)
    first, last = _ODE_SIZES if problem.is_marched_ode else (FIRST_SIZE, LAST_SIZE)
    size = settings.params // windows if settings.params else last if dense else _DESCENT_SIZE
    if dense and settings.grow is not False and model.width is None and smallest.model.can_widen:
        return ladder(first, budget.largest(model, *shape, min(size, _MOST_DENSE)))
    largest = budget.largest(model, *shape, size)
    if dense and largest.size > _MOST_DENSE:
        raise InputError(
            f"{largest.size:,} parameters are too many for Levenberg-Marquardt, which takes "
            f"{_MOST_DENSE:,}. Lower --params or the width, or use --preset soap."
        )
    return [largest]
