"""Settings of a Vector Network."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from inr_cli.formats.tables import TableOptions
from inr_cli.settings import Count, NonNegative, Positive, Settings
from inr_cli.tasks.base import RunSettings

InterfaceName = Literal["identity", "relu", "abs"]


class NetworkSettings(Settings):
    atoms: int = Field(128, ge=1, le=8192)  # in the first layer
    k: Count = 8  # the most atoms that a training row may use
    layers: int = Field(1, ge=1, le=8)
    upper_atoms: int = Field(128, ge=1, le=8192)  # in each further layer
    feedback: Positive = 0.1  # the weight of the top-down term
    interface: InterfaceName = "identity"

    def atoms_by_layer(self) -> list[int]:
        return [self.atoms] + [self.upper_atoms] * (self.layers - 1)


class TrainingSettings(Settings):
    batch: int = Field(128, ge=1, le=65536)
    penalty: NonNegative = 0.05  # lambda, as a share of a row's length
    sweeps: Count = 30
    method: Literal["fista", "ista"] = "fista"
    rate: Positive = 0.5  # rho at the start; it falls to a tenth
    message_rate: NonNegative = 0.05  # rho of U, relative to that of S
    revive: bool = True  # replace unused and duplicate atoms
    standardize: bool = False  # centre and scale each column, for columns in different units


class VnSettings(RunSettings):
    targets: str | None = None  # a table with a row for each row of the data
    table: TableOptions = TableOptions()
    network: NetworkSettings = NetworkSettings()
    training: TrainingSettings = TrainingSettings()

    def other_inputs(self) -> list[Path]:
        return [Path(self.targets)] if self.targets else []
