"""Levenberg-Marquardt on many independent tiles, each with a network of its own size.

A step of the loop gives one step to every tile that needs it, so the whole signal sharpens
together and can be saved at any moment. Before its first step a tile is its mean. Tiles are
numbered through all the channels, one channel after another.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.network import Network
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Progress, Reason, State
from inr_cli.solvers.marquardt import StepRule, TileSamples, best_trial
from inr_cli.solvers.scheduler import TileScheduler
from inr_cli.solvers.settings import SolverSettings

_CHUNKS_AT_A_TIME = 12  # for each worker, between two returns to the loop
_WORTH_A_THREAD = 8  # tiles
# The kinds of step. A network that can be exact takes guided ones, and then fits its samples alone.
TIGHT, GUIDED, EXACT = range(3)
_ROWS = {TIGHT: 0.35, GUIDED: 0.42}  # of the prior, for each sample. Every step takes others.
_RULES = {
    # A tight network is far from linear, so a damping that falls quickly has many steps rejected.
    TIGHT: StepRule(relax=0.6, stiffen=3.0),
    # An exact network could match any few rows and stray elsewhere, so those steps are held back.
    GUIDED: StepRule(solves=2),
    EXACT: StepRule(),
}
_GUIDED_DAMPING = 0.02  # the least, as a share of the first
Job = tuple[int, np.ndarray]  # a kind, and its tiles in the order of their `_groups`
TileInit = Callable[[Network, Tensor, Tensor], Tensor]  # θ for (tiles, attempt)


class TileData(Protocol):
    """Standardised samples, a chunk of tiles at a time. Each network has one output."""

    mean: Tensor  # [channels, tiles]; the signal is mean + spread·y
    spread: Tensor
    mass: Tensor  # the sum of a tile's weights
    size: int  # samples in a tile

    def samples(self, tiles: Tensor) -> TileSamples: ...


class TilePrior(Protocol):
    """More rows for the same tiles, whose targets are only estimates."""

    variance: Tensor  # [tiles]: of those estimates

    def rows(self, tiles: Tensor, count: int, turn: int) -> TileSamples:
        """At most `count`, weighted as samples are. Each turn has others."""


@dataclass
class _Pool:
    """The weights of all the tiles that have been on one rung."""

    tiles: np.ndarray  # ascending; a tile's row is its place here
    theta: Tensor  # where the next step starts. Both are for the standardised samples.
    best: Tensor


class TileLearner:
    def __init__(
        self,
        networks: list[Network],  # one for each rung of the scheduler's ladder
        data: TileData,
        init: TileInit,
        scheduler: TileScheduler,
        settings: SolverSettings,
        compute: Compute,
        prior: TilePrior | None = None,
    ) -> None:
        self.networks, self.data, self.init, self.prior = networks, data, init, prior
        self.scheduler, self.settings, self.compute = scheduler, settings, compute
        self.mean, self.spread = data.mean.flatten(), data.spread.flatten()
        self._variance = self.spread.square()
        self._whole = (self._variance * data.mass.flatten()).clamp(min=1e-30)  # a mean's error
        self.error = compute.upload(torch.from_numpy(scheduler.error).float())  # the best so far
        self.damping = torch.full_like(self.error, settings.damping)
        self.steps = 0
        self.queue = np.zeros(0, np.int64)  # this step's remaining tiles
        self._queued = 0  # all of this step's
        empty = (self.mean.new_zeros(0, network.size) for network in networks)
        self.pools = [_Pool(self.queue, weights, weights) for weights in empty]
        self._admit(np.arange(len(self.mean)))

    def _admit(self, tiles: np.ndarray) -> None:
        """Give tiles a row in the pool of their rung."""
        for rung in np.unique(self.scheduler.rung[tiles]):
            pool, new = self.pools[rung], tiles[self.scheduler.rung[tiles] == rung]
            members, theta = new, self.mean.new_zeros(len(new), pool.theta.shape[1])
            best = torch.zeros_like(theta)
            if len(pool.tiles):
                members = np.concatenate([pool.tiles, new])
                order = self._upload(members.argsort())
                theta, best = (
                    torch.cat([pool.theta, theta])[order],
                    torch.cat([pool.best, best])[order],
                )
            self.pools[rung] = _Pool(np.sort(members), theta, best)

    def _upload(self, array: np.ndarray) -> Tensor:
        return self.compute.upload(torch.from_numpy(array))

    def advance(self, spent: float) -> Progress:
        scheduler = self.scheduler
        if len(self.queue) == 0:
            self._admit(scheduler.grow(self.steps))
            active = np.flatnonzero(scheduler.active(self.steps))
            self.queue = active[np.argsort(-scheduler.error[active], kind="stable")]
            self._queued = len(self.queue)
        if scheduler.reached or len(self.queue) == 0:
            return self._done()
        jobs = self._take_jobs(len(self.queue))
        errors = torch.cat(self.compute.each(self._do, jobs)).cpu().numpy()  # the one wait
        scheduler.record(np.concatenate([tiles for _, tiles in jobs]), errors)
        finished: Reason | None = "target" if scheduler.reached else None
        self.steps += bool(finished) or len(self.queue) == 0
        return Progress(self.steps, scheduler.loss, finished, scheduler.fraction(), self.partial)

    def _done(self) -> Progress:
        loss, goal = self.scheduler.loss, self.scheduler.goal
        return Progress(self.steps, loss, "target" if loss <= goal.overall else "converged", 1.0)

    @property
    def partial(self) -> float:
        """The share of the current step that is done."""
        return 1 - len(self.queue) / max(self._queued, len(self.queue)) if len(self.queue) else 0

    def _tile_bytes(self, rung: int) -> int:
        """Activations, their gradients, their stacked copy and the Gram matrix. The CPU's fused
        step keeps those for one tile only."""
        size, network = self.data.size, self.networks[rung]
        if self.compute.kernels.name == "numba" and network.chain:
            return 4 * size * network.values_per_sample // 2
        order = min(size, network.size)
        return 4 * (6 * size * network.values_per_sample + 4 * size * order)

    def _groups(self, tiles: np.ndarray) -> np.ndarray:
        """Tiles go through a kernel together if they share a rung, and all start or all go on."""
        return 2 * self.scheduler.rung[tiles] + (self.scheduler.age[tiles] == 0)

    def _parts(self, tiles: np.ndarray) -> list[tuple[slice, int, int]]:
        """A job's groups: each one's place in it, its rung, and whether it starts."""
        groups = self._groups(tiles)
        edges = [0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), len(tiles)]
        return [(slice(a, b), *divmod(int(groups[a]), 2)) for a, b in itertools.pairwise(edges)]

    def _kinds(self, tiles: np.ndarray) -> np.ndarray:
        exact = self.scheduler.ladder.exact[self.scheduler.rung[tiles]]
        guided = self.scheduler.age[tiles] < self.scheduler.guided(tiles)
        return np.select([~exact, guided], [TIGHT, GUIDED], EXACT)

    def _take_jobs(self, most: int) -> list[Job]:
        """Of the queue's first tiles. On a GPU a chunk is thousands, and Ctrl-C waits for it."""
        scheduler, compute, on_cpu = self.scheduler, self.compute, self.compute.device.type == "cpu"
        room = compute.chunk_bytes * (_CHUNKS_AT_A_TIME * compute.threads if on_cpu else 1)
        sizes = np.array([self._tile_bytes(rung) for rung in range(len(self.networks))])
        needs = sizes[scheduler.rung[self.queue[:most]]].cumsum()
        count = max(1, needs.searchsorted(room, "right"))
        tiles, self.queue = self.queue[:count], self.queue[count:]
        tiles, jobs = tiles[np.argsort(-self._groups(tiles), kind="stable")], []
        kinds = self._kinds(tiles)
        for kind in np.unique(kinds).tolist():
            own, parts = tiles[kinds == kind], 1
            if on_cpu:  # of equal cost, and an equal number for each worker
                rounds = -(
                    -sizes[scheduler.rung[own]].sum() // (compute.threads * compute.chunk_bytes)
                )
                parts = max(rounds, min(rounds * compute.threads, len(own) // _WORTH_A_THREAD))
            costs = scheduler.costs[scheduler.rung[own]].cumsum()
            cuts = costs.searchsorted(costs[-1] * np.arange(1, parts) / parts, "right")
            jobs += [(kind, part) for part in np.split(own, cuts) if len(part)]
        return jobs

    def _do(self, job: Job) -> Tensor:
        kind, tiles = job
        if self.compute.device.type == "cpu":
            return self.step(kind, tiles)
        # In one piece, unless memory runs out.
        share = min(
            self._tile_bytes(self.scheduler.rung[tiles[0]]), self.compute.chunk_bytes // len(tiles)
        )
        parts = self.compute.chunked(
            lambda part: self.step(kind, tiles[part]), len(tiles), max(1, share)
        )
        return torch.cat(parts)

    def step(self, kind: int, tiles: np.ndarray) -> Tensor:
        """One step for a job's tiles, with no wait for the device. Returns their squared errors."""
        scheduler, parts = self.scheduler, self._parts(tiles)
        places = [self.pools[rung].tiles.searchsorted(tiles[part]) for part, rung, _ in parts]
        fresh = scheduler.age[tiles] == 0
        columns = [tiles, np.concatenate(places), scheduler.attempt[tiles], fresh]
        index, rows, attempt, starts = self._upload(np.stack(columns))
        earlier, damping = self.error[index], self.damping[index]
        if fresh.any():
            damping = damping.masked_fill(starts.bool(), self.settings.damping)
        if kind == GUIDED:
            damping = damping.clamp(min=_GUIDED_DAMPING * self.settings.damping)
        problem = self._with_prior(self.data.samples(index), kind, index, earlier)
        rule = _RULES[kind]
        thetas, losses = [], []
        for part, rung, first in parts:
            network = self.networks[rung]
            if first and network.settings.depth:
                theta = self.init(network, index[part], attempt[part])
            else:
                theta = self.pools[rung].theta.index_select(0, rows[part])
            own = (network, theta, damping[part], problem.part(part), self.settings.scales)
            theta, loss = best_trial(*own, rule, self.data.size, self.compute.kernels)
            thetas.append(theta)
            losses.append(loss)
        before, after, scored = torch.cat(losses).unbind(1)
        error = scored * self._variance[index]
        better = (error < earlier)[:, None]
        for (part, rung, _), theta in zip(parts, thetas, strict=True):
            pool, own_rows = self.pools[rung], rows[part]
            best = pool.best.index_select(0, own_rows)
            pool.best.index_copy_(0, own_rows, torch.where(better[part], theta, best))
            pool.theta.index_copy_(0, own_rows, theta)
        self.damping[index] = rule.damping(damping, before, after)
        self.error[index] = torch.fmin(error, earlier)
        return error

    def _with_prior(
        self, samples: TileSamples, kind: int, tiles: Tensor, error: Tensor
    ) -> TileSamples:
        """In a tight step, rows are weighted by their inverse variances. A sample's is the tile's
        error, and the prior's is larger by its own. So the prior yields to a fit that gets closer
        than that."""
        if not self.prior or kind == EXACT:
            return samples
        rows = self.prior.rows(tiles, math.ceil(_ROWS[kind] * self.data.size), self.steps)
        if kind == GUIDED:
            return samples.joined(rows)
        error = error / self._whole[tiles]
        trust = error / (error + self.prior.variance[tiles]).clamp(min=1e-30)
        factor = (self.settings.between * trust).sqrt()[:, None, None]
        return samples.joined(rows._replace(root_weight=rows.root_weight * factor))

    def banks(self) -> list[Bank]:
        """The best weights so far: for each channel, a bank for each rung that it uses."""
        channels, count = self.data.mean.shape
        banks = []
        for channel, rungs in enumerate(self.scheduler.best_rung.reshape(channels, count)):
            for rung in np.unique(rungs)[::-1]:
                pool, tiles = self.pools[rung], np.flatnonzero(rungs == rung)
                index = channel * count + tiles
                own, index, rows = self._upload(
                    np.stack([tiles, index, pool.tiles.searchsorted(index)])
                )
                units = self.spread[index, None], self.mean[index, None]
                theta = self.networks[rung].rescaled(pool.best[rows], *units)
                banks.append(Bank(self.networks[rung], theta, None if len(tiles) == count else own))
        return banks

    def state_dict(self) -> State:
        """The live tensors, not copies."""
        state = {"error": self.error, "damping": self.damping}
        for k, pool in enumerate(self.pools):
            tiles = torch.from_numpy(pool.tiles.copy())
            state |= {f"tiles{k}": tiles, f"theta{k}": pool.theta, f"best{k}": pool.best}
        for name in TileScheduler.ARRAYS:
            state[f"scheduler.{name}"] = torch.from_numpy(getattr(self.scheduler, name))
        return state | {"queue": torch.from_numpy(self.queue), "steps": torch.tensor(self.steps)}

    def load_state_dict(self, state: State) -> None:
        self.queue, self.steps = state["queue"].numpy().copy(), int(state["steps"])
        self.error, self.damping = (self.compute.upload(state[n]) for n in ("error", "damping"))
        for k in range(len(self.pools)):
            weights = (self.compute.upload(state[f"{name}{k}"]) for name in ("theta", "best"))
            self.pools[k] = _Pool(state[f"tiles{k}"].numpy(), *weights)
        for name in TileScheduler.ARRAYS:
            setattr(self.scheduler, name, state[f"scheduler.{name}"].numpy())
