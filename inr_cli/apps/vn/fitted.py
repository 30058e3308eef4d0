"""A fitted Vector Network, as `inr_cli.load` returns it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from pydantic import Field

from inr_cli.apps.vn.inference import Sparsity
from inr_cli.apps.vn.model import Array, TableModel
from inr_cli.apps.vn.settings import VnNetworkSettings
from inr_cli.apps.vn.sparsity import Calibration, choose_filling, choose_sparsity
from inr_cli.errors import InputError
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.settings import Settings


class VnDescription(Settings):
    """What a model file says about its table."""

    inputs: int = Field(ge=1)  # columns of the data
    targets: int = Field(0, ge=0)
    network: VnNetworkSettings
    columns: tuple[str, ...] | None = None
    target_columns: tuple[str, ...] | None = None
    skipped: tuple[tuple[int, str], ...] = ()  # the position and the name of each skipped column
    row_shape: tuple[int, ...] | None = None  # if each row was an array, such as a picture
    filling: Sparsity | None = None  # the best way to fill in held-out entries, or targets
    calibration: Calibration | None = None  # in its place, in files that have no `components`

    def build(self) -> TableModel:
        return TableModel(self.inputs + self.targets, self.targets, self.network)


@dataclass(frozen=True)
class Inference:
    rows: Array  # (N, inputs): the reconstruction, with gaps and forecast filled in
    targets: Array  # (N, targets)
    codes: Array  # (N, atoms): the weight of each of `atoms()` in each row
    sparsity: Sparsity


class FittedNetwork:
    def __init__(self, description: VnDescription, model: TableModel) -> None:
        self.description, self.model = description, model

    @classmethod
    def open(cls, stored: StoredModel, compute: Compute) -> Self:
        description, tensors = VnDescription(**stored.meta["vn"]), dict(stored.tensors)
        width = description.inputs + description.targets
        units = tensors.pop("units")
        if units.shape != (2, width) or not all(t.isfinite().all() for t in tensors.values()):
            raise ValueError("the units have another width, or some weights are not finite")
        model = description.build()
        if description.filling:
            model.components = tensors.pop("components").float()
            if model.components.shape[1:] != (width,):
                raise ValueError("the components have another width")
        model.load_state_dict(tensors)
        model.units = units.numpy()
        return cls(description, model.to(compute.device))

    def stored(self) -> StoredModel:
        tensors = self.model.state_dict() | {"units": torch.from_numpy(self.model.units)}
        if self.description.filling:
            tensors["components"] = self.model.components
        return StoredModel("vn", {"vn": self.description.model_dump(mode="json")}, tensors)

    def background(self) -> Array:
        """What is taken off each row before it is coded, (inputs + targets,). It may be zero."""
        return self.model.units[0]

    def atoms(self) -> Array:
        """The first layer's atoms in the table's units, (atoms, inputs + targets)."""
        return self.model.parts()

    def infer(self, rows: Array, forecast: int = 0, k: int | None = None) -> Inference:
        """`rows` is (N, inputs), with NaN in its gaps. Without `k`, the sparsity is chosen.

        With `forecast`, that many last columns are predicted. The rows may stop short of them.
        """
        given = self._given(rows, forecast)
        if self.description.filling:
            sparsity = choose_filling(self.model, given, self.description.filling, k)
        else:
            sparsity = choose_sparsity(self.model, given, self.description.calibration, k)
        found, inputs = self.model.complete(given, sparsity), self.description.inputs
        return Inference(found.rows[:, :inputs], found.rows[:, inputs:], found.codes, sparsity)

    def weight_matrix(self, code: Array) -> Array:
        """The first layer's matrix for one row's code, whose rank is at most its active atoms.

        With one layer and targets it maps inputs to targets; both are in the network's own units.
        """
        layer, inputs = self.model.network[0], self.description.inputs
        weights = torch.as_tensor(code, dtype=layer.atoms.dtype, device=layer.atoms.device)
        matrix = layer.weight_matrix(weights[None])[0].cpu().numpy()
        return matrix[inputs if layer.is_top and self.description.targets else 0 :, :inputs]

    def _given(self, rows: Array, forecast: int) -> Array:
        """The rows at the model's whole width, with NaN for all that is to be found."""
        inputs, rows = self.description.inputs, np.asarray(rows, np.float64)
        if not 0 <= forecast < inputs:
            raise InputError(f"--forecast must be less than the model's {inputs} columns.")
        if rows.ndim != 2 or not len(rows) or rows.shape[1] not in (inputs, inputs - forecast):
            raise InputError(f"The rows have shape {rows.shape}; the model takes (N, {inputs}).")
        given = np.full((len(rows), self.model.width), np.nan)
        given[:, : inputs - forecast] = rows[:, : inputs - forecast]
        return given
