import numpy as np
import pytest
import soundfile
import torch

import inr_cli
from inr_cli.fields.models import MODELS
from inr_cli.fields.network import Network
from inr_cli.fitting.plan import plan
from inr_cli.runs.resolve import resolve

pytestmark = pytest.mark.usefixtures("no_figures")
RATE = 8000


def tone(seconds, rate=RATE):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(round(seconds * rate)) / rate)


@pytest.fixture
def fit(tmp_path):
    def run(samples, subtype="PCM_16", **options):
        soundfile.write(tmp_path / "input.wav", samples, RATE, subtype)
        return inr_cli.fit("audio", tmp_path / "input.wav", out_root=tmp_path, **options)

    return run


SIGNALS = {
    "short tone": tone(0.25),
    "long tone": tone(2),
    "silence": np.zeros(1000),
    "opposite channels": np.stack([tone(0.2), -tone(0.2)], 1),
    "full-scale square": np.sign(tone(0.2) + 1e-9),
    "five frames of noise": np.random.default_rng(0).uniform(-1, 1, (5, 3)),
    "loud noise": np.random.default_rng(0).uniform(-1, 1, 2000),
    "one frame": np.array([0.25]),
}


@pytest.mark.parametrize("name", SIGNALS)
def test_any_recording_comes_back_equal_with_no_flags(fit, tmp_path, name):
    run = fit(SIGNALS[name])
    (back, rate), (original, _) = map(
        soundfile.read, (run.folder / "reconstruction.wav", tmp_path / "input.wav")
    )
    np.testing.assert_array_equal(back, original)
    assert rate == RATE and run.report["written"]["exact"] and not run.report["failure"]
    assert run.report["metrics"]["ssim"] is None


@pytest.mark.parametrize("preset", ["default", "compact"])
def test_twice_the_rate_has_no_clicks(fit, preset):
    doubled = fit(tone(0.3), preset=preset).load().render(rate=2 * RATE)[:, 0]
    assert np.abs(doubled - tone(0.3, 2 * RATE))[40:-40].max() < 0.005


def test_fast_stops_at_30_db_snr_unless_a_target_is_given(fit, samples):
    music = soundfile.read(samples / "bach.wav", frames=20_000)[0]
    report = fit(music, preset="fast").report
    assert report["metrics"]["snr"] >= 30 and report["model"]["parameters"] <= len(music)
    assert fit(music, preset="fast", target_psnr=75).report["metrics"]["psnr"] >= 75


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("model", sorted(MODELS))
def test_every_model_trains_with_its_defaults(fit, samples, model, single):
    music = soundfile.read(samples / "bach.wav", start=20_000, frames=1000)[0]
    steps = 100 if single or model == "hashgrid" else 20
    report = fit(music, model=model, steps=steps, **{"single": True} if single else {}).report
    slow = single and model in ("gauss", "wire")  # one bump a unit is a poor match for a tone
    assert report["metrics"]["snr"] > (4 if slow else 12)


def test_clipping_is_counted(fit):
    run = fit(SIGNALS["full-scale square"], params=300)
    written, values = (
        soundfile.read(run.folder / "reconstruction.wav")[0],
        run.load().render()[:, 0],
    )
    assert run.report["written"]["clipped"] == pytest.approx((np.abs(values) > 1).sum(), abs=3)
    np.testing.assert_allclose(written, values.clip(-1, 1), atol=1e-4)


def test_a_fit_no_better_than_silence_is_flagged(fit):
    report = fit(1e-3 * tone(0.1), "FLOAT", target_psnr=40).report
    assert "no better than silence" in report["warnings"][0]


def test_start_duration_crop_and_points(fit):
    model = fit(tone(1), "FLOAT", start=0.5, duration=0.1).load()
    np.testing.assert_allclose(model.render()[:, 0], tone(1)[4000:4800], atol=1e-4)
    np.testing.assert_allclose(model.render(crop=(0.05, 0.01)), model.render()[400:480], atol=1e-5)
    np.testing.assert_allclose(model.at([3 / RATE]), model.render()[3:4], atol=1e-5)


def test_loud_music_is_exact_in_a_few_steps(inrfit, samples):
    """Rounding in the read-out must stay below what a 16-bit window is held to."""
    report = inrfit("audio", samples / "bach.wav", "--start", 1, "--duration", 0.3, "--json").report
    assert report["written"]["exact"] and report["stop_reason"] == "target"
    assert report["steps"] < 15


@pytest.mark.parametrize("model", ["lrnn", "siren", "spder"])
@pytest.mark.parametrize("params", [550, 2800])
def test_on_a_budget_each_model_is_near_siren_on_equal_windows(tmp_path, samples, model, params):
    def snr(**options):
        clip = {"start": 1, "duration": 0.1, "model": model, "params": params, "steps": 20}
        run = inr_cli.fit("audio", samples / "bach.wav", out_root=tmp_path, **clip | options)
        return run.report["metrics"]["snr"]

    equal = plan((2205,), 1, False, resolve("audio", None, {"params": params, "model": "siren"}))
    assert snr() > snr(model="siren", settings={"model.width": equal.networks[0].width}) - 4


def test_a_narrow_finer_unit_turns_as_often_as_its_sinusoid():
    model = Network(resolve("audio", None, {"model": "finer", "model.width": 3}).model, 1, 1).model
    frequency = torch.tensor([0.5, 40, 390])
    weight = model.weight_for(frequency)
    assert torch.allclose(weight * (weight / 30 + 1), frequency, rtol=1e-4)
