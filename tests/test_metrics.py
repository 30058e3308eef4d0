import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import metrics as oracle

from inr_cli import metrics


@given(height=st.integers(11, 130), width=st.integers(11, 40), channels=st.integers(1, 4))
def test_picture_scores_are_scikit_images_also_in_strips(height, width, channels):
    rng = np.random.default_rng(height)
    a = rng.random((height, width, channels))
    b = a + rng.normal(0, 0.1, a.shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(metrics, "_BLOCK", 100)
        found = metrics.image_scores(a, b, 1.0)
    wang = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    ssim = oracle.structural_similarity(a, b, data_range=1, channel_axis=2, **wang)
    assert found["ssim"] == pytest.approx(ssim, abs=1e-12)
    assert found["psnr"] == pytest.approx(oracle.peak_signal_noise_ratio(a, b, data_range=1))
    assert found["mse"] == pytest.approx(oracle.mean_squared_error(a, b))


def test_integers_do_not_wrap_and_shapes_do_not_broadcast():
    assert metrics.mse(np.uint8([[0]]), np.uint8([[20]])) == 400
    with pytest.raises(ValueError, match="shapes differ"):
        metrics.mse(np.zeros((4, 4, 3)), np.zeros((4, 4, 1)))


@pytest.mark.parametrize("frames", [100, 101])
def test_audio_scores_are_their_formulas(frames):
    a, b = np.random.default_rng(0).normal(0.2, 1, (2, frames, 2))
    found = metrics.audio_scores(a, b)
    p, q = (np.abs(np.fft.fft(x, axis=0)).ravel() for x in (a, b))
    assert found["spectral_similarity"] == pytest.approx(p @ q / math.sqrt((p @ p) * (q @ q)))
    assert found["snr"] == pytest.approx(10 * math.log10((a**2).sum() / ((a - b) ** 2).sum()))
    assert found["psnr"] == pytest.approx(10 * math.log10(4 / ((a - b) ** 2).mean()))
    assert math.isnan(found["ssim"])
