"""Invertible networks: the g of a Linearizer. Pictures are (N, C, H, W), in 0..1."""

import math
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inr_cli.apps.linearizer.backbones import Autoencoder, Shape, UNet, perceptron


class Invertible(nn.Module):
    """A module whose `inverse` undoes `forward` by construction, whatever its weights."""

    def inverse(self, z: Tensor) -> Tensor:
        raise NotImplementedError


class AffineCoupling(nn.Module):
    """A fixed rotation of axis 1, then one half shifted and scaled by a network of the other."""

    rotation: Tensor

    def __init__(self, size: int, net: nn.Module) -> None:
        super().__init__()
        self.halves = self.split_sizes(size)
        self.net = net
        self.register_buffer("rotation", torch.linalg.qr(torch.randn(size, size)).Q.contiguous())

    @staticmethod
    def split_sizes(size: int) -> list[int]:
        return [size // 2, size - size // 2]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the logarithm of each scale."""
        kept, moved = _rotate(x, self.rotation).split(self.halves, dim=1)
        shift, log_scale = self._shift_and_log_scale(kept)
        return torch.cat([kept, (moved + shift) * log_scale.exp()], dim=1), log_scale

    def inverse(self, z: Tensor) -> Tensor:
        kept, moved = z.split(self.halves, dim=1)
        shift, log_scale = self._shift_and_log_scale(kept)
        return _rotate(torch.cat([kept, moved / log_scale.exp() - shift], dim=1), self.rotation.T)

    def _shift_and_log_scale(self, kept: Tensor) -> tuple[Tensor, Tensor]:
        # Bounding the input and the scale keeps the inverse accurate far from the data.
        shift, scale = self.net(kept.clamp(-8, 8)).chunk(2, dim=1)
        return shift, scale.tanh()


def _rotate(x: Tensor, rotation: Tensor) -> Tensor:
    return x @ rotation if x.ndim == 2 else (x.movedim(1, -1) @ rotation).movedim(-1, 1)


def _undo(couplings: nn.ModuleList, z: Tensor) -> Tensor:
    for coupling in reversed(couplings):
        z = cast(AffineCoupling, coupling).inverse(z)
    return z


class CodeFlow(Invertible):
    """A normalising flow on codes (N, rank). With no couplings it is the identity."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, rank: int, couplings: int, width: int) -> None:
        super().__init__()
        kept, moved = AffineCoupling.split_sizes(rank)
        self.register_buffer("mean", torch.zeros(rank))
        self.register_buffer("deviation", torch.ones(rank))
        self.couplings = nn.ModuleList(
            AffineCoupling(rank, perceptron(kept, width, 2 * moved)) for _ in range(couplings)
        )

    def with_log_determinant(self, codes: Tensor) -> tuple[Tensor, Tensor]:
        z = (codes - self.mean) / self.deviation
        log_scales = [-self.deviation.log().expand_as(z)]
        for coupling in self.couplings:
            z, log_scale = coupling(z)
            log_scales.append(log_scale)
        return z, torch.cat(log_scales, dim=1).sum(1)

    def forward(self, codes: Tensor) -> Tensor:
        return self.with_log_determinant(codes)[0]

    def inverse(self, z: Tensor) -> Tensor:
        return _undo(self.couplings, z) * self.deviation + self.mean


class AutoencoderCouplings(Invertible):
    """Two additive couplings that hold an autoencoder (E, D), then a flow: pictures to (N, CHW).

    The orthonormal `carriers` Q are directions in which the data hardly varies. With
    x - mean = rest + Q q,

        u = gain q + E(rest)
        v = rest - (D(u) - mean, less its part along Q)
        z = v + Q flow(u)

    So the carriers hold the code, and all other directions hold what the decoder missed.
    """

    carriers: Tensor  # (CHW, rank)
    gain: Tensor  # ()
    mean: Tensor  # (CHW,)

    def __init__(self, shape: Shape, rank: int, width: int, flow: CodeFlow) -> None:
        super().__init__()
        self.shape = shape
        self.autoencoder = Autoencoder(shape, rank, width)
        self.flow = flow
        self.register_buffer("carriers", torch.eye(math.prod(shape), rank))
        self.register_buffer("gain", torch.ones(()))
        self.register_buffer("mean", torch.zeros(math.prod(shape)))

    def code(self, pictures: Tensor) -> Tensor:
        """u."""
        along, rest = self._split(pictures.flatten(1) - self.mean)
        return self.gain * along + self._encode(rest)

    def learnt_code(self, pictures: Tensor) -> Tensor:
        """E(rest): u without the carriers' own share."""
        return self._encode(self._split(pictures.flatten(1) - self.mean)[1])

    def forward(self, x: Tensor) -> Tensor:
        along, rest = self._split(x.flatten(1) - self.mean)
        code = self.gain * along + self._encode(rest)
        return rest - self._decode(code) + self.flow(code) @ self.carriers.T

    def inverse(self, z: Tensor) -> Tensor:
        gaussian, missed = self._split(z)
        code = self.flow.inverse(gaussian)
        rest = missed + self._decode(code)
        along = (code - self._encode(rest)) / self.gain
        return (self.mean + rest + along @ self.carriers.T).unflatten(1, self.shape)

    def _split(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        """The coordinates along the carriers, and what remains. Never in half precision."""
        with torch.autocast("cpu", enabled=False):
            along = flat @ self.carriers
            return along, flat - along @ self.carriers.T

    def _encode(self, rest: Tensor) -> Tensor:
        # The factor brings pixels to about unit variance.
        return self.autoencoder.encode(4 * rest.unflatten(1, self.shape))

    def _decode(self, code: Tensor) -> Tensor:
        return self._split(self.autoencoder.logits(code).sigmoid().flatten(1) - self.mean)[1]


class PictureCouplings(Invertible):
    """Convolutional couplings: (N, C, H, W) to (N, 4C, H/2, W/2), for any even H and W."""

    def __init__(self, channels: int, couplings: int, width: int, levels: int) -> None:
        super().__init__()
        self.couplings = nn.ModuleList(
            AffineCoupling(4 * channels, UNet(2 * channels, width, 4 * channels, levels))
            for _ in range(couplings)
        )

    def forward(self, x: Tensor) -> Tensor:
        z = F.pixel_unshuffle(2 * x - 1, 2)
        for coupling in self.couplings:
            z, _ = coupling(z)
        return z

    def inverse(self, z: Tensor) -> Tensor:
        return (F.pixel_shuffle(_undo(self.couplings, z), 2) + 1) / 2


class Flattened(Invertible):
    """Picture couplings on one size of picture, with outputs as vectors (N, CHW)."""

    def __init__(self, inner: PictureCouplings, shape: Shape) -> None:
        super().__init__()
        self.inner = inner
        self.inner_shape = (4 * shape[0], shape[1] // 2, shape[2] // 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x).flatten(1)

    def inverse(self, z: Tensor) -> Tensor:
        return self.inner.inverse(z.unflatten(1, self.inner_shape))
