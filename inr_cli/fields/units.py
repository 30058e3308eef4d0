"""The map between the banks' outputs, which are about 1 in size, and a signal's own values."""

import numpy as np
import torch
from torch import Tensor

from inr_cli.formats.grid import slabs
from inr_cli.settings import NonNegative, Positive, Settings

_FLOAT32_SCALES = (1e-30, 1e30)
_FLOAT32_OFFSET = 64  # scales; beyond that, float32 rounds off more than a fit leaves


class Units(Settings):
    """A value is offset + scale·sinh(bend·output)/bend, which at a bend of 0 is linear.

    Each has a number for every channel, or one for all of them. A bent channel's output is first
    clipped to its `reach`, since the ringing at a highlight's edge would grow exponentially.
    """

    offset: tuple[float, ...] = (0.0,)
    scale: tuple[Positive, ...] = (1.0,)
    bend: tuple[NonNegative, ...] = (0.0,)
    reach: tuple[tuple[float, float], ...] = ((-20.0, 20.0),)

    @property
    def need_float64(self) -> bool:
        (least, most), scale = _FLOAT32_SCALES, np.array(self.scale)
        far = np.abs(self.offset) > _FLOAT32_OFFSET * scale
        return bool((far | (scale < least) | (scale > most)).any())

    def _bent(self, values: np.ndarray) -> list[tuple[np.ndarray, float, list[float]]]:
        """A view of each channel that is not linear, with its bend and its reach."""
        bends = np.broadcast_to(self.bend, values.shape[-1]).tolist()
        reach = np.broadcast_to(self.reach, (len(bends), 2)).tolist()
        return [(values[..., k], bend, reach[k]) for k, bend in enumerate(bends) if bend]

    def to_outputs(self, values: np.ndarray) -> np.ndarray:
        """[..., channels] as float32. The offset goes first, so a large one costs no digits."""
        outputs = np.empty(values.shape, np.float32)
        for part in slabs(values.shape):
            outputs[part] = np.subtract(values[part], self.offset, dtype=np.float64) / self.scale
        for channel, bend, _ in self._bent(outputs):
            channel[...] = np.arcsinh(bend * channel) / bend
        return outputs

    def to_values(self, outputs: np.ndarray) -> np.ndarray:
        """[..., channels], in place."""
        for channel, bend, (low, high) in self._bent(outputs):
            channel[...] = np.sinh(bend * channel.clip(low, high)) / bend
        outputs *= self.scale
        outputs += self.offset
        return outputs

    def __call__(self, outputs: Tensor) -> Tensor:
        """`to_values` in differentiable torch."""
        if any(self.bend):  # ONNX has no sinh in float64
            bend = outputs.new_tensor(self.bend)
            angle = bend * outputs.clamp(*outputs.new_tensor(self.reach).unbind(1))
            curved = (angle.exp() - (-angle).exp()) / (2 * bend + (bend == 0))
            outputs = torch.where(bend > 0, curved, outputs)
        return outputs.new_tensor(self.offset) + outputs.new_tensor(self.scale) * outputs


PLAIN = Units()
