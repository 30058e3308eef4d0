"""Samples that stay on the host, or on its disk, and are cut into tiles as those are needed."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from inr_cli.fields.layout import Layout, unravel
from inr_cli.kernels.compute import Compute
from inr_cli.terms.patches import Patches
from inr_cli.terms.samples import GridSamples

# From the stored values [..., channels] to the banks' outputs, in float32.
Convert = Callable[[np.ndarray], np.ndarray]


class StreamedSamples(GridSamples):
    """An array [*shape, channels] of any type, for Levenberg-Marquardt on tiles alone."""

    def __init__(self, array: np.ndarray, convert: Convert, compute: Compute) -> None:
        super().__init__(torch.zeros(array.shape[-1], 0, device=compute.device))
        self.array, self.convert, self.compute = array, convert, compute

    def part(self, index: tuple[slice, ...]) -> Tensor:
        return self.compute.upload(torch.from_numpy(self.convert(self.array[index])).movedim(-1, 0))

    def patches(self, layout: Layout) -> Patches:
        return _StreamedPatches(self, layout)


class _StreamedPatches(Patches):
    def __init__(self, source: StreamedSamples, layout: Layout) -> None:
        self.source = source
        super().__init__(source.values, layout)

    def _patch(self, tiles: Tensor, context: int = 0) -> Tensor:
        channel, *places = (index.numpy() for index in unravel(tiles.cpu(), self._counts))
        indices = []
        for k, (axis, place) in enumerate(zip(self.layout.axes, places, strict=True)):
            reach = axis.overlap + context
            index = place[:, None] * axis.tile + np.arange(-reach, axis.tile + reach)
            others = [1 + j for j in range(len(places)) if j != k]
            indices.append(np.expand_dims(index.clip(0, axis.length - 1), others))
        block = self.source.convert(self.source.array[tuple(indices)])
        patch = block[np.arange(len(block)), ..., channel]
        return self.source.compute.upload(torch.from_numpy(patch))
