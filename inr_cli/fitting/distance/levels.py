"""Level by level, each of tiles half as large, on what the coarser levels left."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields import render
from inr_cli.fields.budget import largest
from inr_cli.fields.draws import Draws
from inr_cli.fields.field import Bank, Field
from inr_cli.fields.init import initialize
from inr_cli.fields.layout import Layout
from inr_cli.fields.network import Network
from inr_cli.fields.sparse import SparseLayout
from inr_cli.fitting.distance.samples import (
    TOLERANCE,
    Box,
    Distances,
    Probes,
    Shape,
    TileSampler,
    for_one_network,
)
from inr_cli.fitting.distance.settings import DistanceSettings
from inr_cli.fitting.driver import Driver, Errors, Step
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Progress, Reason, State
from inr_cli.solvers.marquardt import StepRule, TileSamples, best_trial

_LEVELS = 7  # the first is one network, and the second has four tiles along the longest side
_COARSE_SIZE, _COARSE_DETAIL = 3, 0.2  # in tiles' parameters; in radii
_SAMPLES_A_WEIGHT = 8
_PROBES = (5000, 80_000)  # on the surface: one for each parameter, within these
_MOST_PARAMETERS = 1_000_000  # without a budget
_LEFT, _AIM = 0.35, 0.93  # of its error, by a tile; of the tolerance
_QUICK, _THOROUGH = 24, 60  # steps. Unless parameters are scarce, more tiles gain more.
_TILES_AT_ONCE = 96


def worthwhile(errors: np.ndarray, excess: float, affordable: int, levels: int) -> np.ndarray:
    """The tiles that should get a network, the worst first, given the error within each.

    Finer tiles compete for the same parameters. A tile is expected to leave the share _LEFT of its
    error, in four children. All are ranked by their gain, and taken until that adds up to the
    `excess`, or no more are affordable.
    """
    depth = np.repeat(np.arange(levels), len(errors))
    gain, count = (1 - _LEFT) * np.tile(errors, levels) * (_LEFT / 4) ** depth, 4.0**depth
    order = np.argsort(-gain, kind="stable")[: np.count_nonzero(gain)]
    gained = np.r_[0, (gain * count)[order].cumsum()[:-1]]
    taken = order[(gained < excess) & (count[order].cumsum() <= affordable)]
    return taken[taken < len(errors)]


class DistanceLevels:
    """Implements `Adaptive`. A round is a level, and a step fits some of its tiles to the end."""

    def __init__(self, shape: Shape, box: Box, settings: DistanceSettings, compute: Compute):
        self.shape, self.box, self.settings, self.compute = shape, box, settings, compute
        self.network = largest(settings.model, 3, 1, settings.tile_params)
        self.budget = settings.params or _MOST_PARAMETERS
        self.field: Field | None = None  # the finished levels
        self.level = 0  # the one under way
        self.tolerance, probes = settings.tolerance or TOLERANCE, np.clip(self.budget, *_PROBES)
        self._probes = Probes.of(shape, box, int(probes), self.tolerance, self._random(0))
        self._outputs = torch.zeros_like(self._probes.values)
        self._finished: State = {}
        self._begin(np.zeros(1, np.int64))

    def _random(self, *purpose: int) -> np.random.Generator:
        """So that a resumed fit draws the same."""
        return np.random.default_rng([self.settings.seed, self.level, *purpose])

    def _grid(self) -> Layout:
        return self.box.layout(max(self.box.shape) >> (self.level + 1))

    def _begin(self, tiles: np.ndarray) -> None:
        self._tiles, self._thetas = tiles, list[Tensor]()
        self._sampler: TileSampler | None = None

    def _layout(self, count: int) -> Layout:
        if self.level == 0:
            return Layout.cut(self.box.shape, None)
        return SparseLayout(self._grid().axes, self._tiles[:count])

    def _network(self) -> Network:
        if self.level:
            return self.network
        return largest(
            self.settings.model, 3, 1, min(_COARSE_SIZE * self.network.size, self.budget)
        )

    def _samples(self, layout: Layout, rows: Tensor) -> Distances:
        count = 16 * math.ceil(_SAMPLES_A_WEIGHT * self._network().size / 16)
        if not isinstance(layout, SparseLayout):
            whole = for_one_network(
                self.shape, self.box, 2 * count, _COARSE_DETAIL, self._random(1)
            )
            return Distances(*(column[None] for column in whole))
        sampler = self._sampler or TileSampler(self.shape, self.box, layout, count, self._random(1))
        self._sampler = sampler
        return sampler(rows, self._random(2, int(rows[0])))

    def _at(self, field: Field, positions: Tensor) -> Tensor:
        return render.at(field, positions.reshape(-1, 3), self.compute).view(positions.shape[:-1])

    def solve(self) -> Step:
        layout, done = self._layout(len(self._tiles)), sum(map(len, self._thetas))
        rows = torch.arange(done, min(done + _TILES_AT_ONCE, layout.networks))
        positions, values, root_weight = self._samples(layout, rows)
        values = values - self._at(self.field, positions) if self.field else values
        x = layout.seen_from(rows[:, None], positions)[0].mT
        parts = (x, values[:, None], root_weight[:, None])
        samples = TileSamples(*(self.compute.upload(part.float().contiguous()) for part in parts))
        names = self.compute.upload(rows + (self.level << 32))
        self._thetas.append(_fitted(self._network(), samples, names, self.settings, self.compute))
        return Step(math.nan, ends_round=done + len(rows) == layout.networks)

    def measure(self) -> float:
        """Any first part of a level's tiles is a level too, so a fit can stop at any time."""
        if self._thetas:
            theta = torch.cat(self._thetas)
            level = Field(self._layout(len(theta)), [Bank(self._network(), theta)])
            self._outputs += self._at(level, self._probes.positions)
            self._finished |= self._under_way(f"level{self.level}")
            self.field, self._thetas = replace(level, coarse=self.field), []
        return float(self._probes.errors(self._outputs).sum())

    def keep(self, error: float, best: float) -> bool:
        return True  # a tile starts from zero, and only takes steps that help

    def refine(self, errors: Errors, spent: float) -> Reason | None:
        assert self.field is not None
        if errors.best <= self.tolerance:
            return "target"
        affordable = (self.budget - self.field.parameters) // self.network.size
        while (level := self.level + 1) < _LEVELS:
            self.level, excess = level, errors.best - _AIM * self.tolerance
            tiles, each = self._errors_by_tile()
            if len(chosen := worthwhile(each, excess, affordable, _LEVELS - level)):
                self._begin(tiles[chosen])
                return None
        return "converged"

    def _errors_by_tile(self) -> tuple[np.ndarray, np.ndarray]:
        grid, errors = self._grid(), self._probes.errors(self._outputs)
        positions, errors = self._probes.positions[errors > 0], errors[errors > 0]
        sums = torch.zeros(grid.networks, dtype=errors.dtype)
        for tile, new in grid.corners(positions):
            sums.index_add_(
                0, tile[new], errors[new] * grid.seen_from(tile[new], positions[new])[1]
            )
        tiles = sums.nonzero()[:, 0]
        return tiles.numpy(), sums[tiles].numpy()

    def _under_way(self, name: str) -> State:
        thetas = {f"{name}.theta": torch.cat(self._thetas)} if self._thetas else {}
        return thetas | {f"{name}.tiles": torch.tensor(self._tiles)}

    def state_dict(self) -> State:
        return self._finished | self._under_way("next") | {"level": torch.tensor(self.level)}

    def load_state_dict(self, state: State) -> None:
        def restore(name: str, level: int) -> None:
            self.level = level
            self._begin(state[f"{name}.tiles"].numpy())
            if (theta := state.get(f"{name}.theta")) is not None:
                self._thetas = [self.compute.upload(theta)]

        for level in range(_LEVELS):
            if f"level{level}.tiles" in state:
                restore(f"level{level}", level)
                self.measure()
        restore("next", int(state["level"]))


def _fitted(
    network: Network,
    samples: TileSamples,
    names: Tensor,
    settings: DistanceSettings,
    compute: Compute,
) -> Tensor:
    """θ [tiles, parameters] by Levenberg-Marquardt, on values that are brought to the size 1."""
    x, y, root_weight = samples
    norms = [part.norm(dim=2) for part in (y * root_weight, root_weight)]
    scale = (norms[0] / norms[1]).clamp(min=1e-9)
    samples, solver = TileSamples(x, y / scale[..., None], root_weight), settings.solver
    omega = x.new_full((1, 1), settings.model.omega or settings.model.bandwidth * math.pi)
    theta = initialize(network, Draws(settings.seed, names), omega)

    def work(part: slice) -> Tensor:
        own, found, rule = samples.part(part), theta[part], StepRule()
        damping = found.new_full((len(found),), solver.damping)
        for _ in range(settings.tile_steps or (_THOROUGH if settings.params else _QUICK)):
            found, losses = best_trial(
                network, found, damping, own, solver.scales, rule, x.shape[2], compute.kernels
            )
            damping = rule.damping(damping, losses[:, 0], losses[:, 1])
        helps = losses[:, 1] < own.loss(torch.zeros_like(own.y))
        gain = scale[part] * helps[:, None]
        return network.rescaled(found, gain, torch.zeros_like(gain))

    return torch.cat(compute.chunked(work, len(theta), 8 * network.size * x.shape[2]))


class LevelDriver(Driver):
    """For the user, a step is a level."""

    def advance(self, spent: float) -> Progress:
        return replace(super().advance(spent), steps=len(self.errors.recent))
