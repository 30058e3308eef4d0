"""The largest network that a parameter budget pays for."""

from bisect import bisect_right

from inr_cli.fields.models import find_model
from inr_cli.fields.models._whole import WholeModel
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.fields.whole import widest


def smallest(settings: ModelSettings, inputs: int, outputs: int) -> Network:
    """A given width is kept."""
    model = find_model(settings)
    if isinstance(model, WholeModel):
        return widest(model, inputs, outputs, 0)
    least = {} if settings.width else model.smallest()
    return Network(settings.model_copy(update=least), inputs, outputs)


def largest(settings: ModelSettings, inputs: int, outputs: int, budget: int) -> Network:
    """The widest network within the budget, or the smallest there is. A given width is kept."""
    if isinstance(model := find_model(settings), WholeModel):
        return widest(model, inputs, outputs, budget)
    network = smallest(settings, inputs, outputs)
    if settings.width is None:
        for setting, limit, parameters in network.model.growth(budget):
            network = _grow(network, setting, limit, parameters)
    return network


def _grow(network: Network, setting: str, limit: int, budget: int) -> Network:
    def build(value: int) -> Network:
        settings = network.settings.model_copy(update={setting: value})
        return Network(settings, network.inputs, network.outputs)

    values = range(getattr(network.settings, setting), limit + 1)
    fitting = bisect_right(values, budget, key=lambda value: build(value).size)
    return build(values[max(fitting - 1, 0)])
