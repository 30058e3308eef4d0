"""Settings of a Linearizer fit."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from inr_cli.errors import InputError
from inr_cli.settings import NonNegative, Positive, Settings
from inr_cli.tasks.base import RunSettings

Recipe = Literal["staged", "joint", "projector", "style"]
Method = Literal["euler", "rk4"]
Side = Annotated[int, Field(ge=8, le=1024)]


def _width_and_height(value: Any) -> Any:
    """28, or 64x48."""
    if not isinstance(value, str | int):
        return value
    if not (found := re.fullmatch(r"(\d+)(?:[x×](\d+))?", str(value).strip().lower())):
        raise ValueError("should be a side such as 32, or a width and height such as 64x48")
    return found[1], found[2] or found[1]


class NetworkSettings(Settings):
    rank: int = Field(24, ge=2, le=256)  # the rank of A, and the length of the code
    width: int = Field(32, ge=1, le=256)  # channels of the convolutions
    couplings: int = Field(4, ge=1, le=64)  # convolutional couplings: `joint` and `style`
    flow_couplings: int = Field(24, ge=1, le=128)  # couplings on the code: `staged`
    flow_width: int = Field(64, ge=1, le=1024)  # hidden neurons of a coupling on the code


class TrainingSettings(Settings):
    rate: Positive = 3e-3  # the learning rate
    batch: int = Field(64, ge=1, le=65536)  # pictures a step
    jitter: NonNegative = 0.06  # random shifts, turns and zooms, as a share of the picture
    early_stopping: bool = True  # end a stage once its held-out loss stops falling
    bfloat16: bool = True  # for the autoencoder, on CPUs that have instructions for it


class CollapseSettings(Settings):
    """The sampler whose steps are multiplied into the stored matrix."""

    steps: int = Field(100, ge=1, le=100_000)  # the sampler's steps that are multiplied out
    method: Method = "euler"  # the sampler's integrator


class LinearizerSettings(RunSettings):
    recipe: Recipe = "staged"  # what is trained, and how
    size: Annotated[tuple[Side, Side], BeforeValidator(_width_and_height)] | None = None
    styles: tuple[str, ...] = ()  # for each style, the pictures as its teacher drew them
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()
    collapse: CollapseSettings = CollapseSettings()

    @model_validator(mode="after")
    def _styles_go_with_their_recipe(self) -> Self:
        if self.recipe == "style" and not self.styles:
            raise InputError("To learn styles, give a folder of styled pictures with --style.")
        if self.styles and self.recipe != "style":
            raise InputError(f"--style does not go with the recipe '{self.recipe}'. Drop one.")
        return self

    def other_inputs(self) -> list[Path]:
        return [Path(style) for style in self.styles]
