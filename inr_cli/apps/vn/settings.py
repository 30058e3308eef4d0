"""Settings of a Vector Network."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from inr_cli.formats.tables import TableOptions
from inr_cli.settings import Count, NonNegative, Positive, Settings
from inr_cli.tasks.base import RunSettings

InterfaceName = Literal["identity", "relu", "abs"]


Atoms = Annotated[int, Field(ge=1, le=8192)]


class _UpperLayers(Settings):
    layers: int = Field(1, ge=1, le=8)
    upper_atoms: Atoms = 128  # in each layer above the first
    feedback: Positive = 0.1  # the weight of the top-down term
    interface: InterfaceName = "identity"


class NetworkSettings(_UpperLayers):
    """A network's sizes, as a model file stores them."""

    atoms: Atoms = 128  # in the first layer
    k: Count = 8  # the most atoms that a training row may use

    def atoms_by_layer(self) -> list[int]:
        return [self.atoms] + [self.upper_atoms] * (self.layers - 1)


class NetworkOptions(_UpperLayers):
    """The same as a user gives them. The fit chooses what is None."""

    atoms: Atoms | None = None
    k: Count | None = None


class TrainingSettings(Settings):
    batch: int = Field(128, ge=1, le=65536)
    penalty: NonNegative = 0.05  # lambda, as a share of a row's length
    sweeps: Count = 30
    method: Literal["fista", "ista"] = "fista"
    rate: Positive = 0.5  # rho at the start; it falls to a tenth
    message_rate: NonNegative = 0.05  # rho of U, relative to that of S
    revive: bool = True  # replace unused and duplicate atoms
    # The fit chooses each of these two if it is None.
    standardize: bool | None = None  # centre and scale each column, for columns in unlike units
    background: bool | None = None  # take the mean row off before parts are learnt


class VnSettings(RunSettings):
    targets: str | None = None  # a table with a row for each row of the data
    table: TableOptions = TableOptions()
    network: NetworkOptions = NetworkOptions()
    training: TrainingSettings = TrainingSettings()

    def other_inputs(self) -> list[Path]:
        return [Path(self.targets)] if self.targets else []
