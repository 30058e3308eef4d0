"""Run folders of every format version still open. Never regenerate a released one."""

import json
import shutil

import numpy as np
import pytest

import inr_cli
from inr_cli.formats.images import read_image
from inr_cli.formats.models import read_model
from inr_cli.runs import presets
from inr_cli.runs.resolve import resolve

RUNS = {"image": "image", "single": "image", "audio": "audio", "ct": "ct"}


@pytest.mark.parametrize("name", RUNS)
def test_a_version_1_model_renders_as_it_did(fixtures, name):
    folder = fixtures / "v1" / name
    np.testing.assert_allclose(
        inr_cli.load(folder).render(), np.load(folder / "render.npy"), atol=2e-5
    )


@pytest.mark.parametrize("name", RUNS)
def test_a_version_1_run_folder_is_a_preset_and_counts_as_finished(
    fixtures, samples, tmp_path, name
):
    folder = shutil.copytree(fixtures / "v1" / name, tmp_path / name)
    report, preset = json.loads((folder / "report.json").read_text()), folder / "config.yaml"
    assert resolve(RUNS[name], str(preset)).model.name == report["model"]["name"]
    run = inr_cli.fit(
        RUNS[name], samples.parent / report["input"]["path"], preset=preset, out=folder
    )
    assert run.reused and run.report == report


def test_a_users_version_1_preset_still_names_its_whole_run(fixtures, samples, tmp_path):
    folder = shutil.copytree(fixtures / "v1" / "whole", tmp_path / "whole")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    preset = fixtures / "v1" / "preset.yaml"
    run = inr_cli.fit("image", samples / "cameraman.png", preset=preset, out=folder)
    assert run.reused and before == {path: path.read_bytes() for path in folder.iterdir()}
    written = read_image(folder / "reconstruction.png").pixels[..., 0]
    assert np.abs(run.load().render() * 255 - written).max() < 0.51


@pytest.mark.parametrize("name", ["unequal-tiles", "two-levels", "eight-bits", "points"])
def test_a_version_2_model_gives_the_values_that_it_did(fixtures, name):
    model = inr_cli.load(fixtures / "v2" / f"{name}.safetensors")
    with np.load(fixtures / "v2" / f"{name}.npz") as saved:
        tolerance = 2e-5 * np.ptp(saved["values"])
        np.testing.assert_allclose(model.at(saved["points"]), saved["values"], atol=tolerance)


def test_a_version_2_run_folder_is_a_preset_and_counts_as_finished(fixtures, samples, tmp_path):
    folder = shutil.copytree(fixtures / "v2" / "whole", tmp_path / "whole")
    options = {"preset": folder / "config.yaml", "out": folder, "figure": False}
    run = inr_cli.fit("image", samples / "cameraman.png", **options)
    written = read_image(folder / "reconstruction.png").pixels[..., 0]
    assert run.reused and np.abs(run.load().render() * 255 - written).max() < 0.51


INTERRUPTED = {
    "image": ("image", "cameraman.png", {"max_side": 24}),
    "single": (
        "image",
        "cameraman.png",
        {"max_side": 16, "single": True, "params": 300, "steps": 60},
    ),
    "ct": ("ct", "sinogram.npy", {"size": 32, "steps": 60}),
    "pde": ("pde", "heat.yaml", {"params": 100, "steps": 30}),
}


@pytest.mark.parametrize("name", INTERRUPTED)
def test_an_interrupted_version_1_run_completes(fixtures, samples, tmp_path, no_figures, name):
    task, source, options = INTERRUPTED[name]
    folder = shutil.copytree(fixtures / "v1" / "interrupted" / name, tmp_path / name)
    assert read_model(folder / "checkpoint.safetensors", "checkpoint").tensors
    report = inr_cli.fit(task, samples / source, out=folder, **options).report
    assert report["stop_reason"] in ("target", "steps") and report["failure"] is None
    assert not (folder / "checkpoint.safetensors").exists()


@pytest.mark.parametrize("named", [True, False])
def test_retuning_a_preset_does_not_disown_a_version_1_run(
    fixtures, samples, tmp_path, monkeypatch, named
):
    source = fixtures / "v1" / "whole"
    run_id = json.loads((source / "report.json").read_text())["id"]
    folder = shutil.copytree(source, tmp_path / f"cameraman-siren-{run_id[:8]}")
    read = presets._read_built_in
    retuned = presets.FOLDER / "image" / "default.yaml"
    monkeypatch.setattr(
        presets, "_read_built_in", lambda p: read(p) | ({"margin": 3} if p == retuned else {})
    )
    where = {"out": folder} if named else {"out_root": tmp_path}
    preset = fixtures / "v1" / "preset.yaml"
    assert resolve("image", str(preset)).margin == 3
    assert inr_cli.fit("image", samples / "cameraman.png", preset=preset, **where).reused
