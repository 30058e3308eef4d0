"""The settings of `inrfit pde`. The tuned values are in presets/pde/."""

from pathlib import Path

from pydantic import Field

from inr_cli.fields.settings import ModelSettings
from inr_cli.fitting.settings import FieldSettings
from inr_cli.formats.models import model_file
from inr_cli.settings import Count, Positive


class PdeModelSettings(ModelSettings):
    depth: int | None = Field(None, ge=1, le=64)  # type: ignore[assignment]  # None: by the problem
    amplitude: Positive | None = None  # type: ignore[assignment]  # None: by the depth


class PdeSettings(FieldSettings):
    model: PdeModelSettings = PdeModelSettings()
    reference: str | None = None  # a .npz file to score against, in place of the spec's own
    init: Path | None = None  # a run or a model file, whose solution the solve starts from
    tolerance: Positive = 5e-7  # the relative residual on fresh points at which a solve stops

    # The rest is for one network. The first four, `params`, and a depth or a width all imply it.
    single: bool = False  # one network with all its weights trained, in place of tiles
    grow: bool | None = None  # LM: start small and widen up to `params`, unless this is false
    windows: int | None = Field(None, ge=1, le=256)  # along t; None: from the problem
    points: Count | None = Field(None, ge=16, le=1 << 20)  # inside the domain; None: automatic
    condition_weight: Positive = 0.25  # of a condition's residual, against an equation's
    corrections: int = Field(4, ge=0, le=16)  # LM: second-order corrections in each step
    resample: int = Field(10, ge=2, le=10_000)  # LM: steps between two choices of points

    @property
    def wants_single(self) -> bool:
        sizes = (self.params, self.windows, self.points, self.model.depth, self.model.width)
        return self.single or self.solver.name != "lm" or self.grow is not None or any(sizes)

    def other_inputs(self) -> list[Path]:
        reference = [Path(self.reference)] if self.reference else []
        return reference + ([model_file(self.init)] if self.init else [])
