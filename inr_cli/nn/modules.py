"""The learnable activations and the LRNN layer as ordinary torch modules. See `inr_cli.nn`."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from inr_cli.fields.activation import Activation, Parameters
from inr_cli.fields.draws import Draws
from inr_cli.fields.models.fourier import Fourier
from inr_cli.fields.models.hermite import Hermite
from inr_cli.fields.models.lrnn import Product
from inr_cli.fields.models.tropical import Tropical
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import REFERENCE, Backend, backend_for
from inr_cli.kernels.reference import Wave
from inr_cli.nn import matching

DEFAULT_REACH = 3.0
ROUNDING_TOLERANCE = 0.005  # of the function's largest value: about one rounding in bfloat16


class _Learnable(nn.Module):
    """A bank of one. With `fused=False` it runs in plain torch, with the same state dict."""

    def __init__(self, activation: Activation, width: int, fused: bool) -> None:
        super().__init__()
        self.activation, self.fused = activation, fused
        draws = Draws(
            int(torch.randint(2**31, (), device="cpu")), torch.zeros(1, dtype=torch.int64)
        )
        initial = activation.init(width, draws)
        self.slots = tuple(initial)
        for name, value in initial.items():
            self.register_parameter(
                name, nn.Parameter(value[0].to(torch.get_default_dtype(), copy=True))
            )

    def _context(self, x: Tensor) -> tuple[Parameters, Backend]:
        parameters = {name: getattr(self, name).to(x.dtype)[None, ..., None] for name in self.slots}
        plain = not self.fused or (
            torch.amp.is_autocast_available(x.device.type)
            and torch.is_autocast_enabled(x.device.type)
        )
        return parameters, REFERENCE if plain else backend_for(x.device)


class LearnableActivation(_Learnable):
    """With `tails`, the series holds on ±tails, and straight lines continue it beyond."""

    tail_slopes: Tensor  # (2,): on the left and on the right. `match` sets them.

    def __init__(
        self, activation: Activation, degree: int, fused: bool, tails: float | None
    ) -> None:
        super().__init__(activation, 1, fused)
        self.degree = degree
        self.tails = tails
        if tails is not None:
            self.register_buffer("tail_slopes", torch.tensor([0.0, 1.0]))

    def extra_repr(self) -> str:
        return f"degree={self.degree}, tails={self.tails}"

    def forward(self, x: Tensor) -> Tensor:
        wide = x.to(torch.promote_types(x.dtype, torch.float32))  # the terms cancel
        if self.tails is None:
            return self._series(wide).to(x.dtype)
        inner = wide.clamp(-self.tails, self.tails)
        slopes = self.tail_slopes.to(wide.dtype)
        tails = torch.where(wide < 0, slopes[0], slopes[1]) * (wide - inner)
        return (self._series(inner) + tails).to(x.dtype)

    def match(self, function: matching.Function, reach: float | None = None) -> Self:
        """Start as `function`, such as GELU, by matching values and derivatives on ±reach.

        The reach is that of the tails, or else 3. If rounding spoils the fit, this raises
        ValueError and changes nothing.
        """
        reach = (self.tails or DEFAULT_REACH) if reach is None else reach
        target = matching.sample(function, reach)
        matched = self._matched(target)
        self._check_rounding(target, matched)
        with torch.no_grad():
            for name, value in matched.items():
                getattr(self, name).copy_(value)
            if self.tails is not None:
                self.tail_slopes.copy_(matching.tail_slopes(function, self.tails))
        return self

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def _series(self, x: Tensor) -> Tensor:
        rows = math.gcd(x.numel(), 64)  # any split will do, and this one keeps the sums short
        split = x.reshape(1, rows, x.numel() // rows)
        return self.activation(split, *self._context(x)).view(x.shape)

    def _check_rounding(self, target: matching.Target, matched: Parameters) -> None:
        wide = torch.promote_types(self._dtype, torch.float32)
        rounded = {name: value.to(self._dtype).to(wide) for name, value in matched.items()}
        error = (self._values(target.z.to(wide), rounded) - target.value).abs().max()
        least = (self._unrounded(target, matched) - target.value).abs().max()
        if not error <= 2 * least + ROUNDING_TOLERANCE * target.value.abs().max():
            raise ValueError(
                f"A degree of {self.degree} cannot be matched on ±{target.z[-1]:g} in "
                f"{self._dtype}: rounding leaves an error of {error:.3g}. Lower the degree or the "
                "reach, and set `tails` for what lies beyond."
            )

    def _values(self, z: Tensor, coefficients: Parameters) -> Tensor:
        parameters = {name: value[None, :, None] for name, value in coefficients.items()}
        return self.activation(z[None, None], parameters, REFERENCE)[0, 0]

    def _unrounded(self, target: matching.Target, matched: Parameters) -> Tensor:
        return self._values(target.z, matched)

    def _matched(self, target: matching.Target) -> Parameters:
        raise NotImplementedError


class HermiteActivation(LearnableActivation):
    """Σ a_k·He_k(x)/k!, which starts with equal forward and backward gains for Gaussian input."""

    def __init__(self, degree: int = 3, fused: bool = True, tails: float | None = None) -> None:
        super().__init__(Hermite(degree), degree, fused, tails)

    def _matched(self, target: matching.Target) -> Parameters:
        return matching.hermite(target, self.degree, self._dtype)

    def _unrounded(self, target: matching.Target, matched: Parameters) -> Tensor:
        return matching.best_polynomial(target, self.degree)


class FourierActivation(LearnableActivation):
    """a_0 + Σ a_k·cos(f_k·x - φ_k)/k!, which starts with both gains 1 for input uniform in ±π."""

    def __init__(self, degree: int = 6, tails: float | None = None) -> None:
        super().__init__(Fourier(degree), degree, False, tails)

    def _matched(self, target: matching.Target) -> Parameters:
        return matching.fourier(target, self.degree)


class TropicalActivation(LearnableActivation):
    """(√2/p)·max_k (a_k + k·x), which is convex, or if `rational` a difference of two such."""

    def __init__(self, degree: int = 6, rational: bool = False, tails: float | None = None) -> None:
        super().__init__(Tropical(degree, rational), degree, False, tails)
        self.rational = rational

    def _matched(self, target: matching.Target) -> Parameters:
        return (matching.rational if self.rational else matching.tropical)(target, self.degree)


class LRNNLayer(_Learnable):
    """[..., in_features] to [..., out_features]: neurons Π_j (1 + γ·g_j(z_j)), then LayerNorm.

    Each g_j is a small MLP with `units` hidden units. `omega` scales the first projection
    weights: about 30 for a first layer on coordinates in ±1, and 1 elsewhere.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        factors: int = 4,
        wave: Wave = "sine",
        units: int = 1,
        shared: bool = False,
        layer_norm: bool = True,
        omega: float = 1.0,
        fused: bool = True,
    ) -> None:
        model = ModelSettings(
            factors=factors,
            wave=wave,
            units=units,
            shared=shared,
            layer_norm=layer_norm,
            affine=True,
            amplitude=1,
        )
        super().__init__(Product(model), out_features, fused)
        self.in_features, self.out_features = in_features, out_features
        weight = torch.empty(in_features + 1, out_features * factors).uniform_(-1, 1)
        weight[:-1] *= omega * math.sqrt(3 / in_features)
        weight[-1] *= math.pi
        self.projection = nn.Parameter(weight)  # the bias is its last row

    def forward(self, x: Tensor) -> Tensor:
        p, kernels = self._context(x)
        weight, p = self.activation.fold(self.projection.to(x.dtype)[None], p)
        h = self.activation.layer(weight, x.reshape(-1, self.in_features).T[None], p, kernels)
        return h[0].T.reshape(*x.shape[:-1], self.out_features)
