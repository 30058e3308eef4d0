"""What `inrfit image` takes and writes."""

import math
from pathlib import Path

from pydantic import Field

from inr_cli.fitting.settings import TIGHT_BUDGET, MaskedSettings
from inr_cli.settings import Count, Positive
from inr_cli.tasks.base import CompareRules, Task

_SUFFIXES = ".png .jpg .jpeg .tif .tiff .gif .webp .bmp .avif .heic .heif .pgm .ppm .pbm .jp2 .tga"


class ImageSettings(MaskedSettings):
    max_side: Count | None = None  # a larger picture is first shrunk to this
    page: int = Field(0, ge=0)  # the page of a TIFF or frame of an animation, from 0
    denoise: bool = False  # the input has noise
    noise: Positive | None = None  # its standard deviation in the file's levels; None: measured
    upscale: int = Field(1, ge=1, le=8)  # the input is the mean over so many pixels, each way

    def unread(self) -> dict[str, str]:
        return super().unread() | ({} if self.denoise else {"noise": "no --denoise"})


def reduced_shape(shape: tuple[int, ...], max_side: int | None) -> tuple[int, ...]:
    factor = min(1.0, (max_side or math.inf) / max(1, *shape[:2]))
    return (*(max(1, round(side * factor)) for side in shape[:2]), shape[2])


def count_values(path: Path, settings: ImageSettings) -> int:
    from inr_cli.formats.images import image_shape

    shape = reduced_shape(image_shape(path, settings.page), settings.max_side)
    return math.prod(shape) * settings.upscale**2


TASK = Task(
    ImageSettings,
    job="inr_cli.tasks.image.job:prepare",
    model="inr_cli.tasks.image.model:ImageModel",
    outputs=lambda _: ["reconstruction.png", "reconstruction.tif"],
    suffixes=tuple(_SUFFIXES.split()),
    headline=("psnr", "ssim"),
    comparison=CompareRules("inr_cli.tasks.image.figure:compared", TIGHT_BUDGET),
    count_values=count_values,
    signal="inr_cli.tasks.image.reading:read_values",
    checkpoint=4,
    targets=("target_psnr",),
)
