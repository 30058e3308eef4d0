"""A user's elementwise `torch.nn.Module` as the activation of a built-in model."""

import copy
import threading
from functools import cache, cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from inr_cli.errors import FitError, InputError
from inr_cli.fields.activation import Activation, Parameters, Slot
from inr_cli.fields.draws import Draws
from inr_cli.fields.model import Model
from inr_cli.fields.models._whole import WholeModel, is_network
from inr_cli.fields.models.siren import AfterSines
from inr_cli.fields.settings import ModelSettings
from inr_cli.kernels.backend import Backend
from inr_cli.plugins.loading import Code, described

_CHECKED_RANGE = 30.0  # about what a tile's pre-activations span
_BLOWN_UP = 1e5
_BESIDE_ZERO = 1e-10  # stands for z = 0, where sin(z)/z has no value and √|z| no slope
_FINGERPRINT_POINTS = (-7.3, -2.1, -0.6, -0.1, 0.2, 0.9, 1.7, 5.2)


class Plugin(Activation):
    """The module's parameters live in θ, with a copy for each layer of each network."""

    def __init__(self, module: nn.Module, code: Code) -> None:
        self.module, self.code = module, code
        self._local = threading.local()
        self.learnable: dict[str, Tensor] = {}
        # Parameters that are frozen or unused stay in the module, as constants.
        candidates = {key: p for key, p in module.named_parameters() if p.requires_grad}
        with code.blamed(), torch.enable_grad():
            z = torch.linspace(-_CHECKED_RANGE, _CHECKED_RANGE, 1200).view(2, 20, 30)
            value = module(z.requires_grad_().clone())
            self._check_values(z, value)
            slope, *grads = torch.autograd.grad(
                value.sum(), [z, *candidates.values()], allow_unused=True
            )
            self._check_finite(z, slope, "has a slope of")
        for (key, parameter), grad in zip(candidates.items(), grads, strict=True):
            if grad is not None:
                self.learnable[key] = parameter.detach()
        # The solvers' ways of calling it should fail now, if at all, and not within a fit.
        for samples in (1, z.shape[2]):
            p = {k: v.view(1, -1, 1).expand(2, -1, samples) for k, v in self.learnable.items()}
            self._evaluate(z.detach(), p)

    def _check_values(self, z: Tensor, value: object) -> None:
        if not isinstance(value, Tensor) or value.shape != z.shape:
            got = described(value)
            raise self.code.refuse(
                f"returned {got} for an input of shape {tuple(z.shape)}. Keep the input's shape."
            )
        if value.dtype != z.dtype:
            raise self.code.refuse(f"returned {value.dtype} for {z.dtype}. Keep the input's type.")
        self._check_finite(z, value, "returns")
        part = self.module(z[1:, 3:10, 5:].clone())
        if not torch.allclose(part, value[1:, 3:10, 5:], rtol=1e-3, atol=1e-4):
            raise self.code.refuse(
                "is not elementwise. Make each output depend on one input alone."
            )
        if not value.requires_grad:
            raise self.code.refuse("has no gradient. Write it in differentiable torch operations.")

    def _check_finite(self, z: Tensor, values: Tensor, verb: str) -> None:
        bad = ~values.isfinite()
        if bad.any():
            where = float(z.detach()[bad][z[bad].abs().argmin()])
            raise self.code.refuse(
                f"{verb} NaN or infinity, as at z = {where:.3g}. Make it finite for any input."
            )

    def slots(self, width: int) -> dict[str, Slot]:
        return {key: Slot((value.numel(),)) for key, value in self.learnable.items()}

    def init(self, width: int, draws: Draws) -> Parameters:
        return {key: draws.constant(value.flatten()) for key, value in self.learnable.items()}

    def _module_for(self, z: Tensor) -> nn.Module:
        """Each thread has copies of its own, since `functional_call` changes a module meanwhile."""
        copies, key = vars(self._local), f"{z.device} {z.dtype}"
        if key not in copies:
            copies[key] = copy.deepcopy(self.module).requires_grad_(False).to(z.device, z.dtype)
        return copies[key]

    def __call__(self, z: Tensor, p: Parameters, kernels: Backend) -> Tensor:
        value = self._evaluate(z, p)
        if z.device.type == "cpu" and value.detach().sum().isnan():  # a GPU would have to wait
            # Where a fit has already blown up, the plug-in is not the cause.
            causes = z.detach()[value.isnan() & (z.abs() < _BLOWN_UP)]
            if len(causes) and all(parameter.isfinite().all() for parameter in p.values()):
                raise FitError(
                    f"The plug-in {self.code} returned NaN at z = {causes[0]:.3g}. "
                    "Make it finite for any input and parameters."
                )
        return value

    def _evaluate(self, z: Tensor, p: Parameters) -> Tensor:
        module = self._module_for(z)
        z = z.add(z == 0, alpha=_BESIDE_ZERO)  # also a copy, which the module may change in place

        def call(values: Parameters, u: Tensor) -> Tensor:
            shaped = {key: value.view(self.learnable[key].shape) for key, value in values.items()}
            return torch.func.functional_call(module, shaped, (u,))

        with self.code.blamed():
            if not p:
                return module(z)
            if all(value.shape[2] == 1 for value in p.values()):
                return torch.vmap(call)({key: value[..., 0] for key, value in p.items()}, z)
            return torch.vmap(torch.vmap(call, in_dims=1, out_dims=1))(p, z)  # also by sample

    @cached_property
    def smooth(self) -> bool:  # type: ignore[override]
        """Whether its slope changes only as its curvature says, that is, without a jump."""
        step = 1e-3
        z = torch.arange(-10 + step / 2, 10, step, dtype=torch.float64).view(1, 1, -1)
        p = {key: value.view(1, -1, 1).double() for key, value in self.learnable.items()}
        with self.code.blamed("has no second derivative"):
            _, slope, curvature = (term.flatten() for term in self.derivatives(z, p))
        jumps = slope.diff() - step * (curvature[1:] + curvature[:-1]) / 2
        return bool(jumps.abs().max() <= 1e-3 * slope.abs().max())

    @cached_property
    def fingerprint(self) -> Tensor:
        """A few values, for fixed parameters: editing the initial ones leaves saved models good."""
        z = torch.tensor(_FINGERPRINT_POINTS, dtype=torch.float64).view(1, 1, -1)
        p = {
            key: torch.linspace(0.7, 0.9, value.numel(), dtype=z.dtype).view(1, -1, 1)
            for key, value in self.learnable.items()
        }
        return self._evaluate(z, p).flatten().nan_to_num()


@cache
def _activation(code: Code) -> Plugin:
    kind = code.module_class()
    with code.running():
        with code.blamed("cannot be made without arguments, or from (inputs, outputs, width)"):
            module = kind().float().eval()
        return Plugin(module, code)


def is_whole_network(name: str) -> bool:
    return is_network(Code.read(name))


def plugged(like: type[Model], file: Path, settings: ModelSettings) -> Model:
    """The model `like`, with its own activation replaced; or else a whole network."""
    code = Code.read(settings.name, file)
    if is_network(code):
        return WholeModel(code, settings)
    if not like.elementwise:
        raise InputError(
            f"A plug-in cannot be like {settings.like}, whose activation is not elementwise. "
            "Change model.like."
        )
    plugin = _activation(code)
    saved = torch.tensor(settings.fingerprint, dtype=torch.float64)
    if len(saved) and not torch.allclose(plugin.fingerprint, saved, rtol=1e-4, atol=1e-6):
        raise InputError(
            f"The plug-in {code} computes another function than this model was fitted "
            "with. Give that version of the file, or fit the model again."
        )

    class Plugged(like):  # type: ignore[valid-type, misc]
        reads = (*like.reads, "like", "fingerprint")

        def hidden(self) -> Activation:
            return plugin

        def activation(self, layer: int) -> Activation:
            return super().activation(layer) if isinstance(self, AfterSines) else plugin

        def why_not_smooth(self) -> str:
            return f"the slope of {code} jumps. Make it smooth"

    fingerprint = tuple(plugin.fingerprint.tolist())
    return Plugged(settings.model_copy(update={"fingerprint": fingerprint}))
