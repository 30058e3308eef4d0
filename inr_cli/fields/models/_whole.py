"""A user's whole network as a model. `fields/whole.py` gives it a place in a bank."""

import inspect
from functools import cache

from torch import nn

from inr_cli.fields.activation import Activation
from inr_cli.fields.model import Model
from inr_cli.fields.settings import ModelSettings
from inr_cli.plugins.loading import Code, portable

_ARGUMENTS = ("inputs", "outputs", "width")
_NOT_ITS_OWN = (
    *("depth", "hidden_scale", "hidden_bias"),
    *("first_gain", "hidden_gain", "readout_gain"),
)


def _takes(kind: type, count: int) -> bool:
    try:
        inspect.signature(kind).bind(*range(count))
    except TypeError:
        return False
    return True


@cache
def is_network(code: Code) -> bool:
    """And no activation. Where its constructor would suit both, a network has a matrix."""
    kind = code.module_class()
    first = list(inspect.signature(kind).parameters.values())[: len(_ARGUMENTS)]
    if not _takes(kind, len(_ARGUMENTS)) or any(isinstance(p.default, bool) for p in first):
        return False
    if not _takes(kind, 0):
        return True
    with code.running(), code.blamed("cannot be made without arguments"):
        return any(parameter.ndim > 1 for parameter in kind().parameters())


class WholeModel(Model):
    reads = ("width", "fingerprint", "gains", "readout_speed")
    periodic = False
    whole = True

    def __init__(self, code: Code, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.code, self._kind = code, code.module_class()

    def build(self, inputs: int, outputs: int, width: int, seed: int = 0) -> nn.Module:
        named = dict(zip(_ARGUMENTS, (inputs, outputs, width), strict=True))
        by_name = named.keys() <= inspect.signature(self._kind).parameters.keys()
        failure = f"cannot be made with {inputs} input(s), {outputs} output(s) and width {width}"
        with self.code.running(seed), self.code.blamed(failure):
            return portable(self._kind(**named) if by_name else self._kind(*named.values()))

    def unread(self) -> dict[str, str]:
        return super().unread() | dict.fromkeys(_NOT_ITS_OWN, f"the network {self.code}")

    def activation(self, layer: int) -> Activation:
        raise self.code.refuse("is a whole network, and needs a task that has --single.")

    @property
    def can_widen(self) -> bool:
        return False

    def why_not_smooth(self) -> str:
        return f"the slope of {self.code} jumps. Make it smooth"
