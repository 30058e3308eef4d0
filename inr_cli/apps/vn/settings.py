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
    layers: int = Field(1, ge=1, le=8)  # of atoms
    upper_atoms: Atoms = 128  # atoms in each layer above the first
    feedback: Positive = 0.1  # the weight of the top-down term
    interface: InterfaceName = "identity"  # applied to a layer's code before the next reads it


class VnNetworkSettings(_UpperLayers):
    """A network's sizes, as a model file stores them."""

    atoms: Atoms = 128  # in the first layer
    k: Count = 8  # the most atoms that a training row may use

    def atoms_by_layer(self) -> list[int]:
        return [self.atoms] + [self.upper_atoms] * (self.layers - 1)


class NetworkOptions(_UpperLayers):
    """The same as a user gives them. The fit chooses what is None."""

    atoms: Atoms | None = None  # in the first layer
    k: Count | None = None  # the most atoms that a training row may use


class VnTrainingSettings(Settings):
    batch: int = Field(128, ge=1, le=65536)  # rows a step
    penalty: NonNegative = 0.05  # lambda, as a share of a row's length
    sweeps: Count = 30  # of the sparse solver, for each batch
    method: Literal["fista", "ista"] = "fista"  # the sparse solver
    rate: Positive = 0.5  # rho at the start; it falls to a tenth
    message_rate: NonNegative = 0.05  # rho of U, relative to that of S
    revive: bool = True  # replace unused and duplicate atoms
    standardize: bool | None = None  # centre and scale each column; None: if their units differ
    background: bool | None = None  # take the mean row off first; None: if that helps


class VnSettings(RunSettings):
    targets: Path | None = None  # a table with a row for each row of the data
    table: TableOptions = TableOptions()
    network: NetworkOptions = NetworkOptions()
    training: VnTrainingSettings = VnTrainingSettings()

    def other_inputs(self) -> list[Path]:
        return [self.targets] if self.targets else []
