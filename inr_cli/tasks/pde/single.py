"""A solve on one network: a stage for each time window, and more passes if one falls short."""

import math
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from inr_cli.equations import stability
from inr_cli.equations.checks import floating
from inr_cli.equations.on_network import OnNetwork, Validation
from inr_cli.equations.places import Place
from inr_cli.equations.scaling import estimate
from inr_cli.equations.units import Scaling
from inr_cli.equations.window import Solved, Window
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.layout import Axis, Layout
from inr_cli.fitting.adaptive.descent import CollocationDescent
from inr_cli.fitting.adaptive.finer import network_error
from inr_cli.fitting.adaptive.growth import widened
from inr_cli.fitting.adaptive.network import GrowingNetwork
from inr_cli.fitting.adaptive.network_data import NetworkWithData
from inr_cli.fitting.adaptive.uncertainty import Sensitivity
from inr_cli.fitting.driver import Driver
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Outcome, Trainer
from inr_cli.tasks.box import CELLS
from inr_cli.tasks.pde.plan import PdePlan, most_windows, plan, window_frequency
from inr_cli.tasks.pde.solution import DISPLAY, FAILED, Solution, is_complete, limits
from inr_cli.terms.collocation import Trained
from inr_cli.terms.local import Kind, values_of

_ODE_SHRINK = 1e-3  # an ODE's unknown may get a scale so much smaller than in the window before
_ODE_ERROR = 10.0  # times the tolerance: with a larger error, an ODE is solved in more windows
_WORTH_A_PASS = 3.0  # the gain that makes yet more windows worth trying
_MOST_LOSSES = 2  # further passes that may fail before the solver gives up
_MOST_RESCALINGS = 6
_FRESH_POINTS, _FEWEST_POINTS = 1 << 14, 256  # inside, for the report: in all, and in one window
_FRESH_SEED = 2**52  # training never draws with it
_PROBES = 128  # points at which to judge whether the data determine an unknown
_UNDETERMINED = 0.25  # of an unknown's size: its standard error in half of the domain
_MISJUDGED = 10.0  # a size from the spec counts for at most so many times the one that was found
_STIFF = 300.0  # decay times within one window
_BLOW_UP = 100.0  # times the first window's scale


@dataclass
class _Pass:
    """All the windows, once."""

    plan: PdePlan
    windows: list[Window] = field(default_factory=list)
    trained: list[Trained] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # of the windows that were trained
    undefined: str | None = None
    weights: dict[Kind, float] = field(default_factory=dict)
    trace: list[list[float]] = field(default_factory=list)

    @property
    def solved(self) -> list[Solved]:
        return [w.solved_by(t) for w, t in zip(self.windows, self.trained, strict=True)]

    @property
    def is_lost(self) -> bool:
        """Whether the last window that was trained leaves nothing to go on from."""
        stuck = (o.reason == "converged" and o.loss > FAILED for o in self.outcomes[-1:])
        return bool(self.undefined) or (self.windows[0].problem.domain.axes == 1 and any(stuck))

    def errors(self) -> Tensor | None:
        """See `stability.propagated_errors`. Only an ODE from its start has them."""
        problem = self.windows[0].problem
        if problem.is_marched_ode and stability.is_explicit(problem) and not self.is_lost:
            return stability.propagated_errors(self.solved)
        return None

    def error(self) -> float:
        if self.is_lost:
            return math.inf
        errors = self.errors()
        return max(o.loss for o in self.outcomes) if errors is None else float(errors.max())


class SingleSolve:
    def __init__(
        self, whole: Window, compute: Compute, trainer: Trainer, earlier: list[Outcome]
    ) -> None:
        """`earlier` are the stages that have used some of the limits."""
        self.problem, self.units = whole.problem, whole.units
        self.compute, self.trainer, self.outcomes = compute, trainer, list(earlier)

    def solve(self, first: PdePlan, is_trivial: bool) -> Solution:
        """`is_trivial`: whether a constant solves the problem."""
        found, settings = self._march(first), first.settings
        may_split = settings.solver.name == "lm" and not (settings.windows or settings.steps)
        if self.problem.parameters:
            found = self._rescaled(found)
        elif self.problem.is_marched_ode and may_split:
            found = self._refined(found)
        return _solution(found, is_trivial, self.compute)

    def _march(self, chosen: PdePlan, given: Bank | None = None) -> _Pass:
        found, count = _Pass(chosen), chosen.windows
        for index in range(count):
            window = self._window(index, count, found.solved[-1] if index else None)
            first = untrained(window, given or chosen.first(index, window, self.compute))
            is_hopeless = index and found.is_lost  # nothing later can be right
            trained = flat(first) if is_hopeless else self._train(window, first, found)
            found.windows.append(window)
            found.trained.append(trained)
        return found

    def _train(self, window: Window, first: Trained, found: _Pass) -> Trained:
        chosen, index, count = found.plan, len(found.windows), found.plan.windows
        settings, name = chosen.settings, f"window {index + 1}/{count}" if count > 1 else "solve"
        start = (
            OnNetwork(window, self.compute),
            chosen.schedule,
            first,
            settings.seed + index * 2**32,
        )
        run = partial(
            self.trainer.run,
            limits=limits(settings, self.outcomes, count - index),
            name=name,
            display=DISPLAY,
        )
        if settings.solver.name != "lm":
            descent = CollocationDescent(*start)
            outcome = run(descent)
            trained, found.undefined = first._replace(bank=descent.finish()[0]), descent.undefined
        else:
            network = (NetworkWithData if self.problem.is_inverse else GrowingNetwork)(*start)
            outcome = run(driver := Driver(network, settings.tolerance))
            trained, found.undefined = network.finish(driver), network.undefined
            found.weights = network.weights()
            found.trace = network.trace if isinstance(network, NetworkWithData) else []
        self.outcomes.append(outcome)
        found.outcomes.append(outcome)
        return trained

    def _window(self, index: int, count: int, earlier: Solved | None) -> Window:
        """Each window takes its units from its own start."""
        problem = self.problem.window(index, count)
        if count == 1:
            return Window(problem, self.units)
        scale = [0.0] * len(problem.unknowns)
        if earlier:  # a PDE's units never shrink, or a window would resolve its start's errors
            share = _ODE_SHRINK if problem.domain.axes == 1 else 1
            scale = [share * size for size in earlier.window.units.scale]
        frequency = window_frequency(problem, self.units, count)
        least = replace(self.units, scale=scale, frequency=frequency)
        return Window(problem, estimate(problem, earlier.left if earlier else None, least), earlier)

    def _refined(self, best: _Pass) -> _Pass:
        """An ODE can speed up or grow in ways that its start does not show."""
        settings, count = best.plan.settings, best.plan.windows
        error, losses = best.error(), 0
        while (
            error > _ODE_ERROR * settings.tolerance
            and is_complete(best.outcomes)
            and not best.undefined
        ):
            coarser = count
            count = min(count * (4 if error > FAILED else 2), most_windows(self.problem, settings))
            if count <= coarser:
                break
            finer = settings.model_copy(update={"windows": count})
            latest = self._march(plan(self.problem, self.units, finer, self.compute.device))
            before, error = error, latest.error()
            if error <= before and is_complete(latest.outcomes):
                best = latest
            losses += latest.is_lost
            is_futile = losses == _MOST_LOSSES if latest.is_lost else error * _WORTH_A_PASS > before
            if is_futile or not is_complete(latest.outcomes):
                break
        return best

    def _rescaled(self, found: _Pass) -> _Pass:
        """Go on in new units, for as long as the constants move far from their guesses."""
        for _ in range(_MOST_RESCALINGS):
            old, trace = found.windows[0], found.trace
            new = OnNetwork(old, self.compute).better_units(found.solved[0].constants)
            if new is None or found.undefined or not is_complete(found.outcomes):
                break
            self.problem, self.units = new.problem, new.units
            found = self._march(found.plan, _in_units(found.trained[0].bank, old.units, new.units))
            found.trace = trace + found.trace[1:]
        return found


def untrained(window: Window, bank: Bank) -> Trained:
    """With each constant at its first guess."""
    return Trained(bank, bank.theta.new_zeros(1, len(window.problem.constants)))


def flat(trained: Trained) -> Trained:
    """Each unknown at its offset."""
    return trained._replace(bank=Bank(trained.bank.network, torch.zeros_like(trained.bank.theta)))


def _in_units(bank: Bank, old: Scaling, new: Scaling) -> Bank:
    """The weights that give the same unknowns in other units."""
    scale, offset, new_scale, new_offset = bank.theta.new_tensor(
        [[old.scale], [old.offset], [new.scale], [new.offset]]
    )
    theta = bank.network.rescaled(bank.theta, scale / new_scale, (offset - new_offset) / new_scale)
    return Bank(bank.network, theta)


def validated(window: Window, trained: Trained, points: int, compute: Compute) -> Validation:
    return OnNetwork(window, compute).validate(trained, points, _FRESH_SEED)


def _solution(found: _Pass, is_trivial: bool, compute: Compute) -> Solution:
    points = max(_FRESH_POINTS // len(found.windows), _FEWEST_POINTS)
    fresh = [
        validated(*pair, points, compute) for pair in zip(found.windows, found.trained, strict=True)
    ]
    squares: dict[str, list[float]] = {}
    sizes: dict[str, float] = {}
    for validation, solved in zip(fresh, found.solved, strict=True):
        actual = {} if is_trivial else validation.found_sizes(solved)
        for equation in validation.problem.exact_equations:
            expected = validation.sampled.size(equation)
            size = min(expected, _MISJUDGED * actual.get(equation, math.inf))
            square = validation.mean_squares[equation] * (expected / size) ** 2
            squares.setdefault(equation.label, []).append(square)
            sizes[equation.label] = max(size, sizes.get(equation.label, 0))
    solution = Solution(
        field=_field(found),
        solved=found.solved,
        outcomes=found.outcomes,
        windows=len(found.windows),
        residuals={label: math.sqrt(sum(own) / len(own)) for label, own in squares.items()},
        sizes=sizes,
        spread=partial(_spread, fresh),
        undefined=found.undefined,
        is_lost=found.is_lost,
        cause=_ode_cause(found) if found.windows[0].problem.is_marched_ode else None,
        trace=found.trace,
    )
    if (errors := found.errors()) is not None:
        starts = (window.problem.domain.low[0] for window in found.windows)
        solution.errors = list(zip(starts, errors.amax(1).tolist(), strict=True))
    elif solution.residual < FAILED and all(o.reason != "interrupted" for o in found.outcomes):
        solution.errors = _errors(found, compute)
    if found.windows[0].problem.is_inverse:
        _add_uncertainty(solution, found, compute)
    return solution


def _errors(found: _Pass, compute: Compute) -> list[tuple[float, float]]:
    """Those of the windows add up. An unknown that nothing fixes has none."""
    problem, errors, squares = found.windows[0].problem, [], []
    fixed = [k for k in range(len(problem.unknowns)) if not floating(problem, k)]
    for window, trained in zip(found.windows, found.trained, strict=True):
        domain, sampled = window.problem.domain, OnNetwork(window, compute)
        x = domain.positions(Place().sample(domain, 8 * _PROBES, 0).x)
        error = network_error(sampled, found.plan.schedule, trained, found.weights, x)
        if error is None or not fixed or not error.isfinite().all():
            return []
        values = window.frame.at(trained.bank, x, values_of(len(problem.unknowns)))
        errors.append(error.square().mean(1).sqrt())
        squares.append(
            values.square().mean(1).maximum((1e-3 * x.new_tensor(window.units.scale)) ** 2)
        )
    relative = torch.stack(errors).cumsum(0) / torch.stack(squares).mean(0).sqrt()
    starts = (window.problem.domain.low[problem.domain.time or 0] for window in found.windows)
    return list(zip(starts, relative[:, fixed].amax(1).tolist(), strict=True))


def _field(found: _Pass) -> Field:
    """All windows as one bank, whose outputs are the unknowns in their own units."""
    banks, domain = [trained.bank for trained in found.trained], found.windows[0].problem.domain
    widest = max((bank.network for bank in banks), key=lambda network: network.width)
    blank = Bank(widest, banks[0].theta.new_zeros(1, widest.size))
    theta = torch.cat([widened(bank, blank).theta for bank in banks])
    scale = theta.new_tensor([window.units.scale for window in found.windows])
    offset = theta.new_tensor([window.units.offset for window in found.windows])
    cells = CELLS[domain.axes]
    axes = [Axis(cells, cells, 0.0)] * domain.axes + [Axis(1, 1, 0.0)] * bool(domain.interfaces)
    if domain.time is not None:
        tile = math.ceil(cells / len(banks))
        axes[domain.time] = Axis(tile * len(banks), tile, 0.0)
    return Field(Layout(tuple(axes)), [Bank(widest, widest.rescaled(theta, scale, offset))])


def _spread(fresh: list[Validation], label: str) -> tuple[Tensor, Tensor] | None:
    found = [
        (sample.points.x.cpu(), row.square().cpu())
        for own in fresh
        for part, sample, rows in zip(
            own.problem.constraints, own.samples, own.residuals, strict=True
        )
        for equation, row in zip(part.equations, rows, strict=True)
        if equation.label == label and part.place.dimension(own.problem.domain)
    ]
    return (
        (torch.cat([x for x, _ in found], 1), torch.cat([r for _, r in found])) if found else None
    )


def _ode_cause(found: _Pass) -> str | None:
    last = found.windows[len(found.outcomes) - 1]
    name, domain = last.problem.variables[0], last.problem.domain
    decay = stability.rates(last.problem, last.units).decay
    where = f"{name} = {domain.low[0]:.3g} and {domain.high[0]:.3g}"
    if decay * domain.lengths[0] > _STIFF:
        return (
            f"The equations are stiff: between {where}, a part of the solution changes within "
            f"{1 / decay:.1g}. One network cannot follow that, and the default tiles can."
        )
    if len(found.windows) == 1:
        return None
    sizes = zip(last.units.scale, found.windows[0].units.scale, strict=True)
    grown = any(now > _BLOW_UP * before for now, before in sizes)
    cause = "seems to blow up" if grown else "may blow up or change abruptly"
    return f"It fails between {where}, where the solution {cause}. End the range earlier."


def _add_uncertainty(solution: Solution, found: _Pass, compute: Compute) -> None:
    window, trained = found.windows[0], found.trained[0]
    points, domain = 2 * found.plan.schedule.points(trained.bank.network), window.problem.domain
    rows = validated(window, trained, 4 * points, compute).thinned(points, found.weights)
    sensitivity = Sensitivity(rows, trained)
    errors = sensitivity.field_errors(domain.positions(Place().sample(domain, _PROBES, 0).x))
    solution.constants = sensitivity.constants()
    solution.undetermined = [k for k, error in enumerate(errors) if not error < _UNDETERMINED]
