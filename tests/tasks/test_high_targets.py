"""A single network chooses its initialisation and its batches from its target."""

import numpy as np
import pytest
import soundfile

import inr_cli
from inr_cli.formats.images import read_image
from inr_cli.runs.resolve import resolve


@pytest.fixture
def fit(tmp_path):
    return lambda *inputs, **flags: inr_cli.fit(*inputs, out_root=tmp_path, figure=False, **flags)


@pytest.fixture
def picture(samples, tmp_path):
    np.save(tmp_path / "a.npy", read_image(samples / "cameraman.png").pixels[40:72, 90:122])
    return tmp_path / "a.npy"


def test_a_picture_reaches_a_high_target(fit, picture):
    assert fit("image", picture, single=True, target_psnr=100).report["metrics"]["psnr"] >= 100


def test_sound_reaches_a_high_target(fit, samples, tmp_path):
    soundfile.write(tmp_path / "a.wav", *soundfile.read(samples / "bach.wav", 600, 20_000))
    assert fit("audio", tmp_path / "a.wav", single=True, target_psnr=90).reached_target


@pytest.mark.parametrize(("preset", "target"), [(None, 50), ("paper", 108)])
@pytest.mark.parametrize("task", ["image", "audio"])
def test_a_low_target_and_the_paper_keep_their_network_and_solver(task, preset, target):
    plain = resolve(task, preset, {"single": True})
    aimed = resolve(task, preset, {"single": True, "target_psnr": target})
    for group in ("model", "solver"):
        for key, value in getattr(plain, group):
            same = value == getattr(getattr(aimed, group), key)
            assert same or f"{group}.{key}" in aimed.unread()
