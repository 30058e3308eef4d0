"""The largest network that a parameter budget pays for."""

from bisect import bisect_right

from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings

_HASH_GRID_WIDTH = 64


def smallest(model: ModelSettings, inputs: int, outputs: int) -> Network:
    """LayerNorm over fewer than three neurons leaves nothing but a sign."""
    normalized = model.name == "lrnn" and model.layer_norm and model.depth > 1
    least = {"width": model.width or (3 if normalized else 1)}
    if model.name == "hashgrid" and model.width is None:
        least = {"width": 8, "table": 1}
    return Network(model.model_copy(update=least), inputs, outputs)


def largest(model: ModelSettings, inputs: int, outputs: int, budget: int) -> Network:
    """The widest network within the budget, or the smallest there is. A given width is kept."""
    least = smallest(model, inputs, outputs)
    if model.width is not None:
        return least
    if model.name != "hashgrid":
        return _grow(least, "width", 8192, budget)
    decoder = _grow(least, "width", _HASH_GRID_WIDTH, budget // 4)
    return _grow(decoder, "table", 1 << 24, budget)


def _grow(network: Network, setting: str, limit: int, budget: int) -> Network:
    def build(value: int) -> Network:
        model = network.model.model_copy(update={setting: value})
        return Network(model, network.inputs, network.outputs)

    values = range(getattr(network.model, setting), limit + 1)
    fitting = bisect_right(values, budget, key=lambda value: build(value).size)
    return build(values[max(fitting - 1, 0)])
