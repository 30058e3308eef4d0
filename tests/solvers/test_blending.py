"""Tiles that fit their blend, against the field as it is rendered."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inr_cli
from inr_cli.fields import render
from inr_cli.fields.layout import Layout
from inr_cli.fitting.fit import FitOptions, fit
from inr_cli.fitting.plan import plan
from inr_cli.formats.images import read_image
from inr_cli.runs.resolve import resolve
from inr_cli.solvers.scheduler import Goal
from inr_cli.terms.blend import Blend
from inr_cli.terms.patches import Patches
from inr_cli.terms.samples import GridSamples


@pytest.fixture
def photo(samples):
    return torch.from_numpy(read_image(samples / "cameraman.png").pixels[40:96, 90:160, 0] / 255)


def fitted(values, cpu, weights=None, blended=True, goal=0.0, steps=30, **flags):
    """The outcome, and the weighted mean squared error of the field that is rendered."""
    chosen = resolve("image", "compact", {"steps": steps, **flags})
    layout = plan(values.shape[1:], len(values), False, chosen)
    assert layout.blended
    samples, options = GridSamples(values.float(), weights), FitOptions(chosen, cpu)
    result = fit(replace(layout, blended=blended), [samples], replace(options, goal=Goal(goal)))
    centres = [torch.arange(length).double() + 0.5 for length in values.shape[1:]]
    squares = (render.on_grid(result.field, centres, cpu).movedim(-1, 0) - values).square()
    weights = torch.ones(values.shape[1:]) if weights is None else weights
    return result.outcome, float((squares * weights).sum() / weights.sum() / len(values))


@settings(max_examples=15)
@given(st.lists(st.integers(1, 14), min_size=1, max_size=3), st.integers(2, 6), st.floats(0.6, 4))
def test_tiles_of_one_colour_share_no_sample(shape, tile, margin):
    layout = Layout.cut(tuple(shape), tile, margin)
    blend = Blend(Patches(torch.rand(2, *shape), layout))
    for colour in np.unique(blend.colours):
        cells = blend._cells(torch.from_numpy(np.flatnonzero(blend.colours == colour)))
        assert len(cells.unique()) == cells.numel()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("shape", "tile"), [((300,), 70), ((23, 31), 9), ((9, 11, 8), 5)])
def test_the_loss_is_that_of_the_rendered_field(cpu, shape, tile, masked):
    generator = torch.Generator().manual_seed(0)
    values = torch.rand(2, *shape, generator=generator).cumsum(1) / 4
    values[..., :tile] = 0.5  # some tiles are flat
    weights = (torch.rand(shape, generator=generator) > 0.3).float() if masked else None
    outcome, error = fitted(values, cpu, weights, steps=10, tile=tile)
    assert outcome.loss == pytest.approx(error, rel=1e-3)


def test_the_blend_is_closer_than_tiles_that_stay_alone(cpu, photo):
    together, alone = (
        fitted(photo[None], cpu, blended=flag, steps=40)[1] for flag in (True, False)
    )
    assert 10 * np.log10(alone / together) > 1


def test_a_target_that_only_the_blend_reaches_stops_the_fit(cpu, photo):
    goal = 1.3 * fitted(photo[None], cpu, steps=60)[1]
    outcome, error = fitted(photo[None], cpu, goal=goal, steps=60)
    assert outcome.reason == "target" and outcome.steps < 60 and error <= goal


@pytest.mark.usefixtures("no_figures")
def test_the_threads_do_not_change_the_result(photo):
    runs = (
        inr_cli.fit("image", photo, preset="compact", steps=8, threads=count, save=False)
        for count in (1, 2)
    )
    np.testing.assert_allclose(*(run.load().render() for run in runs), atol=1e-6)
