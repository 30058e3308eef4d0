"""Levenberg-Marquardt on many independent tiles.

A step of the loop gives one step to every tile that needs it, so the whole signal sharpens
together and can be saved at any moment. Before its first step a tile is its mean.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.field import Bank
from inr_cli.fields.network import Network
from inr_cli.kernels.compute import Compute, even_slices
from inr_cli.solvers.loop import Progress, Reason, State
from inr_cli.solvers.marquardt import TileSamples, marquardt_step
from inr_cli.solvers.scheduler import Goal, TileScheduler
from inr_cli.solvers.settings import SolverSettings

_CHUNKS_AT_A_TIME = 24  # for each worker, between two returns to the loop
Job = tuple[int, int, np.ndarray]  # bank, phase, tiles
_RESTART = -1  # a tile's phase is this, or its age up to the point where that stops mattering


class TileData(Protocol):
    """Standardised samples, a chunk of tiles at a time. Each bank has one output."""

    mean: Tensor  # [banks, tiles]; the signal is mean + spread·y
    spread: Tensor
    mass: Tensor  # [tiles], the sum of a tile's weights
    size: int  # samples in a tile

    def samples(self, bank: int, tiles: Tensor, guide: int | None = None) -> TileSamples:
        """The measured samples, or the `guide`-th set of interpolated ones between them."""


class TileLearner:
    def __init__(
        self,
        networks: list[Network],
        data: TileData,
        init: Callable[[Network, int, Tensor, Tensor], Tensor],  # θ for (bank, tiles, attempt)
        goal: Goal,
        settings: SolverSettings,
        compute: Compute,
    ) -> None:
        self.data, self.goal, self.settings, self.compute = data, goal, settings, compute
        self.init = init
        self.thetas = [data.mean.new_zeros(len(data.mass), network.size) for network in networks]
        self.banks = [  # the best weights so far, in the signal's units
            Bank(network, network.rescaled(theta, spread[:, None], mean[:, None]))
            for network, theta, spread, mean in zip(
                networks, self.thetas, data.spread, data.mean, strict=True
            )
        ]
        self.error = data.spread.square() * data.mass
        self.damping = torch.zeros_like(self.error)
        self.steps = 0
        self.queue = np.zeros(0, np.int64)  # this step's remaining tiles, as bank·tiles + tile
        self._queued = 0  # tiles in this step
        self._scheduler: TileScheduler | None = None

    @property
    def scheduler(self) -> TileScheduler:
        if self._scheduler is None:
            overparameterized = [bank.network.size > 1.5 * self.data.size for bank in self.banks]
            variance = (self.data.spread.square() * self.data.mass).cpu().numpy()
            self._scheduler = TileScheduler(
                variance, self.data.mass.cpu().double().numpy(), overparameterized, self.goal
            )
        return self._scheduler

    def advance(self, spent: float) -> Progress:
        scheduler = self.scheduler
        if len(self.queue) == 0:
            active = np.flatnonzero(scheduler.active(self.steps))
            self.queue = active[np.argsort(-scheduler.error.flat[active], kind="stable")]
            self._queued = len(self.queue)
        if scheduler.reached or len(self.queue) == 0:
            on_target = scheduler.loss <= self.goal.overall
            return Progress(self.steps, scheduler.loss, "target" if on_target else "converged", 1.0)
        jobs = self._take_jobs()
        errors = torch.cat(self._do(jobs)).cpu().numpy()  # the step's one wait for the device
        for bank, _, tiles in jobs:
            scheduler.record(bank, tiles, errors[: len(tiles)])
            errors = errors[len(tiles) :]
        self.steps += scheduler.reached or len(self.queue) == 0
        finished: Reason | None = "target" if scheduler.reached else None
        partial = 1 - len(self.queue) / max(self._queued, len(self.queue)) if len(self.queue) else 0
        return Progress(self.steps, scheduler.loss, finished, scheduler.fraction(), partial)

    def _tile_bytes(self, bank: int) -> int:
        """Activations, their gradients, and the stacked copy; a GPU also holds Gram matrices."""
        size, values = self.data.size, self.banks[bank].network.values_per_sample
        fused = self.compute.kernels.name == "numba"
        return 4 * size * (3 * values if fused else 6 * values + 4 * size)

    def _take_jobs(self) -> list[Job]:
        # On a GPU one chunk is thousands of tiles, and Ctrl-C waits for it.
        chunks = (
            _CHUNKS_AT_A_TIME * self.compute.threads if self.compute.device.type == "cpu" else 1
        )
        count = chunks * self.compute.chunk_size(self._tile_bytes(0))
        taken, self.queue = self.queue[:count], self.queue[count:]
        banks, tiles = np.divmod(taken, len(self.data.mass))
        age, plain = self.scheduler.age[banks, tiles], max(1, self.settings.guide_steps)
        # A second attempt takes no guides: near the Nyquist frequency they can be what misled it.
        again = np.where(age == 0, _RESTART, plain)
        phases = np.where(self.scheduler.attempt[banks, tiles] > 0, again, np.minimum(age, plain))
        jobs = []
        for bank, phase in np.unique(np.stack([banks, phases], 1), axis=0).tolist():
            group = tiles[(banks == bank) & (phases == phase)]
            parts = 1
            if self.compute.device.type == "cpu":
                parts = -(-len(group) // self.compute.chunk_size(self._tile_bytes(bank)))
                parts = max(parts, min(self.compute.threads, len(group) // 4))
            jobs += [(bank, phase, group[part]) for part in even_slices(len(group), parts)]
        return jobs

    def _do(self, jobs: list[Job]) -> list[Tensor]:
        def work(job: Job) -> Tensor:
            bank, phase, tiles = job
            host = torch.from_numpy(np.stack([tiles, self.scheduler.attempt[bank, tiles]]))
            index, attempt = self.compute.upload(host)
            if self.compute.device.type == "cpu":
                return self.step(bank, phase, index, attempt)
            parts = self.compute.chunked(
                lambda part: self.step(bank, phase, index[part], attempt[part]),
                len(tiles),
                self._tile_bytes(bank),
            )
            return torch.cat(parts)

        return self.compute.each(work, jobs)

    def step(self, bank: int, phase: int, tiles: Tensor, attempt: Tensor) -> Tensor:
        """One step for tiles of one phase, wholly on the device. Returns their squared errors."""
        network, best, kernels = (
            self.banks[bank].network,
            self.banks[bank].theta,
            self.compute.kernels,
        )
        theta, damping = self.thetas[bank][tiles], self.damping[bank, tiles]
        if phase in (0, _RESTART):
            theta = self.init(network, bank, tiles, attempt)
            damping = torch.full_like(damping, self.settings.damping)
        guided = 0 <= phase < self.settings.guide_steps
        samples = self.data.samples(bank, tiles, phase if guided else None)
        theta, damping, loss = marquardt_step(
            network, theta, damping, samples, self.settings.scales, kernels
        )
        if guided:
            samples = self.data.samples(bank, tiles)
            loss = samples.loss(network(theta, samples.x, kernels))
        mean, spread = self.data.mean[bank, tiles], self.data.spread[bank, tiles]
        error, earlier = loss * spread.square(), self.error[bank, tiles]
        scaled = network.rescaled(theta, spread[:, None], mean[:, None])
        best[tiles] = torch.where((error < earlier)[:, None], scaled, best[tiles])
        self.thetas[bank][tiles], self.damping[bank, tiles] = theta, damping
        self.error[bank, tiles] = torch.fmin(error, earlier)
        return error

    def state_dict(self) -> State:
        """The live tensors, not copies."""
        state = {"error": self.error, "damping": self.damping}
        state |= {f"theta{k}": theta for k, theta in enumerate(self.thetas)}
        state |= {f"best{k}": bank.theta for k, bank in enumerate(self.banks)}
        state |= {
            f"agenda.{n}": torch.from_numpy(getattr(self.scheduler, n))
            for n in TileScheduler.ARRAYS
        }
        return state | {"queue": torch.from_numpy(self.queue), "steps": torch.tensor(self.steps)}

    def load_state_dict(self, state: State) -> None:
        self.queue, self.steps = state["queue"].numpy().copy(), int(state["steps"])
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
