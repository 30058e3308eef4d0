import math

import numpy as np
import pytest
import torch
from skimage.transform import iradon, radon

from inr_cli.fitting.pixels import Pixels, fit_pixels
from inr_cli.operators.projection import Projector
from inr_cli.terms.isotropic import IsotropicVariation
from inr_cli.terms.priors import NonNegative, TotalVariation
from inr_cli.tomography.fbp import back_projection
from inr_cli.tomography.geometry import ScanGeometry
from inr_cli.tomography.misfit import Misfit

CENTRE, AXES = np.array([9.0, -5.0]), np.array([18.0, 11.0])  # of an ellipse, x then y


def turn(views, degrees):
    return np.radians(np.arange(views) * degrees / views)


def ellipse(geometry):
    x, y = geometry.coordinates()
    parts = (np.arange(6) + 0.5) / 6 - 0.5
    inside = [
        ((x + p * geometry.pixel - CENTRE[0]) / AXES[0]) ** 2
        + ((y + q * geometry.pixel - CENTRE[1]) / AXES[1]) ** 2
        < 1
        for p in parts
        for q in parts
    ]
    return torch.tensor(np.mean(inside, 0)).float()


def chords(geometry):
    """The exact length of each ray within the ellipse."""
    cos, sin = np.cos(geometry.angles)[:, None, None], np.sin(geometry.angles)[:, None, None]
    point = (np.arange(geometry.bins) - geometry.center)[:, None] * np.concatenate([cos, sin], 2)
    source = min(geometry.source, 1e9) * np.concatenate([sin, -cos], 2)
    direction = (point - source) / np.linalg.norm(point - source, axis=2, keepdims=True)
    p, d = (point - CENTRE) / AXES, direction / AXES
    a, b, c = (d * d).sum(2), (p * d).sum(2), (p * p).sum(2) - 1
    return 2 * np.sqrt(np.maximum(b * b - a * c, 0)) / a


@pytest.mark.parametrize(("source", "pixel"), [(math.inf, 1), (90, 1), (math.inf, 0.5)])
def test_projections_of_an_ellipse(cpu, source, pixel):
    size = round(64 / pixel)
    geometry = ScanGeometry(turn(24, 360), 80, 41.3, size, (size - 1) / 2, pixel, source)
    found, wanted = Projector(geometry, cpu).forward(ellipse(geometry)).numpy(), chords(geometry)
    assert np.linalg.norm(found - wanted) < 0.02 * np.linalg.norm(wanted)


@pytest.mark.parametrize(
    ("source", "degrees"), [(math.inf, 180), (math.inf, 360), (90, 360), (90, 250)]
)
def test_back_projection_recovers_the_ellipse(cpu, source, degrees):
    geometry = ScanGeometry(turn(200, degrees), 80, 39.5, 64, 31.5, 1, source)
    image, truth = (
        back_projection(torch.tensor(chords(geometry)).float(), geometry, cpu),
        ellipse(geometry),
    )
    assert (image - truth).square().mean().sqrt() < 0.03
    assert image[32:42, 35:46].mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("size", [64, 65])
def test_agreement_with_scikit_image(cpu, size):
    geometry = ScanGeometry(turn(40, 180), size, size // 2, size, size // 2)
    image, degrees = ellipse(geometry), np.degrees(geometry.angles)
    theirs = radon(image.numpy(), degrees).T
    ours = Projector(geometry, cpu).forward(image).numpy()
    assert np.linalg.norm(ours - theirs) < 0.005 * np.linalg.norm(theirs)
    fbp = back_projection(torch.tensor(theirs), geometry, cpu)
    np.testing.assert_allclose(
        fbp[12:-12, 12:-12], iradon(theirs.T, degrees)[12:-12, 12:-12], atol=1e-4
    )


@pytest.mark.parametrize(
    "priors",
    [
        [IsotropicVariation(2e-3, torch.ones(()), floor=0)],
        [TotalVariation(2e-3, curvature=0), NonNegative()],
    ],
    ids=["the baseline's", "the field's"],
)
def test_priors_on_pixels_recover_a_block_from_few_views(cpu, priors):
    geometry = ScanGeometry(turn(6, 180), 32, 15.5, 32, 15.5, 1)
    projector, truth = Projector(geometry, cpu), torch.zeros(1, 32, 32)
    truth[:, 8:20, 10:24] = 1
    misfit = Misfit(geometry, projector, projector.forward(truth[0]))

    def error(*terms):
        return (fit_pixels(Pixels(0 * truth, rate=0.05), terms, 300) - truth).abs().mean()

    assert error(misfit, *priors) < 0.003 < 0.03 < error(misfit)
