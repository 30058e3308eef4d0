from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.fields import render, storage
from inr_cli.fields.field import Bank, Coordinate, Field
from inr_cli.fields.layout import Axis, Layout
from inr_cli.fields.network import Network
from inr_cli.fields.settings import ModelSettings
from inr_cli.fields.units import Units
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.compute import select

SHAPES = st.lists(st.integers(1, 23), min_size=1, max_size=3).map(tuple)
MARGINS = st.sampled_from([0, 0.5, 2, 50])


@given(length=st.integers(1, 99), tile=st.integers(1, 40), margin=MARGINS)
def test_the_tiles_weights_sum_to_one(length, tile, margin):
    axis, position = Axis.cut(length, tile, margin), torch.linspace(0, length, 301).double()
    weights = axis.weight(torch.arange(axis.count)[:, None], position)
    assert axis.tile <= tile and weights.min() >= 0
    assert torch.allclose(weights.sum(0), torch.ones(301).double())


@given(shape=SHAPES, tile=st.integers(2, 12), margin=MARGINS, count=st.integers(1, 40))
def test_a_grid_and_scattered_points_give_the_plain_weighted_sum(shape, tile, margin, count):
    torch.manual_seed(0)
    layout = Layout.cut(shape, tile, margin)
    network = Network(ModelSettings(name="siren", width=3), len(shape), 2)
    theta = torch.randn(layout.networks, network.size, dtype=torch.float64)
    grid = [torch.linspace(0, n, count if k == 0 else 4).double() for k, n in enumerate(shape)]
    points = torch.cartesian_prod(*grid).view(-1, len(shape))
    wanted = torch.zeros(len(points), 2, dtype=torch.float64)
    for index in range(layout.networks):
        where = torch.unravel_index(torch.tensor(index), layout.counts)
        along = list(zip(layout.axes, where, points.T, strict=True))
        x = torch.stack([axis.local(t, p) for axis, t, p in along])[None]
        weight = torch.stack([axis.weight(t, p) for axis, t, p in along]).prod(0)
        wanted += weight[:, None] * network(theta[index, None], x, REFERENCE)[0].T
    field, cpu = Field(layout, [Bank(network, theta)]), select("cpu")
    assert torch.allclose(render.on_grid(field, grid, cpu).view(-1, 2), wanted)
    order = torch.randperm(len(points))
    assert torch.allclose(render.at(field, points[order], cpu), wanted[order])
    assert torch.allclose(field(points), wanted)


def test_a_field_is_continuous_across_a_tiles_edge(cpu):
    torch.manual_seed(0)
    network = Network(ModelSettings(name="siren", width=3), 1, 1)
    field = Field(Layout.cut((32,), 16), [Bank(network, torch.randn(2, network.size))])
    left, right = render.at(field, torch.tensor([[16 - 1e-6], [16 + 1e-6]]).double(), cpu)
    assert left.item() == pytest.approx(right.item(), abs=1e-4)


def test_a_field_is_a_differentiable_function_in_the_users_units():
    torch.manual_seed(0)
    layout, network = Layout.cut((8, 12), 4, 1), Network(ModelSettings(width=3), 2, 1)
    banks = [Bank(network, torch.randn(6, network.size).double()) for _ in range(3)]
    axes = (Coordinate("east", 1, 500.0, 2.0), Coordinate("north", 0, 40.0, -0.5))
    units = Units(offset=[7], scale=[3], bend=[0, 0, 0.1])
    plain, placed = Field(layout, banks, True), Field(layout, banks, True, axes, units)
    positions = torch.rand(9, 2).double() * torch.tensor([8, 12])
    points = torch.stack([500 + 2 * positions[:, 1], 40 - 0.5 * positions[:, 0]], 1)
    outputs = plain(positions)
    outputs[:, 2] = torch.sinh(0.1 * outputs[:, 2]) / 0.1
    assert torch.allclose(placed(points), 7 + 3 * outputs)
    assert torch.autograd.gradcheck(placed, points.requires_grad_())


def test_levels_add_up_and_are_stored(cpu):
    torch.manual_seed(0)
    network, points = Network(ModelSettings(width=3), 2, 1), 8 * torch.rand(20, 2).double()
    coarse = Field(Layout.cut((8, 8), None), [Bank(network, torch.randn(1, network.size))])
    tiles = Field(Layout.cut((8, 8), 4), [Bank(network, torch.randn(4, network.size))])
    both = storage.rebuild(*storage.describe(replace(tiles, coarse=coarse)))
    assert both.parameters == 5 * network.size
    assert torch.allclose(both(points), tiles(points) + coarse(points))
    assert torch.allclose(render.at(both, points, cpu), both(points), atol=1e-4)
