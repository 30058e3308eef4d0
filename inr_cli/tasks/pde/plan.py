"""What the settings leave open, decided from the problem: the networks, windows and points."""

import math
from dataclasses import dataclass

import torch

from inr_cli.equations.places import is_convex
from inr_cli.equations.problem import Problem
from inr_cli.equations.scaling import FASTEST, SLOWEST
from inr_cli.equations.stability import rates
from inr_cli.equations.units import Units
from inr_cli.errors import InputError
from inr_cli.fields import budget
from inr_cli.fields.field import Bank
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.fitting.settings import over_budget
from inr_cli.loop import Limits, Outcome
from inr_cli.tasks.pde import growth
from inr_cli.tasks.pde.settings import PdeSettings

FIRST_SIZE, LAST_SIZE = 450, 2000  # parameters of one network, for Levenberg-Marquardt
_ODE_SIZES = (200, 800)  # the same for a window of an ODE, which can be shortened instead
_MOST_DENSE = 20_000  # parameters; J alone is then 6 GB
_DESCENT_SIZE, _DESCENT_POINTS, _DESCENT_STEPS = 8000, 1024, 5000
DEFAULT_SECONDS = 300.0  # for a hard problem that keeps gaining
MOST_WINDOWS = 64  # that are chosen without being asked for
_WINDOW_FREQUENCY = 15.0  # along t, in a window's own coordinates: about five periods
# Exponents. A start that grows by more than e to the first is lost in one network's errors, so it
# gets a window, with its own units, for each growth by e to the second.
_LARGE_GROWTH, _WINDOW_GROWTH = 6.0, 2.5


@dataclass(frozen=True)
class PdePlan:
    settings: PdeSettings
    networks: list[Network]  # ever wider
    windows: int
    # A nonlinear evolution has false solutions that ignore the start. To stay clear of them, the
    # first steps see only early times, and the range then grows (causal training).
    causal: bool
    omega: list[float]  # the first layer's top frequency along each axis
    equations: int
    device: torch.device
    warm: Bank | None = None  # from `--init`: a network for each window, in the user's units

    def first(self, window: int, units: Units) -> Bank:
        """The weights that a window starts from."""
        cold = self.initialized(self.networks[0], self.settings.seed)
        if self.warm is None:
            return cold
        network, theta = self.warm.network, self.warm.theta[window, None]
        scale, offset = theta.new_tensor([[units.scale], [units.offset]])
        own = Bank(network, network.rescaled(theta, 1 / scale, -offset / scale))
        return growth.widened(own, cold)

    def initialized(self, network: Network, seed: int) -> Bank:
        return growth.initialized(network, self.omega, seed, self.device)

    def wider(self, network: Network) -> Network | None:
        return next((other for other in self.networks if other.width > network.width), None)

    def points(self, network: Network) -> int:
        """Inside the domain. With fewer rows than twice its parameters, a network fits the points
        and not the equation."""
        if self.settings.solver.name != "lm":
            return self.settings.points or self.settings.solver.batch or _DESCENT_POINTS
        return self.settings.points or math.ceil(2 * max(network.size, 100) / self.equations**0.5)

    def limits(self, earlier: list[Outcome], left: int) -> Limits:
        """The share of what the earlier stages have left, for one of `left` more."""
        most_steps, most_seconds = self.settings.steps, self.settings.time
        steps, seconds = sum(o.steps for o in earlier), sum(o.seconds for o in earlier)
        if most_steps is None and most_seconds is None:
            dense = self.settings.solver.name == "lm"
            most_steps, most_seconds = (None, DEFAULT_SECONDS) if dense else (_DESCENT_STEPS, None)
        return Limits(
            most_steps and max(1, (most_steps - steps) // left),
            most_seconds and max(1e-9, (most_seconds - seconds) / left),
        )


def plan(problem: Problem, units: Units, settings: PdeSettings, device: torch.device) -> PdePlan:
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
    networks = _networks(model, problem, len(omega), settings, windows)
    causal = problem.is_initial_value and not problem.linear
    return PdePlan(settings, networks, windows, causal, omega, len(problem.equations), device)


def window_frequency(problem: Problem, units: Units, windows: int) -> list[float]:
    """In a window's own coordinates."""
    shares = [windows if axis == problem.domain.time else 1 for axis in range(problem.domain.axes)]
    return [max(f / share, SLOWEST) for f, share in zip(units.frequency, shares, strict=True)]


def most_windows(problem: Problem, settings: PdeSettings) -> int:
    """That the user's limits leave room for."""
    size = _ODE_SIZES[0] if problem.is_marched_ode else FIRST_SIZE
    affordable = max(1, settings.params // size) if settings.params else MOST_WINDOWS
    return min(MOST_WINDOWS, affordable, settings.steps or MOST_WINDOWS)


def _windows(problem: Problem, units: Units, settings: PdeSettings) -> int:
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
    if not (smallest.smooth and smallest.factorable):
        cause = smallest.model.why_not_smooth()
        raise InputError(f"This model cannot solve a differential equation: {cause}.")
    if settings.params and smallest.size * windows > settings.params:
        raise over_budget(smallest.size * windows, settings.params, model)
    first, last = _ODE_SIZES if problem.is_marched_ode else (FIRST_SIZE, LAST_SIZE)
    size = settings.params // windows if settings.params else last if dense else _DESCENT_SIZE
    if dense and settings.grow and model.width is None and smallest.model.can_widen:
        return growth.ladder(first, budget.largest(model, *shape, min(size, _MOST_DENSE)))
    largest = budget.largest(model, *shape, size)
    if dense and largest.size > _MOST_DENSE:
        raise InputError(
            f"{largest.size:,} parameters are too many for Levenberg-Marquardt, which takes "
            f"{_MOST_DENSE:,}. Lower --params or the width, or use --preset soap."
        )
    return [largest]
