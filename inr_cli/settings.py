"""The base of all settings. Each group of settings lives beside the code that it steers."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _expand_suffix(value: Any) -> Any:
    found = isinstance(value, str) and re.fullmatch(
        r"(\d+\.?\d*(?:e\+?\d\d?)?)([km]?)", value.lower()
    )
    return round(float(found[1]) * {"": 1, "k": 1e3, "m": 1e6}[found[2]]) if found else value


Count = Annotated[int, Field(ge=1), BeforeValidator(_expand_suffix)]  # accepts 200k and 1.5m
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]


class RunSettings(Settings):
    """The settings that every task has."""

    seed: int = Field(0, ge=0, lt=2**32)  # of every random choice
    steps: Count | None = None  # stop after this many
    time: Positive | None = None  # stop after this many seconds of fitting
    backend: Literal["auto", "reference"] = "auto"  # reference: plain torch, with no fused kernel

    def other_inputs(self) -> list[Path]:
        """Files that settings name. Their contents are part of a run's identity."""
        return []

    def unread(self) -> dict[str, str]:
        """Dotted keys that have no effect on this run, each with the choice that ignores it."""
        return {}

    def steadier(self) -> str:
        """The advice for a fit that diverged."""
        return "Lower the learning rate."
