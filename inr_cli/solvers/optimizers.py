"""Adam and SOAP on a bank's θ. Every network of the bank has its own statistics."""

import math

import torch
from torch import Tensor

from inr_cli.fields.network import Block, Network
from inr_cli.kernels.backend import Backend
from inr_cli.kernels.compute import Compute
from inr_cli.loop import State
from inr_cli.solvers.settings import SolverSettings

_LONGEST_AXIS = 1024  # a longer axis is not rotated: its basis would cost more than the network
_EARLY_STEPS = 6  # the bases are refreshed at each of these, while they are far from settled


class Moments:
    """Adam for one block, seen as a tensor [networks, *axes]."""

    def __init__(
        self,
        shape: tuple[int, ...],
        like: Tensor,
        betas: tuple[float, float],
        epsilon: float = 1e-15,
    ) -> None:
        self.betas, self.epsilon = betas, epsilon
        self.mean, self.square = like.new_zeros(shape), like.new_zeros(shape)

    def direction(self, grad: Tensor, step: int) -> Tensor:
        """The update for a rate of 1; `step` counts from 1."""
        first, second = self.betas
        self.mean.lerp_(grad, 1 - first)
        self.square.mul_(second).addcmul_(grad, grad, value=1 - second)
        size = self.square.sqrt().add_(self.epsilon)
        return (self.mean / size).mul_(math.sqrt(1 - second**step) / (1 - first**step))

    def state(self) -> State:
        return {"mean": self.mean, "square": self.square}


class RotatedMoments(Moments):
    """SOAP (Vyas et al., 2024): Adam in the eigenbases of the gradient's covariances."""

    def __init__(
        self, shape: tuple[int, ...], like: Tensor, settings: SolverSettings, kernels: Backend
    ) -> None:
        super().__init__(shape, like, settings.betas)
        self.refresh, self.matmul = settings.refresh, kernels.matmul
        axes = [axis for axis in range(1, len(shape)) if 1 < shape[axis] <= _LONGEST_AXIS]
        eye = {axis: torch.eye(shape[axis], dtype=like.dtype, device=like.device) for axis in axes}
        self.bases = {axis: eye[axis].repeat(shape[0], 1, 1) for axis in axes}
        self.covariances = {axis: torch.zeros_like(basis) for axis, basis in self.bases.items()}

    def direction(self, grad: Tensor, step: int) -> Tensor:
        if step <= 5 * _EARLY_STEPS or step % 2 == 0:  # later, half the gradients are plenty
            for axis, covariance in self.covariances.items():
                rows = grad.movedim(axis, 1).flatten(2)
                covariance.mul_(self.betas[1]).add_(self.matmul(rows, rows.mT))
        if step <= _EARLY_STEPS or step % self.refresh == 0:
            self._refresh()
        # After a refresh, a direction's second moment can be stale and tiny: hence the clip.
        rotated = super().direction(self._rotate(grad), step).clamp_(-1, 1)
        return self._rotate(rotated, back=True)

    def _rotate(self, tensor: Tensor, back: bool = False) -> Tensor:
        for axis, basis in self.bases.items():
            matrix = basis if back else basis.mT  # applied from the left
            if axis == tensor.ndim - 1:
                tensor = self.matmul(tensor.flatten(1, -2), matrix.mT).view(tensor.shape)
            else:
                moved = tensor.movedim(axis, 1)
                tensor = self.matmul(matrix, moved.flatten(2)).view(moved.shape).movedim(1, axis)
        return tensor

    def _refresh(self) -> None:
        """One power iteration. Unlike `eigh`, QR keeps a basis near the last one."""
        mean = self._rotate(self.mean, back=True)
        for axis, basis in self.bases.items():
            covariance = self.covariances[axis]
            size = covariance.diagonal(dim1=1, dim2=2).amax(1)[:, None, None] + 1e-30
            image = torch.baddbmm(basis, covariance / size, basis, beta=1e-7)
            order = (basis * image).sum(1).argsort(dim=1, descending=True, stable=True)
            image = image.gather(2, order[:, None].expand_as(image))
            on_host = image.device.type == "mps"  # which has no QR
            basis.copy_(torch.linalg.qr(image.cpu() if on_host else image).Q)
            shape = [n if k in (0, axis) else 1 for k, n in enumerate(mean.shape)]
            self.square.copy_(self.square.gather(axis, order.view(shape).expand_as(mean)))
        self.mean.copy_(self._rotate(mean))

    def state(self) -> State:
        bases = {f"basis{axis}": basis for axis, basis in self.bases.items()}
        return super().state() | bases | {f"covariance{a}": c for a, c in self.covariances.items()}


class Optimizer:
    def __init__(
        self, network: Network, theta: Tensor, settings: SolverSettings, compute: Compute
    ) -> None:
        self.network, self.theta, self.settings, self.compute = network, theta, settings, compute
        self.sizes = [block.size for block in network.blocks]
        self.scales = theta.new_tensor([x for block in network.blocks for x in self._scales(block)])
        # Adam treats every weight alike, so one update serves all blocks.
        whole = settings.name == "adam"
        self.whole = Moments(theta.shape, theta, settings.betas) if whole else None
        self.moments = [] if whole else [self._moments(block) for block in network.blocks]

    def _moments(self, block: Block) -> Moments:
        # Only a linear map is rotated. Its role says so, never the number of its axes.
        if block.axes:
            return RotatedMoments(
                (len(self.theta), *block.axes), self.theta, self.settings, self.compute.kernels
            )
        return Moments((len(self.theta), block.size), self.theta, self.settings.betas)

    def _scales(self, block: Block) -> list[float]:
        """Of each weight's rate. SOAP's update of an n×n map has a norm of about √n; its rate is
        that for n = 256."""
        scale = getattr(self.settings.scales, block.role)
        if self.settings.name == "soap" and block.role in ("second", "hidden"):
            scale *= math.sqrt(256 / block.shape[0])
        if block.role != "first" or self.network.encoding is not None:
            return [scale] * block.size
        # The coordinates' scale is folded into the weights, but not into the bias.
        folded, biases = scale * self.network.settings.input_scale, block.shape[1]
        return [folded] * (block.size - biases) + [scale] * biases

    def update(self, grad: Tensor, rate: float, step: int) -> None:
        if self.whole:
            self.theta.addcmul_(self.whole.direction(grad, step), self.scales, value=-rate)
            return
        thetas, grads, scales = (x.split(self.sizes, -1) for x in (self.theta, grad, self.scales))

        def work(k: int) -> None:
            moments = self.moments[k]
            direction = moments.direction(grads[k].view(moments.mean.shape), step).flatten(1)
            thetas[k].addcmul_(direction, scales[k], value=-rate)

        self.compute.each(work, sorted(range(len(self.sizes)), key=lambda k: -self.sizes[k]))

    def state(self) -> State:
        states = [moments.state() for moments in self.moments]
        if self.whole:
            parts = (x.split(self.sizes, 1) for x in (self.whole.mean, self.whole.square))
            states = [{"mean": a, "square": b} for a, b in zip(*parts, strict=True)]
        named = zip(self.network.blocks, states, strict=True)
        return {f"{b.name}.{key}": value for b, state in named for key, value in state.items()}


def scheduled_rate(settings: SolverSettings, step: int, spent: float) -> float:
    """The rate for the step after `step` completed ones, with the share `spent` of the run over."""
    factor = 1.0
    if settings.schedule == "hold":
        factor = min((step + 1) / 10, 1.0, (1 - spent) / (1 - settings.hold))
    elif settings.schedule == "stairs":
        factor = settings.decay ** (step // settings.decay_steps)
    elif settings.schedule == "exponential":
        factor = settings.decay**spent
    return settings.rate * factor
