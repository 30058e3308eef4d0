"""Levenberg-Marquardt on many independent tiles, each with a network of its own size.

A step of the loop gives one step to every tile that needs it, so the whole signal sharpens
together and can be saved at any moment. Before its first step a tile is its mean. Tiles are
numbered through all the channels, one channel after another.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.network import Network
from inr_cli.kernels.compute import Compute, even_slices
from inr_cli.loop import Progress, Reason, State
from inr_cli.solvers.marquardt import StepRule, TileSamples, marquardt_step, tile_loss
from inr_cli.solvers.scheduler import TileScheduler
from inr_cli.solvers.settings import SolverSettings

_CHUNKS_AT_A_TIME = 12  # for each worker, between two returns to the loop
_WORTH_A_THREAD = 8  # tiles
_FIRST, _GUIDED, _LATER = range(3)  # a tile's phase. An exact network's first step is guided too.
_TIGHT_ROWS, _GUIDED_ROWS = 0.2, 0.42  # of the prior, for each sample. Every step takes others.
# An exact network could match any few rows and stray elsewhere, so those steps are held back.
_GUIDED_STEP = StepRule(solves=2)
_GUIDED_DAMPING = 0.02  # the least, as a share of the first
# A tight network is far from linear, so a damping that falls quickly has many steps rejected.
_TIGHT_STEP = StepRule(relax=0.6, stiffen=3.0)
Job = tuple[int, int, np.ndarray]  # rung, phase, tiles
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
    theta: Tensor  # being trained, for the standardised samples
    best: Tensor  # in the signal's units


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
        self.error = compute.upload(torch.from_numpy(scheduler.error).float())  # the best so far
        self.damping = torch.zeros_like(self.error)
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
            flat = self.mean.new_zeros(len(new), pool.theta.shape[1])
            flat[:, -1] = self.mean[self._upload(new)]  # the read-out's bias
            members, theta, best = new, torch.zeros_like(flat), flat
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
            on_target = scheduler.loss <= scheduler.goal.overall
            return Progress(self.steps, scheduler.loss, "target" if on_target else "converged", 1.0)
        jobs = self._take_jobs()
        errors = torch.cat(self.compute.each(self._do, jobs)).cpu().numpy()  # the one wait
        scheduler.record(np.concatenate([tiles for _, _, tiles in jobs]), errors)
        finished: Reason | None = "target" if scheduler.reached else None
        self.steps += bool(finished) or len(self.queue) == 0
        return Progress(self.steps, scheduler.loss, finished, scheduler.fraction(), self.partial)

    @property
    def partial(self) -> float:
        """The share of the current step that is done."""
        return 1 - len(self.queue) / max(self._queued, len(self.queue)) if len(self.queue) else 0

    def _tile_bytes(self, rung: int) -> int:
        """Activations, their gradients, their stacked copy and the Gram matrix. The fused step
        keeps those for one tile only."""
        size, network = self.data.size, self.networks[rung]
        if self.compute.kernels.name == "numba" and network.chain:
            return 4 * size * network.values_per_sample // 2
        order = min(size, network.size)
        return 4 * (6 * size * network.values_per_sample + 4 * size * order)

    def _take_jobs(self) -> list[Job]:
        """On a GPU one chunk is thousands of tiles, and Ctrl-C waits for it."""
        scheduler, compute, on_cpu = self.scheduler, self.compute, self.compute.device.type == "cpu"
        chunks = _CHUNKS_AT_A_TIME * compute.threads if on_cpu else 1
        count = chunks * compute.chunk_size(self._tile_bytes(scheduler.rung[self.queue[0]]))
        tiles, self.queue = self.queue[:count], self.queue[count:]
        age = scheduler.age[tiles]
        phases = np.select([age == 0, age < scheduler.guided(tiles)], [_FIRST, _GUIDED], _LATER)
        rungs, jobs = scheduler.rung[tiles], []
        for rung, phase in sorted(
            set(zip(rungs.tolist(), phases.tolist(), strict=True)), reverse=True
        ):
            group, parts = tiles[(rungs == rung) & (phases == phase)], 1
            if on_cpu:  # an equal number for each worker
                rounds = -(
                    -len(group) // (compute.threads * compute.chunk_size(self._tile_bytes(rung)))
                )
                parts = max(1, min(rounds * compute.threads, len(group) // _WORTH_A_THREAD), rounds)
            jobs += [(rung, phase, group[part]) for part in even_slices(len(group), parts)]
        return jobs

    def _do(self, job: Job) -> Tensor:
        rung, phase, tiles = job
        rows = self.pools[rung].tiles.searchsorted(tiles)
        indices = self._upload(np.stack([tiles, rows, self.scheduler.attempt[tiles]]))
        if self.compute.device.type == "cpu":
            return self.step(rung, phase, *indices)
        parts = self.compute.chunked(
            lambda part: self.step(rung, phase, *indices[:, part]),
            len(tiles),
            self._tile_bytes(rung),
        )
        return torch.cat(parts)

    def step(self, rung: int, phase: int, tiles: Tensor, rows: Tensor, attempt: Tensor) -> Tensor:
        """One step for tiles of one phase, wholly on the device. Returns their squared errors."""
        network, pool, kernels = self.networks[rung], self.pools[rung], self.compute.kernels
        theta, damping = pool.theta.index_select(0, rows), self.damping[tiles]
        if phase == _FIRST:
            damping = torch.full_like(damping, self.settings.damping)
            theta = self.init(network, tiles, attempt) if network.settings.depth else theta
        problem = samples = self.data.samples(tiles)
        rule = StepRule()
        if not self.scheduler.ladder.exact[rung]:
            problem, rule = self._tight(samples, tiles), _TIGHT_STEP
        elif self.prior and self.settings.guide_steps and phase != _LATER:
            count = math.ceil(_GUIDED_ROWS * self.data.size)
            problem = samples.joined(self.prior.rows(tiles, count, self.steps))
            damping = damping.clamp(min=_GUIDED_DAMPING * self.settings.damping)
            rule = _GUIDED_STEP
        theta, damping, loss = marquardt_step(
            network, theta, damping, problem, self.settings.scales, kernels, rule
        )
        if problem is not samples:
            loss = tile_loss(network, theta, samples, kernels)
        mean, spread = self.mean[tiles, None], self.spread[tiles, None]
        error, earlier = loss * spread[:, 0].square(), self.error[tiles]
        scaled, best = network.rescaled(theta, spread, mean), pool.best.index_select(0, rows)
        pool.best.index_copy_(0, rows, torch.where((error < earlier)[:, None], scaled, best))
        pool.theta.index_copy_(0, rows, theta)
        self.damping[tiles], self.error[tiles] = damping, torch.fmin(error, earlier)
        return error

    def _tight(self, samples: TileSamples, tiles: Tensor) -> TileSamples:
        """Rows are weighted by their inverse variances. A sample's is the tile's error, and the
        prior's is larger by its own. So the prior yields to a fit that gets closer than that."""
        if not self.prior:
            return samples
        rows = self.prior.rows(tiles, math.ceil(_TIGHT_ROWS * self.data.size), self.steps)
        whole = self.spread[tiles].square() * self.data.mass.flatten()[tiles]
        error = self.error[tiles] / whole.clamp(min=1e-30)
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
                theta = pool.best[self._upload(pool.tiles.searchsorted(channel * count + tiles))]
                some = None if len(tiles) == count else self._upload(tiles)
                banks.append(Bank(self.networks[rung], theta, some))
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
