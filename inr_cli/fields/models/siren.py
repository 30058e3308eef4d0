"""SIREN (Sitzmann et al., 2020): sin(u), with ω folded into the weights."""

from torch import Tensor

from inr_cli.fields.activation import Activation, Glsl, Parameters, by_autograd
from inr_cli.fields.draws import Draws
from inr_cli.fields.model import Model, Sinusoids, Weights
from inr_cli.kernels.backend import Backend
from inr_cli.kernels.chain import ChainLayer
from inr_cli.kernels.reference import Wave

# A driver's own sine may be off by 1e-4, which large read-outs would magnify.
_GLSL_SINE = """\
vec4 field_sine(vec4 u) {
    vec4 k = round(u * 0.318309886), r = (u - k * 3.140625) - k * 9.67653590e-4, s = r * r;
    vec4 tail = 8.33333333e-3 + s * (-1.98412698e-4 + s * (2.75573192e-6 - s * 2.47e-8));
    return (1.0 - 2.0 * mod(k, 2.0)) * (r + r * s * (-0.166666667 + s * tail));
}"""
_GLSL_ENVELOPES = {"spder": "sqrt(abs(u))", "arctan": "atan(u)"}


def wave_glsl(kind: Wave) -> tuple[str, ...]:
    """The definitions up to that of the function field_KIND."""
    if kind == "sine":
        return (_GLSL_SINE,)
    body = f"return field_sine(u) * {_GLSL_ENVELOPES[kind]};"
    return _GLSL_SINE, f"vec4 field_{kind}(vec4 u) {{ {body} }}"


def wave_derivatives(u: Tensor, kind: Wave, order: int) -> list[Tensor]:
    """The value and at least `order` derivatives of a smooth wave."""
    if kind == "spder":
        raise ValueError("sin(u)·√|u| has no second derivative at 0")
    if kind == "arctan" and order > 2:
        return by_autograd(lambda z: z.sin() * z.atan(), u, order)
    sine, cosine = u.sin(), u.cos()
    if kind == "sine":
        terms = [sine, cosine]
        while len(terms) <= order:
            terms.append(-terms[-2])
        return terms
    angle, rate = u.atan(), 1 / (1 + u * u)
    curvature = 2 * rate * (cosine - u * rate * sine) - sine * angle
    return [sine * angle, cosine * angle + sine * rate, curvature]


class Periodic(Activation):
    def __init__(self, kind: Wave) -> None:
        self.kind, self.chain = kind, ChainLayer(kind)
        self.smooth = kind != "spder"

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        return kernels.wave(z, self.kind)

    def derivatives(self, z: Tensor, p: Parameters, order: int = 2) -> list[Tensor]:
        return wave_derivatives(z, self.kind, order)

    def glsl(self, p: Parameters) -> Glsl:
        return Glsl(f"field_{self.kind}(z0)", functions=wave_glsl(self.kind))


class Siren(Model):
    def activation(self, layer: int) -> Activation:
        return Periodic("sine")

    def place_sinusoids(self, weights: Weights, sinusoids: Sinusoids, draws: Draws) -> None:
        """A shallow network then starts at their sum."""
        super().place_sinusoids(weights, sinusoids, draws)
        if self.settings.depth == 1:
            weights["out"][:, :-1, 0] = sinusoids[2]
            weights["out"][:, -1] = 0


class AfterSines(Model):
    """For an activation that was not designed for signals: a sine layer goes first."""

    def hidden(self) -> Activation:
        raise NotImplementedError

    def activation(self, layer: int) -> Activation:
        return Periodic("sine") if layer == 0 and self.settings.depth > 1 else self.hidden()


MODEL = Siren
