"""The settings of a CT reconstruction. None means: from the file, or else from the data."""

import math
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from inr_cli.errors import InputError
from inr_cli.fitting.settings import TiledSettings
from inr_cli.settings import NonNegative, Positive, Settings
from inr_cli.tomography.angles import file_of

_FEWEST_TO_SPLIT = 12  # views


class PriorSettings(Settings):
    weight: NonNegative | None = None  # of total variation; None: from held-out views
    strength: NonNegative = 1.0  # multiplies that weight
    # Spare the edges that the picture already has, and smooth along them. None: except under
    # 100°, where that would sharpen mere shading into edges that no ray can refute.
    edges: bool | None = None
    # The second-order term's share. None: 0.65, or 0 for a tilt series of 100° to 150°.
    curvature: NonNegative | None = None
    non_negative: bool = True  # penalise negative attenuation


class CtSettings(TiledSettings):
    params_per_value: Positive = 1.5  # for each pixel, where `params` is not given
    default_steps: int = Field(400, ge=1)  # the steps without `steps` or `time`
    fewest_steps: int | None = Field(None, ge=1)  # a large picture gets fewer steps, down to this
    prior: PriorSettings = PriorSettings()
    direct: bool = False
    ramp: bool = True  # weight the measurement loss by a ramp filter
    views_per_step: int = Field(64, ge=1)  # each step draws this many at random
    validation: float = Field(0.125, ge=0, le=0.5)  # the share of views held out at first

    key: str | None = None  # the sinogram's name in its file
    slice: int | str | None = None  # a detector row; "all" or "A:B" for a volume
    layout: Literal["auto", "views-bins", "bins-views", "views-rows-bins", "rows-views-bins"] = (
        "auto"
    )
    values: Literal["auto", "counts", "integrals"] = "auto"
    flat: Path | None = None
    dark: Path | None = None
    stripes: bool | None = None  # fit an offset for each bin; None: if they are likely
    air: bool = True  # a level end of the detector sees air, whatever it reads
    angles: str | Path | None = None  # a file or a range
    radians: bool = False
    center: float | None = None  # the detector index of the axis, from 0
    pixel_size: Positive | None = None  # of a detector bin
    source_distance: Positive | None = None  # from the axis, in the unit of `pixel_size`
    detector_distance: NonNegative | None = None  # from the axis
    cone: bool = True  # with a source's distance, a stack is a cone beam; false: a fan for each row
    middle_row: float | None = None  # the detector row that a cone's source faces
    align: bool = True  # fit each view's shift, the axis's lean and a cone's middle row
    size: int | None = Field(None, ge=2, le=8192)
    every: int = Field(1, ge=1)  # use every N-th view, and score on the others
    truth: Path | None = None

    simulate: bool = False
    views: int | None = Field(None, ge=2, le=10_000)
    noise: NonNegative | None = None  # standard deviation, as a share of the mean line integral

    @field_validator("slice", mode="before")
    @classmethod
    def _rows(cls, value: Any) -> Any:
        if value is None or re.fullmatch(r"all|\d*:\d*", str(value)):
            return value
        if not re.fullmatch(r"\d+(\.0)?", str(value)):
            raise InputError(
                f"--slice is a row from 0, 'all', or A:B with B left out: not {value}."
            )
        return int(float(value))

    @property
    def volume(self) -> bool:
        return isinstance(self.slice, str)

    def held_out(self, views: int) -> int:
        """How many of a scan's views are."""
        used = math.ceil(views / self.every)
        return math.ceil(self.validation * used) if used >= _FEWEST_TO_SPLIT else 0

    def aligns(self, views: int) -> bool:
        return self.align and self.held_out(views) > 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.simulate and (self.views is not None or self.noise is not None):
            raise InputError("--views and --noise describe a simulation. Add --simulate.")
        if self.simulate and self.truth:
            raise InputError("With --simulate the input is the truth. Drop --truth.")
        if self.direct and (not self.single or self.prior.weight != 0):
            raise InputError(
                "--direct trains one network with no prior. Drop it, or those settings."
            )
        if self.solver.name == "lm":
            raise InputError("A ray crosses many tiles, so CT needs solver.name=soap or adam.")
        return self

    def other_inputs(self) -> list[Path]:
        angles = file_of(self.angles) if self.angles else None
        return [path for path in (self.flat, self.dark, angles, self.truth) if path]
