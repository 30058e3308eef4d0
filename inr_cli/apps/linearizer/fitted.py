"""A fitted Linearizer, as `inr_cli.load` returns it. Pictures are NumPy, (N, H, W, C)."""

import math
from collections.abc import Callable, Mapping
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from inr_cli.apps.linearizer.algebra import Linearizer
from inr_cli.apps.linearizer.models import Generator, IdempotentProjector, Model, Stylizer
from inr_cli.apps.linearizer.settings import (
    CollapseSettings,
    Method,
    NetworkSettings,
    Recipe,
    Side,
)
from inr_cli.errors import InputError, unknown
from inr_cli.formats import limits
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Settings

Kind = TypeVar("Kind", Generator, IdempotentProjector, Stylizer)
_HOW_TO_FIT = {
    Generator: "",
    IdempotentProjector: " --preset projector",
    Stylizer: " --style FOLDER",
}
_CHUNK_VALUES = 200_000


class Description(Settings):
    """What a model file says about its weights."""

    recipe: Recipe
    shape: tuple[Literal[1, 3], Side, Side]  # channels, height, width
    network: NetworkSettings
    collapse: CollapseSettings = CollapseSettings()
    styles: tuple[str, ...] = ()
    value_range: tuple[float, float] = (0.0, 1.0)  # of the data; the network sees it as 0..1

    def build(self, seed: int = 0) -> Model:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            if self.recipe == "style":
                return Stylizer(self.shape[0], self.styles, self.network)
            if self.recipe == "projector":
                return IdempotentProjector(self.shape, self.network)
            return Generator(self.shape, self.network, joint=self.recipe == "joint")


def to_tensor(pictures: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(np.moveaxis(pictures, -1, -3), np.float32))


def to_array(pictures: Tensor) -> np.ndarray:
    return pictures.movedim(-3, -1).cpu().numpy()


class FittedLinearizer:
    """Pictures go in and come out in the data's `value_range`.

    Outputs are not clipped to it, since clipping would break the identities that they obey.
    """

    def __init__(self, description: Description, module: Model, device: torch.device) -> None:
        self.description, self.module, self.device = description, module.to(device), device

    @classmethod
    def open(cls, stored: StoredModel, compute: Compute) -> "FittedLinearizer":
        description = Description(**stored.meta["linearizer"])
        if description.recipe != "style":  # before anything is allocated
            factors = stored.tensors["collapsed" if "collapsed" in stored.tensors else "g.carriers"]
            if factors.shape[-2:] != (math.prod(description.shape), description.network.rank):
                raise ValueError("the matrix has another size")
        if not description.value_range[0] < description.value_range[1]:
            raise ValueError("the range of values is empty")
        if not all(tensor.isfinite().all() for tensor in stored.tensors.values()):
            raise ValueError("some weights are not finite")
        module = description.build()
        module.load_state_dict(stored.tensors)
        return cls(description, module.requires_grad_(False), compute.device)

    def stored(self) -> StoredModel:
        meta = {"linearizer": self.description.model_dump(mode="json")}
        return StoredModel("linearizer", meta, self.module.state_dict())

    def to_unit(self, pictures: np.ndarray) -> np.ndarray:
        """From the data's range to 0..1."""
        low, high = self.description.value_range
        return (pictures - low) / (high - low)

    def from_unit(self, pictures: np.ndarray) -> np.ndarray:
        low, high = self.description.value_range
        return low + (high - low) * pictures

    def require(self, kind: type[Kind]) -> Kind:
        if not isinstance(self.module, kind):
            raise InputError(
                f"This model is a {self.module.kind}, and a "
                f"{kind.kind} is needed. Fit one with "
                f"'inrfit linearizer fit DATA{_HOW_TO_FIT[kind]}'."
            )
        return self.module

    def linearizer(self) -> Linearizer:
        """A generator or a projector as f = g^-1 A g on torch tensors in 0..1, with its algebra."""
        module = (
            self.module if isinstance(self.module, IdempotentProjector) else self.require(Generator)
        )
        return module.linearizer()

    def collapse(self, steps: int, method: Method = "euler") -> None:
        """Replace the one-step matrix by the product of other steps."""
        self.require(Generator).collapse(steps, method)
        changed = CollapseSettings(steps=steps, method=method)
        self.description = self.description.model_copy(update={"collapse": changed})

    def sample(
        self, count: int, seed: int = 0, steps: int | None = None, method: Method = "euler"
    ) -> np.ndarray:
        """In one step, or with `steps` by the stepwise sampler, from the same noise."""
        model, size = self.require(Generator), math.prod(self.description.shape)
        limits.check(
            "The request", count * size, limits.RENDERED_VALUES, "values", "Lower --count."
        )
        normal = torch.from_numpy(np.random.default_rng(seed).standard_normal((count, size), "f"))
        if steps is None:
            return self._pictures(self._in_chunks(model, normal))
        return self._pictures(
            self._in_chunks(lambda part: model.stepwise(part, steps, method), normal)
        )

    def invert(self, pictures: np.ndarray) -> np.ndarray:
        """The noise z_0, (N, CHW), whose sample is nearest to each picture."""
        return self._in_chunks(self.require(Generator).invert, self._checked(pictures)).numpy()

    def generate(self, noise: np.ndarray) -> np.ndarray:
        """The sample of each z_0."""
        z_0 = torch.as_tensor(noise, dtype=torch.float32)
        return self._pictures(self._in_chunks(self.require(Generator).regenerate, z_0))

    def interpolate(self, first: np.ndarray, last: np.ndarray, frames: int) -> np.ndarray:
        """Samples along the line between the noises of each pair: (pairs, frames, H, W, C)."""
        path = np.linspace(self.invert(first), self.invert(last), frames, axis=1)
        return self.generate(path.reshape(-1, path.shape[2])).reshape(-1, frames, *first.shape[1:])

    def project(self, pictures: np.ndarray) -> np.ndarray:
        return self._pictures(
            self._in_chunks(self.require(IdempotentProjector), self._checked(pictures))
        )

    def stylize(self, pictures: np.ndarray, mix: Mapping[str, float]) -> np.ndarray:
        """`mix` gives styles their weights. What is left of 1 stays the plain picture."""
        model = self.require(Stylizer)
        strangers = [name for name in mix if name not in model.styles]
        if strangers:
            raise unknown("style", strangers[0], model.styles)
        weights = torch.tensor([float(mix.get(name, 0)) for name in model.styles]).to(self.device)
        return self._pictures(
            self._in_chunks(lambda part: model(part, weights), self._checked(pictures))
        )

    def _checked(self, pictures: np.ndarray) -> Tensor:
        channels, *size = self.description.shape
        if self.description.recipe == "style":
            size = list(pictures.shape[1:3])
        if pictures.shape[1:] != (*size, channels):
            wanted = ", ".join(map(str, ("N", *size, channels)))
            raise InputError(f"The pictures have shape {pictures.shape}, not ({wanted}).")
        return to_tensor(self.to_unit(pictures))

    def _pictures(self, outputs: Tensor) -> np.ndarray:
        return self.from_unit(to_array(outputs))

    @torch.no_grad()
    def _in_chunks(self, function: Callable[[Tensor], Tensor], items: Tensor) -> Tensor:
        chunks = items.split(max(1, _CHUNK_VALUES // math.prod(items.shape[1:])))
        return torch.cat([function(chunk.to(self.device)).cpu() for chunk in chunks])
