import numpy as np
import pytest

import inr_cli
from inr_cli.formats.images import read_image

SOUND = np.float32(0.5 * np.sin(np.arange(1200) ** 1.3 / 30))


@pytest.fixture
def scene(samples):
    return read_image(samples / "astronaut.png").floats()[30:62, 60:108]


@pytest.fixture
def fit(tmp_path):
    def run(signal, **options):
        task = {"task": "audio", "rate": 8000} if signal.ndim == 1 else {"task": "image"}
        return inr_cli.fit(input=signal, out_root=tmp_path, figure=False, **task, **options)

    return run


@pytest.mark.parametrize(
    "options", [{"preset": "compact"}, {"single": True, "params": 3000}], ids=str
)
def test_an_earlier_fit_is_carried_over_into_other_units(fit, scene, options):
    first = fit(scene, steps=60 if "single" in options else 15, **options)
    wider = scene.copy()
    wider.flat[scene.argmax()] = 1.01  # so it is fitted in its own range, not in 0..1
    warm, cold = (
        fit(wider, steps=1, **options, **more).report for more in ({"init": first.folder}, {})
    )
    assert warm["metrics"]["mse"] < 0.5 * cold["metrics"]["mse"]
    assert warm["metrics"]["mse"] < 3 * first.report["metrics"]["mse"]


@pytest.mark.parametrize("kind", ["picture", "sound", "smooth"])
def test_a_changed_signal_takes_fewer_steps(fit, scene, kind):
    y, x = np.indices((32, 32))
    signal = {"picture": scene, "sound": SOUND, "smooth": np.sin(x / 4) * np.cos(y / 5)}[kind]
    options = {
        "picture": {"target_psnr": 45, "params_per_value": 1.5},
        "sound": {"target_psnr": 80, "params_per_value": 0.5},
        "smooth": {"target_psnr": 100},
    }[kind]
    first, changed = fit(signal, **options), 0.97 * signal + 0.01
    warm, cold = (fit(changed, **options, **more).report for more in ({"init": first.folder}, {}))
    assert warm["reached_target"] and warm["steps"] <= 0.6 * cold["steps"]


def test_a_lossy_fit_lends_its_tiles_to_an_exact_one(fit, scene):
    first = fit(scene, preset="compact", steps=5)
    exact = fit(scene, init=first.folder).report
    assert exact["reached_target"] and exact["model"]["tile"] == first.report["model"]["tile"]


@pytest.mark.parametrize(
    ("crop", "options", "cause"),
    [
        (np.s_[:, :3], {}, "×32 samples in 3 channel.* 3×32"),
        (np.s_[..., 0], {}, "in 1 channel"),
        (np.s_[:], {"tile": 8}, "--tile 11"),
        (np.s_[:], {"model": "siren"}, "--model lrnn"),
        (np.s_[:], {"model.depth": 3}, "model.depth=2"),
        (np.s_[:], {"model.factors": 2, "model.layer_norm": True}, "=2,1 --set .*norm=False"),
    ],
)
def test_a_model_that_does_not_match_says_how(fit, scene, crop, options, cause):
    first = fit(scene, steps=1)
    with pytest.raises(inr_cli.InputError, match=cause):
        fit(scene[crop], init=first.folder, **options)
    with pytest.raises(inr_cli.InputError, match="kind 'image'"):
        fit(SOUND, init=first.folder)
    with pytest.raises(inr_cli.InputError, match="is an input"):
        fit(scene, init=first.folder, out=first.folder, force=True)
