"""What `inrfit inverse` takes and writes."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from inr_cli.errors import InputError
from inr_cli.fitting.settings import LossSettings, TiledSettings
from inr_cli.formats.links import linked_files
from inr_cli.plugins import plugin_file
from inr_cli.settings import Count, NonNegative, Positive, Settings
from inr_cli.tasks.base import CompareRules, Task


class InversePrior(Settings):
    weight: NonNegative | None = None  # of total variation; None: from held-out data
    edges: bool = True  # spare the edges that the grid already has, and smooth along them
    curvature: NonNegative = 0.5  # the second-order term's share


class InverseSettings(LossSettings, TiledSettings):
    operator: str | None = None
    key: str | None = None
    truth: Path | None = None
    direct: bool = False
    params_per_value: Positive = 1.5  # for each value of the grid, where `params` is not given
    prior: InversePrior = InversePrior()
    holdout: float = Field(0.0, ge=0, lt=1)  # the share of the data that is only scored
    validation: float = Field(0.1, ge=0, le=0.5)  # the share of the data that chooses the weight
    pixel_steps: Count = 200  # of the solve on pixels; a trial of a weight takes half

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.operator and not plugin_file(self.operator):
            raise InputError(f"--operator takes FILE.py:NAME, not '{self.operator}'.")
        if self.solver.name == "lm":
            raise InputError("An operator couples the tiles, so it needs solver.name=soap or adam.")
        return self

    def other_inputs(self) -> list[Path]:
        return [self.truth] if self.truth else []

    def steadier(self) -> str:
        return f"Check that {self.operator} is finite for any grid. {super().steadier()}"


def check_input(path: Path, settings: InverseSettings) -> None:
    if not settings.operator:
        raise InputError("Name the forward operator with --operator FILE.py:NAME.")


TASK = Task(
    InverseSettings,
    job="inr_cli.tasks.inverse.job:InverseJob",
    model="inr_cli.tasks.inverse.model:InverseModel",
    outputs=lambda _: ["reconstruction.npy", "reconstruction.png", "pixels.npy", "operator.npz"],
    suffixes=(".npy", ".npz", ".h5", ".hdf5", ".png", ".jpg", ".jpeg", ".tif", ".tiff"),
    headline=("psnr", "ssim", "held_out_error", "data_error"),
    comparison=CompareRules("inr_cli.tasks.inverse.figure:compared"),
    takes_complex=True,
    check_input=check_input,
    linked_files=linked_files,
)
