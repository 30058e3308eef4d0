import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.spatial.distance import cdist, pdist

from inr_cli.apps.linearizer import recipes, scores
from inr_cli.apps.linearizer.carriers import LARGEST_GAIN, place_carriers
from inr_cli.apps.linearizer.settings import TrainingSettings
from inr_cli.loop import Limits, run
from inr_cli.solvers.adamw import AdamWLearner

TRAINING = TrainingSettings(batch=4)


@pytest.mark.parametrize("recipe", ["staged", "joint", "projector", "style"])
def test_a_step_stays_on_its_device(build, recipe):
    model = build(recipe).float().requires_grad_().to("meta")
    pictures = torch.empty((6, 3, 1, 8, 10) if recipe == "style" else (6, 1, 8, 10), device="meta")
    for stage in recipes.stages(model, pictures, pictures, TRAINING):
        assert AdamWLearner(stage.setup, 0).step(0.5).is_meta


def test_flow_matching_learns_the_scale_of_a_gaussian(build):
    """If g leaves the data normal with deviation 2, the sampling matrix must double the noise."""
    model = build("staged").float().requires_grad_()
    recipes.prepare(model, torch.rand(20, 1, 8, 10))
    setup = recipes._flow_matching(model.matrix, lambda z: z, 2 * torch.randn(4000, 5), TRAINING)
    run(AdamWLearner(setup, 0), Limits(steps=300))
    model.collapse(100)
    assert model.linearizer().matrix.svd()[1].tolist() == pytest.approx([2] * 5, rel=0.1)


@pytest.mark.parametrize("border", [True, False])
def test_carriers_are_orthonormal_and_quiet(build, border):
    pictures = torch.rand(200, 1, 8, 10)
    if border:
        pictures[:, :, 0] = 0
    else:
        pictures = torch.nn.functional.interpolate(pictures[:, :, :3, :3], (8, 10), mode="bicubic")
    g = build("staged").float().g
    place_carriers(g, pictures)
    torch.testing.assert_close(g.carriers.T @ g.carriers, torch.eye(5))
    assert (pictures.flatten(1) @ g.carriers).std(0).max() < 1e-3
    assert g.gain == pytest.approx(LARGEST_GAIN)


def test_frechet_distance_matches_the_matrix_root():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(50, 4)) @ rng.normal(size=(4, 4)), 1 + rng.normal(size=(70, 4))
    first, second = np.cov(a.T), np.cov(b.T)
    spread = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + spread
    assert scores.frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected)


def test_the_nearest_ratio_exposes_copies():
    trained_on, held_out, fresh = torch.rand(3, 200, 1, 8, 8)
    assert scores.nearest_ratio(trained_on + 0.01, trained_on, held_out) < 0.1
    assert scores.nearest_ratio(fresh, trained_on, held_out) == pytest.approx(1, abs=0.05)


def test_the_copy_share_counts_copies():
    trained_on, held_out, fresh = torch.rand(3, 40, 1, 8, 8)
    samples = torch.cat([trained_on[:10] + 0.01, fresh[:30]])
    assert scores.copy_share(samples, trained_on, held_out) == 0.25


def test_the_energy_distance_matches_its_formula():
    a, b = np.random.default_rng(0).normal([[[0]], [[1]]], size=(2, 30, 3))
    expected = (2 * cdist(a, b).mean() - pdist(a).mean() - pdist(b).mean()) / pdist(b).mean()
    assert scores.energy_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected)


def test_on_a_small_set_real_and_soft_samples_beat_mottled_and_collapsed_ones():
    random = torch.Generator().manual_seed(0)

    def discs(count, edge):
        y, x, radius = torch.rand(3, count, 1, 1, 1, generator=random) * 6 + 5
        axis = torch.arange(20.0)
        distance = torch.hypot(axis[:, None] - y - 2, axis - x - 2)
        return 0.2 + 0.6 * ((radius - 2 - distance) / edge).sigmoid()

    held_out = discs(20, 0.5)
    mottled = scores.PrincipalComponents(discs(70, 0.5), 32).sample(200, random)
    real, soft, linear, collapsed = (
        scores.sample_distance(samples, held_out)
        for samples in (discs(200, 0.5), discs(200, 0.8), mottled, discs(1, 0.5).repeat(9, 1, 1, 1))
    )
    assert 2 * max(abs(real), soft) < linear < collapsed
