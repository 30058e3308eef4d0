"""The three kinds of Linearizer that can be fitted: a generator, a projector and a stylizer."""

import copy
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inr_cli.apps.linearizer.algebra import Linearizer, LowRank
from inr_cli.apps.linearizer.backbones import Shape
from inr_cli.apps.linearizer.invertible import (
    AutoencoderCouplings,
    CodeFlow,
    Flattened,
    Invertible,
    PictureCouplings,
)
from inr_cli.apps.linearizer.sampler import TimeMatrix, collapse, integrate
from inr_cli.apps.linearizer.settings import Method, NetworkSettings


class Generator(nn.Module):
    """Noise to pictures in one step: g^-1(B g(noise)), where B is the collapsed trajectory."""

    kind = "generator"
    g: Invertible
    collapsed: Tensor  # (2, CHW, rank): the left and right factors of B

    def __init__(self, shape: Shape, network: NetworkSettings, joint: bool = False) -> None:
        super().__init__()
        self.shape, self.joint = shape, joint
        if joint:
            couplings = PictureCouplings(shape[0], network.couplings, network.width, levels=2)
            self.g = Flattened(couplings, shape)
        else:
            flow = CodeFlow(network.rank, network.flow_couplings, network.flow_width)
            self.g = AutoencoderCouplings(shape, network.rank, network.width, flow)
        self.matrix = TimeMatrix(math.prod(shape), network.rank)
        self.register_buffer("collapsed", torch.zeros(2, math.prod(shape), network.rank))

    @torch.no_grad()
    def collapse(self, steps: int, method: Method = "euler") -> None:
        """Store the product of `steps` steps, formed in float64 (which only a CPU always has)."""
        product = collapse(copy.deepcopy(self.matrix).cpu().double(), steps, method)
        self.collapsed.copy_(torch.stack([product.left, product.right]).to(self.collapsed.dtype))

    def linearizer(self) -> Linearizer:
        """The one-step sampler, with all its algebra."""
        return Linearizer(self.g, LowRank(self.collapsed[0], self.collapsed[1]), self.g)

    def initial_state(self, normal: Tensor) -> Tensor:
        """z_0 = g(noise), from standard normal numbers (N, CHW).

        Joint training takes noise that is normal as pixels. The staged recipe takes noise that is
        normal in the space which g induces, so that g(noise) costs nothing.
        """
        return self.g((normal.unflatten(1, self.shape) + 1) / 2) if self.joint else normal

    def forward(self, normal: Tensor) -> Tensor:
        return self.g.inverse(self.linearizer().matrix(self.initial_state(normal)))

    def stepwise(self, normal: Tensor, steps: int, method: Method = "euler") -> Tensor:
        return self.g.inverse(integrate(self.matrix, self.initial_state(normal), steps, method))

    def invert(self, pictures: Tensor) -> Tensor:
        """B^+ g(x): the shortest z_0 whose sample is nearest to each picture."""
        return self.linearizer().matrix.pseudo_inverse()(self.g(pictures))

    def regenerate(self, z_0: Tensor) -> Tensor:
        """The sample of each z_0."""
        return self.g.inverse(self.linearizer().matrix(z_0))


class IdempotentProjector(nn.Module):
    """f(x) = g^-1(Q L Q^T g(x)), with Q orthonormal and L diagonal and binary, so f(f(x)) = f(x).

    Any other invertible Q could be absorbed into g.
    """

    kind = "projector"

    def __init__(self, shape: Shape, network: NetworkSettings) -> None:
        super().__init__()
        self.shape = shape
        self.g = AutoencoderCouplings(
            shape, network.rank, network.width, CodeFlow(network.rank, 0, 0)
        )
        self.logits = nn.Parameter(torch.ones(network.rank))

    def spectrum(self) -> Tensor:
        """Exactly 0 or 1, with the gradient of a sigmoid (the straight-through estimator)."""
        soft = self.logits.sigmoid()
        return (self.logits > 0).to(soft.dtype) + (soft - soft.detach())

    def linearizer(self) -> Linearizer:
        carriers = self.g.carriers
        return Linearizer(self.g, LowRank(carriers * self.spectrum(), carriers), self.g)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.linearizer()(pictures)


class Stylizer(nn.Module):
    """f_s(x) = g^-1(A_s g(x)), for pictures of any size.

    Each A_s is a convolution: a banded matrix, which repeats at every position.
    """

    kind = "stylizer"

    def __init__(self, channels: int, styles: Sequence[str], network: NetworkSettings) -> None:
        super().__init__()
        self.channels, self.styles = channels, list(styles)
        self.g = PictureCouplings(channels, network.couplings, network.width, levels=0)
        identity = nn.init.dirac_(torch.empty(4 * channels, 4 * channels, 3, 3))
        self.matrices = nn.Parameter(identity.repeat(len(styles), 1, 1, 1, 1))

    def apply_matrix(self, z: Tensor, matrix: Tensor) -> Tensor:
        return F.conv2d(F.pad(z, (1, 1, 1, 1), mode="replicate"), matrix)

    def forward(self, pictures: Tensor, weights: Tensor) -> Tensor:
        """Apply sum_s w_s A_s + (1 - sum_s w_s) I: unspent weight leaves the picture as it is."""
        rows, columns = pictures.shape[2:]
        z = self.g(F.pad(pictures, (0, columns % 2, 0, rows % 2), mode="replicate"))
        styled = self.apply_matrix(z, torch.tensordot(weights, self.matrices, dims=1))
        return self.g.inverse(styled + (1 - weights.sum()) * z)[..., :rows, :columns]


Model = Generator | IdempotentProjector | Stylizer
