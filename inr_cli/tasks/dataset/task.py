"""What `inrfit dataset` takes and writes."""

import re
from typing import Any

from pydantic import field_validator, model_validator

from inr_cli.fitting.settings import FieldSettings
from inr_cli.tasks.base import Task

WEIGHTS, SCORES = "weights.npy", "scores.csv"


class DatasetSettings(FieldSettings):
    shard: str = "0/1"  # I/N: only every N-th picture, from the I-th

    @field_validator("shard")
    @classmethod
    def _a_share(cls, text: str) -> str:
        found = re.fullmatch(r"(\d+)/(\d+)", text)
        if not found or int(found[1]) >= int(found[2]):
            raise ValueError("should be I/N with I from 0 to N-1, such as 0/4")
        return text

    @model_validator(mode="before")
    @classmethod
    def _no_descent(cls, given: Any) -> Any:
        """A model's tuning for pictures may ask for `single`."""
        solver = given.get("solver") if isinstance(given, dict) else None
        if isinstance(solver, dict) and (solver.get("name", "lm") != "lm" or given.get("single")):
            raise ValueError("A set needs the solver lm, and a model that it can train, as lrnn is")
        return given

    def unread(self) -> dict[str, str]:
        return super().unread() | dict.fromkeys(("solver.between", "solver.guide_steps"), "a set")


TASK = Task(
    DatasetSettings,
    job="inr_cli.tasks.dataset.job:DatasetJob",
    model="inr_cli.tasks.dataset.model:DatasetModel",
    outputs=lambda _: [WEIGHTS, SCORES],
    headline=("median_psnr", "worst_psnr"),
)
