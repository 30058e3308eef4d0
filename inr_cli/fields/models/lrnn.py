"""LRNN (Maharaj and Nair, 2026).

A neuron is Π_j (1 + γ·g_j(z_j)), with γ = d^(-1/2) and g(z) = Σ_m v_m·σ(a_m·z + b_m).
"""

import math
import operator
from functools import reduce

import torch
from torch import Tensor

from inr_cli.fields.activation import Activation, Glsl, Parameters, Slot
from inr_cli.fields.draws import Draws
from inr_cli.fields.jets import Jet
from inr_cli.fields.model import PlainModel, Sinusoids, Weights, ridge_biases
from inr_cli.fields.models.siren import Periodic, wave_derivatives, wave_glsl
from inr_cli.fields.models.spder import NOT_SMOOTH
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import Backend
from inr_cli.kernels.chain import ChainLayer
from inr_cli.kernels.reference import NORM_EPSILON, multiply_out


class Product(Activation):
    """With one hidden unit, a and b only repeat the projection, and LayerNorm's gain and bias only
    repeat the next layer. They are left out unless `affine` is set."""

    def __init__(self, model: ModelSettings, layer: int = 0) -> None:
        self.model = model
        self.fan_in = model.factors_of(layer)
        self.gamma = self.fan_in**-0.5
        self.smooth = model.wave != "spder" and not model.aperiodic
        self.fused = model.units == 1 and not model.aperiodic  # the kernels know only waves
        self.normalized = model.layer_norm and model.depth > 1
        if self.fused and not model.affine and not model.shared:
            self.chain = ChainLayer(model.wave, self.fan_in, self.normalized)

    def _shape(self, width: int) -> tuple[int, int, int]:
        return 1 if self.model.shared else width, self.fan_in, self.model.units

    def slots(self, width: int) -> dict[str, Slot]:
        slots = {"v": Slot(self._shape(width))}
        if self.model.affine or self.model.units > 1:
            slots |= dict.fromkeys("ab", Slot(self._shape(width), "inner"))
        if self.model.affine and self.normalized:
            slots |= dict.fromkeys(("gain", "bias"), Slot((width,), "norm"))
        return slots

    def init(self, width: int, draws: Draws) -> Parameters:
        shape, units = self._shape(width), self.model.units
        slots = self.slots(width)
        values = {"v": draws.sign(*shape) * (self.model.amplitude / math.sqrt(units))}
        phases = draws.uniform(*shape)  # also if unused, so that later weights are drawn alike
        if "a" in slots:
            values["a"] = draws.constant(torch.linspace(1, 1 / units, units).expand(shape))
            values["b"] = phases * (math.pi if units > 1 else 0)
        if "gain" in slots:
            values["gain"] = draws.constant(torch.ones(width))
            values["bias"] = torch.zeros_like(values["gain"])
        if self.model.start == "published":  # a and b as an `nn.Linear` would start, times ω
            values |= {name: draws.uniform(*shape) * (self.model.omega or 30) for name in "ab"}
            values["v"] = draws.uniform(*shape) * self.model.amplitude
        return {name: values[name] for name in slots}

    def fold(self, weight: Tensor, p: Parameters) -> tuple[Tensor, Parameters]:
        if "a" not in p or self.model.units > 1:
            return weight, p
        a, b = (p[name][:, None, :, :, 0, 0] for name in "ab")  # [networks, 1, r, d]
        scaled = weight.unflatten(2, (-1, self.fan_in)) * a
        folded = torch.cat([scaled[:, :-1], scaled[:, -1:] + b], 1).flatten(2)
        return folded, {name: value for name, value in p.items() if name not in ("a", "b")}

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        u = z.unflatten(1, (-1, self.fan_in, 1))  # [networks, r, d, units, samples]
        if "a" in p:
            u = torch.addcmul(p["b"], p["a"], u)
        if self.fused:
            h = kernels.product(u.squeeze(3), self.gamma * p["v"].squeeze(3), self.model.wave)
        else:
            h = multiply_out(1 + self.gamma * (p["v"] * self._sigma(u, kernels)).sum(3))
        return self._normalized(h, p, kernels)

    def _sigma(self, u: Tensor, kernels: Backend) -> Tensor:
        if self.model.aperiodic:
            return u.tanh() if self.model.aperiodic == "tanh" else u.relu()
        return kernels.wave(u, self.model.wave)

    def layer(self, weight: Tensor, h: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        if "a" in p or not self.fused:
            return super().layer(weight, h, p, kernels)
        v = (self.gamma * p["v"].squeeze(3)).expand(-1, weight.shape[2] // self.fan_in, -1, -1)
        return self._normalized(kernels.product_layer(h, weight, v, self.model.wave), p, kernels)

    def _normalized(self, h: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        if self.normalized:
            h = kernels.normalize(h)
        return torch.addcmul(p["bias"], p["gain"], h) if "gain" in p else h

    def glsl(self, p: Parameters) -> Glsl:
        model, parameters, factors = self.model, list[Tensor](), []
        sigma = {"tanh": "tanh(clamp({}, -9.0, 9.0))", "relu": "max({}, 0.0)"}
        wave = sigma[model.aperiodic] if model.aperiodic else f"field_{model.wave}({{}})"

        def own(name: str, j: int, m: int, factor: float = 1.0) -> str:
            parameters.append(factor * p[name][:, :, j, m, 0])
            return f"p{len(parameters) - 1}"

        for j in range(self.fan_in):
            terms = ["1.0"]
            for m in range(model.units):
                u = f"{own('a', j, m)} * z{j} + {own('b', j, m)}" if "a" in p else f"z{j}"
                terms.append(f"{own('v', j, m, self.gamma)} * {wave.format(u)}")
            factors.append(f"({' + '.join(terms)})")
        affine = (p["gain"][..., 0], p["bias"][..., 0]) if "gain" in p else None
        return Glsl(" * ".join(factors), parameters, wave_glsl(model.wave), self.normalized, affine)

    def on_jet(self, z: Jet, p: Parameters) -> Jet:
        # `unbind` is undone by one copy in the backward pass; slices would each fill with zeros.
        parts = {s: t.unflatten(1, (-1, self.fan_in)).unbind(2) for s, t in z.streams.items()}
        slots = {name: p[name].unbind(2) for name in "vab" if name in p}
        factors = (
            self._factor(Jet({s: t[j] for s, t in parts.items()}), *(t[j] for t in slots.values()))
            for j in range(self.fan_in)
        )
        h = reduce(operator.mul, factors)
        if self.normalized:
            h = _normalize(h)
        return h.linear(lambda t: t * p["gain"], p["bias"]) if "gain" in p else h

    def _factor(self, z: Jet, v: Tensor, *inner: Tensor) -> Jet:
        """1 + γ·g(z). The parameters v, a and b are [networks, r, units, samples]."""
        u, v = z.value[:, :, None], self.gamma * v
        if inner:
            a, b = inner
            u = a * u + b
        terms = []
        for wave in wave_derivatives(u, self.model.wave, z.order)[: z.order + 1]:
            terms.append((v * wave).sum(2) if self.model.units > 1 else (v * wave).squeeze(2))
            v = v * a if inner else v
        return z.chain([1 + terms[0], *terms[1:]])


def _normalize(h: Jet) -> Jet:
    centred = h.linear(lambda t: t - t.mean(1, keepdim=True))
    variance = (centred * centred).linear(lambda t: t.mean(1, keepdim=True), NORM_EPSILON)
    powers = [variance.value**-0.5]  # and its derivatives
    for k in range(h.order):
        powers.append(-(k + 0.5) * powers[-1] / variance.value)
    return centred * variance.chain(powers)


class Lrnn(PlainModel):
    """Its ω is inside its components."""

    reads = ("wave", "aperiodic", "factors", "units", "shared", "layer_norm", "affine", "amplitude")
    elementwise = False

    def activation(self, layer: int) -> Activation:
        """Without a LayerNorm, the 1 and the v of a lone factor only repeat the next linear map. A
        list of factors leaves them out, so such a layer is its wave alone."""
        product = Product(self.settings, layer)
        lone = product.fan_in == 1 and isinstance(self.settings.factors, tuple)
        if lone and product.chain and not product.normalized and self.settings.depth > 1:
            return Periodic(self.settings.wave)
        return product

    @property
    def can_widen(self) -> bool:
        return not Product(self.settings).normalized  # LayerNorm mixes the neurons

    def smallest(self) -> dict[str, int]:
        """LayerNorm over fewer than three neurons leaves nothing but a sign."""
        return {"width": 3 if Product(self.settings).normalized else 1}

    def why_not_smooth(self) -> str:
        if self.settings.aperiodic:
            return "only periodic components carry derivatives. Drop model.aperiodic"
        return NOT_SMOOTH

    def first_biases(self, frequencies: Tensor, draws: Draws) -> Tensor:
        if self.settings.aperiodic:
            return ridge_biases(frequencies, draws)
        return super().first_biases(frequencies, draws)

    def place_sinusoids(self, weights: Weights, sinusoids: Sinusoids, draws: Draws) -> None:
        """A shallow network then starts near their sum. A neuron with read-out c is
        c + Σ_j A_j·sin(u_j) plus cross terms of order A·A/c, so strong and weak ones are paired."""
        model, device, d = self.settings, sinusoids[0].device, self.settings.factors_of(0)
        order = torch.arange(sinusoids[0].shape[1], device=device).view(d, -1)
        order[1::2] = order[1::2].flip(1)
        frequency, phase, amplitude = (t[:, order.T.flatten()] for t in sinusoids)
        super().place_sinusoids(weights, (frequency, phase, amplitude), draws)
        if model.depth == 1 and model.units == 1 and not model.shared:
            # Signs alternate, so that the constant terms cancel.
            sign = 1 - 2 * (torch.arange(order.shape[1], device=device) % 2)
            readout = sign * (model.readout_scale or 1.0)
            by_neuron = amplitude.unflatten(1, (-1, d))
            weights["layer0.v"] = by_neuron * math.sqrt(d) / readout[:, None]
            weights["out"] = draws.constant(torch.cat([readout, -readout.sum()[None]]))


MODEL = Lrnn
