"""A fitted set of pictures."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from inr_cli.errors import InputError
from inr_cli.fields.field import Bank
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.compute import Compute
from inr_cli.tasks.image.model import ImageModel


@dataclass
class DatasetModel:
    start: ImageModel  # what every picture's networks were before their first step
    weights: np.ndarray  # [items, parameters]
    items: range  # each row's place in the set

    task = "dataset"

    @classmethod
    def open(cls, stored: StoredModel, compute: Compute) -> Self:
        start = ImageModel.open(replace(stored, meta=stored.meta["start"]), compute)
        weights = stored.tensors["weights"].float()
        assert isinstance(start, ImageModel)
        items = range(*stored.meta["items"])
        if weights.shape != (len(items), start.field.parameters) or not items:
            raise ValueError(f"its weights have shape {tuple(weights.shape)}")
        return cls(start, weights.numpy(), items)

    def stored(self) -> StoredModel:
        start, items = self.start.stored(), self.items
        meta = {"start": start.meta, "items": [items.start, items.stop, items.step]}
        tensors = start.tensors | {"weights": torch.from_numpy(self.weights)}
        return StoredModel(self.task, meta, tensors)

    def item(self, index: int) -> ImageModel:
        """The model of the picture at this place in the set."""
        items, start = self.items, self.start
        if index not in items:
            held = f"{items[0]} to {items[-1]}" + f", in steps of {items.step}" * (items.step > 1)
            raise InputError(f"There is no item {index}. This model has {held}.")
        row = torch.from_numpy(self.weights[None, items.index(index)]).to(start.compute.device)
        parts = zip(start.field.banks, row.chunk(start.field.channels, 1), strict=True)
        field = replace(start.field, banks=[Bank(bank.network, theta) for bank, theta in parts])
        return ImageModel(field, start.signal, start.compute)

    def blocks(self) -> list[dict[str, Any]]:
        """The parts of one network's weights, in their order."""
        network = self.start.field.banks[0].network
        return [{"name": block.name, "shape": list(block.shape)} for block in network.blocks]
