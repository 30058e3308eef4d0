"""The flow dz/dt = (A_t z - z) / (1 - t) from noise to data: step by step, or as one matrix."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from inr_cli.apps.linearizer.algebra import LowRank
from inr_cli.apps.linearizer.backbones import zeroed
from inr_cli.apps.linearizer.settings import Method

TIME_FEATURES = 32


class TimeMatrix(nn.Module):
    """A_t = L M_t R^T, which predicts g(data) from z_t. Its rank is at most that of M_t.

    M_t = I + (1 - t) N_t, and an MLP of t gives N_t. Where L = R is orthonormal, N_t is the
    velocity itself, so no error of the MLP is divided by 1 - t.
    """

    def __init__(self, size: int, rank: int) -> None:
        super().__init__()
        basis = torch.linalg.qr(torch.randn(size, rank)).Q.contiguous()
        self.left = nn.Parameter(basis)
        self.right = nn.Parameter(basis.clone())
        self.features = nn.Sequential(nn.Linear(1, TIME_FEATURES), nn.Tanh())
        # N_t is a multiple of the identity plus a full matrix: the first is most of the answer,
        # and is learnt from `rank` times as many numbers.
        self.diagonal = zeroed(nn.Linear(TIME_FEATURES, 1))
        self.full = nn.Parameter(torch.zeros(TIME_FEATURES, rank, rank))

    def rates(self, times: Tensor) -> Tensor:
        """N_t for each of the times: (T,) -> (T, rank, rank)."""
        features = self.features(4 * times[:, None] - 2)
        full = torch.tensordot(features, self.full, dims=1) / TIME_FEATURES
        return full + self.diagonal(features)[:, :, None] * self._identity()

    def cores(self, times: Tensor) -> Tensor:
        """M_t for each of the times."""
        return self._identity() + (1 - times)[:, None, None] * self.rates(times)

    def forward(self, z: Tensor, times: Tensor) -> Tensor:
        """A_t z, with a time for each row."""
        return torch.einsum("nij,nj->ni", self.cores(times), z @ self.right) @ self.left.T

    def at(self, time: float) -> LowRank:
        return LowRank(self.left @ self.cores(self.left.new_full((1,), time))[0], self.right)

    def _identity(self) -> Tensor:
        return torch.eye(self.left.shape[1], dtype=self.left.dtype, device=self.left.device)


def _step(
    matrix_at: Callable[[float], LowRank], z: Tensor, times: tuple[float, ...], size: float
) -> Tensor:
    """An Euler step, given one time; a Runge-Kutta step, given three."""

    def velocity(point: Tensor, time: float) -> Tensor:
        return (matrix_at(time)(point) - point) / (1 - time)

    k1 = velocity(z, times[0])
    if len(times) == 1:
        return z + size * k1
    k2 = velocity(z + size / 2 * k1, times[1])
    k3 = velocity(z + size / 2 * k2, times[1])
    k4 = velocity(z + size * k3, times[2])
    return z + size / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def _times_before_last(steps: int, method: Method) -> Iterator[tuple[float, ...]]:
    offsets = (0.0,) if method == "euler" else (0.0, 0.5, 1.0)
    return (tuple((step + offset) / steps for offset in offsets) for step in range(steps - 1))


def integrate(matrix: TimeMatrix, z: Tensor, steps: int, method: Method = "euler") -> Tensor:
    """Carry z from t = 0 to 1. The last step is Euler's, as the velocity is undefined at 1."""
    for times in _times_before_last(steps, method):
        z = _step(matrix.at, z, times, 1 / steps)
    return _step(matrix.at, z, ((steps - 1) / steps,), 1 / steps)


def collapse(matrix: TimeMatrix, steps: int, method: Method = "euler") -> LowRank:
    """The one matrix B for which B z equals `integrate(matrix, z, steps, method)`.

    The last step, I + dt (A_t - I) / dt, is A_t = L R^T itself. So B = L (P^T R)^T, with P the
    product of the earlier steps, and only the columns of R need to be carried back through them.
    The transpose of a step is the same scheme on A_t^T, with its times reversed.
    """
    last = matrix.at((steps - 1) / steps)
    rows = last.right.T
    for times in reversed(list(_times_before_last(steps, method))):
        rows = _step(lambda time: matrix.at(time).transpose(), rows, times[::-1], 1 / steps)
    return LowRank(last.left, rows.T)
