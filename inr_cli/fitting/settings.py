"""The settings of every task that fits a field."""

from pathlib import Path
from typing import Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from inr_cli.errors import InputError, unknown
from inr_cli.fields.models import check_name, find_model
from inr_cli.fields.settings import ModelSettings
from inr_cli.formats.models import model_file
from inr_cli.plugins import plugin_file
from inr_cli.settings import Count, NonNegative, Positive, RunSettings
from inr_cli.solvers.settings import SolverSettings

_MOST_PARAMETERS = 10**10  # 40 GB
_LOSSES = ("l2", "l1", "huber")

# For comparisons. With room to match every value, all models tie; and a target would end their
# runs early.
TIGHT_BUDGET = {"params_per_value": 0.5, "target_psnr": None}


class FieldSettings(RunSettings):
    params: Count | None = Field(None, le=_MOST_PARAMETERS)  # the budget; None: the task's own rule
    model: ModelSettings = ModelSettings()
    solver: SolverSettings = SolverSettings()

    @model_validator(mode="after")
    def _known_model(self) -> Self:
        check_name(self.model.name)
        return self

    def unread(self) -> dict[str, str]:
        model = {f"model.{key}": why for key, why in find_model(self.model).unread().items()}
        return model | {f"solver.{key}": why for key, why in self.solver.unread().items()}

    def steadier(self) -> str:
        advice = "Raise solver.damping." if self.solver.name == "lm" else "Lower solver.rate."
        if plugin_file(self.model.name):
            return f"Check that the plug-in {self.model.name} is finite for any input. {advice}"
        return advice


class TiledSettings(FieldSettings):
    tile: Count | None = None  # tile side or window length; None: chosen from the budget
    single: bool = False  # one network for the whole signal

    @field_validator("single")
    @classmethod
    def _one_layout(cls, single: bool, others: ValidationInfo) -> bool:
        if single and others.data.get("tile"):
            raise ValueError("--single means one network and no tiles. Drop --tile")
        return single


class LossSettings(FieldSettings):
    loss: str = "l2"

    @model_validator(mode="after")
    def _known_loss(self) -> Self:
        if self.loss not in _LOSSES and not plugin_file(self.loss):
            raise unknown("loss", self.loss, [*_LOSSES, "FILE.py:NAME"])
        if self.loss != "l2" and self.solver.name == "lm":
            raise InputError(f"The loss {self.loss} needs solver.name=soap or adam.")
        return self


class SampledSettings(LossSettings, TiledSettings):
    params_per_value: Positive = 3.0  # the budget where `params` is not given
    margin: NonNegative | None = None  # half the tiles' cross-fade, in samples; None: by the budget
    target_psnr: float | None = Field(120.0, gt=0, le=400)  # stop at this many dB
    holdout: float = Field(0.0, ge=0, lt=1)  # the share of the samples that is only scored
    init: Path | None = None  # a run or a model file, whose weights the fit starts from
    passes: Positive = 30  # SOAP and Adam: the length of a run without `steps` or `time`

    def other_inputs(self) -> list[Path]:
        return [model_file(self.init)] if self.init else []

    def unread(self) -> dict[str, str]:
        unread = super().unread()
        if self.solver.name == "lm":
            unread["passes"] = "the solver lm"
        if self.loss != "l2":
            unread |= dict.fromkeys(("target_psnr", "target_snr"), f"the loss {self.loss}")
        if self.params:
            unread["params_per_value"] = "--params"
        return unread | ({"margin": "--single"} if self.single else {})


class MaskedSettings(SampledSettings):
    mask: Path | None = None  # a value other than zero in this file marks a missing one
    truth: Path | None = None  # the whole, clean signal. It is only scored against.
    direct: bool = False

    @model_validator(mode="after")
    def _one_network_if_direct(self) -> Self:
        if self.direct and not (self.single and self.solver.name != "lm"):
            raise InputError("--direct trains one network, by solver.name=soap or adam.")
        return self

    def other_inputs(self) -> list[Path]:
        return [*super().other_inputs(), *filter(None, (self.mask, self.truth))]


def over_budget(needed: int, budget: int, model: ModelSettings, remedy: str = "") -> InputError:
    fixed = f" of width {model.width}" if model.width else ""
    return InputError(
        f"A budget of {budget:,} parameters is too small: {model.name}{fixed} needs at least "
        f"{needed:,} here. Raise --params{remedy}."
    )
