"""Local terms: residuals of a field's values and derivatives at points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, Self

from torch import Tensor

from inr_cli.fields.jets import MultiIndex

Derivative = tuple[int, MultiIndex]  # of a channel
# The first three hold exactly. The `total`s of one name make one row, the sum of their residuals
# times their shares. `smoothness` keeps an unknown function from following noise.
Kind = Literal["equation", "condition", "total", "data", "smoothness"]
SOFT: tuple[Kind, ...] = ("data", "smoothness")


class Slopes(NamedTuple):
    residuals: Tensor  # [equations, points]
    by_derivative: Tensor  # [equations, derivatives, points]
    by_constant: Tensor  # [equations, constants, points]


class Residual(Protocol):
    """Some equations at fixed points. `values` is [derivatives, points], and `constants` are the
    numbers that are fitted beside the field. All are in the signal's own units."""

    derivatives: list[Derivative]

    def __call__(self, values: Tensor, constants: Tensor) -> Tensor:
        """[equations, points]."""

    def linearize(self, values: Tensor, constants: Tensor) -> Slopes: ...

    def take(self, points: slice) -> Self: ...


class Side(NamedTuple):
    x: Tensor  # [axes, points], in shares of each axis
    tile: Tensor  # [points]. A run of points in the same tiles is a patch.
    residual: Residual


@dataclass(frozen=True)
class LocalTerm:
    """With two sides it is a joint, whose residuals are those on the first less the second's."""

    sides: tuple[Side, ...]
    share: Tensor  # [points]: each one's weight in a mean over the term's place
    kind: Kind
    names: tuple[str, ...]  # of the equations
    sizes: tuple[float, ...]  # of their terms, as far as they are known beforehand; else infinite
    noise: float = 0.0  # of data: the residuals' standard deviation, if it was stated


def difference(sides: Sequence[Tensor]) -> Tensor:
    return sides[0] - sides[1] if len(sides) == 2 else sides[0]


@dataclass
class Values:
    """Implements `Residual`: each channel less its target [channels, points]."""

    targets: Tensor

    def __post_init__(self) -> None:
        self.derivatives = values_of(len(self.targets))

    def __call__(self, values: Tensor, constants: Tensor) -> Tensor:
        return values - self.targets

    def linearize(self, values: Tensor, constants: Tensor) -> Slopes:
        channels, points = values.shape
        identity = values.new_ones(channels).diag()[..., None].expand(-1, -1, points)
        return Slopes(
            values - self.targets, identity, values.new_zeros(channels, len(constants), points)
        )

    def take(self, points: slice) -> "Values":
        return Values(self.targets[:, points])


def values_of(channels: int) -> list[Derivative]:
    return [(channel, ()) for channel in range(channels)]
