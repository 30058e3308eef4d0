"""What a shader and a page need to know of a model, beside its field."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as default

from inr_cli.fields.field import Field

# Of the coordinates. A step is an operation and its earlier steps, a number, or a coordinate.
Expression = Sequence[tuple[str, Sequence[float]]]


@dataclass(frozen=True)
class Scene:
    field: Field
    names: Sequence[str]  # of the channels
    limits: tuple[float, float] | None = None  # what the values are clipped to
    region: Sequence[Expression] = ()  # where any of these is above 0, the values are
    outside: float = math.nan
    computed: Sequence[Expression] = ()  # the positions on the layout's last axes
    periods: Mapping[int, float] = default(default_factory=dict)  # of coordinates that wrap around

    # How it is shown
    order: Sequence[int] = ()  # of the coordinates: across, upwards, and then the sliders
    lengths: Sequence[float] = ()  # of a sample along each coordinate; (): in unlike units
    downwards: bool = False
    colour: bool = False  # the channels are RGB, and perhaps alpha
    is_distance: bool = False  # so its zero set can be ray-marched
    unit: str = ""
