"""Run folders of every format version still open. Never regenerate a released one."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import netCDF4
import numpy as np
import pytest

import inr_cli
from inr_cli.formats import ownership
from inr_cli.formats.images import read_image
from inr_cli.formats.models import read_model
from inr_cli.runs.batch.item import attempt
from inr_cli.runs.batch.results import Results
from inr_cli.runs.resolve import resolve
from inr_cli.runs.setup import Request

RUNS = {"image": "image", "single": "image", "audio": "audio", "ct": "ct"}


@pytest.mark.parametrize("name", RUNS)
def test_a_version_1_model_renders_as_it_did(fixtures, name):
    folder = fixtures / "v1" / name
    np.testing.assert_allclose(
        inr_cli.load(folder).render(), np.load(folder / "render.npy"), atol=2e-5
    )


@pytest.mark.parametrize("name", RUNS)
def test_a_version_1_run_folder_is_a_preset_and_names_its_coordinates(fixtures, name):
    folder = fixtures / "v1" / name
    settings = resolve(RUNS[name], str(folder / "config.yaml"))
    assert settings.model.name == ownership.read_report(folder)["model"]["name"]
    assert read_model(folder).meta["coordinates"] == inr_cli.load(folder).coordinates


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_a_whole_run_opens(fixtures, version):
    folder = fixtures / version / "whole"
    written = read_image(folder / "reconstruction.png").pixels[..., 0]
    assert np.abs(inr_cli.load(folder).render() * 255 - written).max() < 0.51
    assert ownership.run_files(folder) == set(folder.iterdir())
    assert ownership.read_report(folder)["reached_target"] is True


@pytest.mark.parametrize("name", ["unequal-tiles", "two-levels", "eight-bits", "points"])
def test_a_version_2_model_gives_the_values_that_it_did(fixtures, name):
    model = inr_cli.load(fixtures / "v2" / f"{name}.safetensors")
    with np.load(fixtures / "v2" / f"{name}.npz") as saved:
        tolerance = 2e-5 * np.ptp(saved["values"])
        np.testing.assert_allclose(model.at(saved["points"]), saved["values"], atol=tolerance)


@pytest.mark.parametrize("name", ["highlights", "offset-sound", "placed-volume"])
def test_a_version_3_model_gives_the_values_that_it_did(fixtures, name):
    model = inr_cli.load(fixtures / "v3" / f"{name}.safetensors")
    with np.load(fixtures / "v3" / f"{name}.npz") as saved:
        tolerance = 1e-4 * (np.abs(saved["values"] - saved["offset"]) + saved["scale"])
        assert (np.abs(model.at(saved["points"]) - saved["values"]) < tolerance).all()


@pytest.mark.parametrize(("name", "plugin"), [("network", "network.py"), ("inverse", None)])
def test_a_version_4_model_of_a_plugin_gives_the_values_that_it_did(fixtures, name, plugin):
    folder = fixtures / "v4"
    model = inr_cli.load(folder / f"{name}.safetensors", plugin=plugin and folder / plugin)
    np.testing.assert_allclose(model.render(), np.load(folder / f"{name}.npy"), atol=1e-4)


def test_a_version_4_map_takes_both_conventions_of_longitude(fixtures):
    model = inr_cli.load(fixtures / "v4" / "date-line.safetensors")
    with np.load(fixtures / "v4" / "date-line.npz") as saved:
        for turn in ([0, 0], [-360, 0]):
            np.testing.assert_allclose(model.at(saved["points"] + turn), saved["values"], atol=1e-6)


@pytest.mark.parametrize("name", ["pde-hole", "pde-jump"])
def test_a_version_4_model_of_unequal_tiles_gives_the_values_that_it_did(fixtures, name):
    model = inr_cli.load(fixtures / "v4" / f"{name}.safetensors")
    with np.load(fixtures / "v4" / f"{name}.npz") as saved:
        np.testing.assert_allclose(model.at(saved["points"]), saved["values"], atol=1e-9)


def test_a_version_4_picture_with_factors_by_layer_gives_the_values_that_it_did(fixtures):
    model = inr_cli.load(fixtures / "v4" / "factors-by-layer.safetensors")
    with np.load(fixtures / "v4" / "factors-by-layer.npz") as saved:
        np.testing.assert_allclose(model.at(saved["points"]), saved["values"], atol=2e-5)


def test_a_version_4_run_is_reused(fixtures, samples, tmp_path):
    folder = shutil.copytree(fixtures / "v4" / "whole", tmp_path / "run")
    run = inr_cli.fit("pde", samples / "beam.yaml", out=folder, figure=False)
    assert run.reused and ownership.run_files(folder) == set(folder.iterdir())
    with np.load(folder / "reconstruction.npz") as saved:
        x, values = (saved[run.report["pde"][key][0]] for key in ("variables", "unknowns"))
    np.testing.assert_allclose(run.load().at(x)[:, 0], values, atol=1e-6 * np.ptp(values))


def test_a_version_4_scan_keeps_its_distances_and_its_open_surface(fixtures):
    model = inr_cli.load(fixtures / "v4" / "open-scan.safetensors")
    with np.load(fixtures / "v4" / "open-scan.npz") as saved:
        np.testing.assert_allclose(model.at(saved["points"]), saved["values"], atol=1e-3)
        assert len(model.surface().faces) == pytest.approx(saved["faces"], rel=0.01)


def test_a_version_3_volume_keeps_its_place(fixtures, tmp_path):
    inr_cli.load(fixtures / "v3" / "placed-volume.safetensors").render_to(tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        assert file["sst"].units == "K" and file["lat"][:].tolist() == [40, 42, 44, 46, 48]


def test_a_version_3_run_is_reused(fixtures, samples, tmp_path):
    folder = shutil.copytree(fixtures / "v3" / "whole", tmp_path / "run")
    options = {"preset": "fast", "max_side": 24, "figure": False}
    assert inr_cli.fit("image", samples / "cameraman.png", out=folder, **options).reused


def test_an_interrupted_version_3_run_completes_in_place(fixtures, samples, tmp_path):
    folder = shutil.copytree(fixtures / "v3" / "interrupted", tmp_path / "run")
    run = inr_cli.fit("image", samples / "cameraman.png", max_side=16, out=folder, figure=False)
    assert run.report["written"]["exact"] and not (tmp_path / "run.old").exists()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def preset_of(fixtures, version):
    return fixtures / {"v1": "v1/preset.yaml", "v2": "v2/whole/config.yaml"}[version]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_repeating_an_old_run_moves_it_aside_once(fixtures, samples, tmp_path, version):
    folder = shutil.copytree(fixtures / version / "whole", tmp_path / "run")
    before = contents(folder)
    (folder / "notes.txt").write_text("mine")
    (tmp_path / "run.old").mkdir()
    options = {"preset": preset_of(fixtures, version), "out": folder, "figure": False}
    run = inr_cli.fit("image", samples / "cameraman.png", **options)
    assert not run.reused and "run.old2" in run.report["warnings"][-1]
    assert contents(tmp_path / "run.old2") == before
    assert (folder / "notes.txt").read_text() == "mine"
    assert inr_cli.fit("image", samples / "cameraman.png", **options).reused


def test_an_old_run_of_another_input_stays(fixtures, samples, tmp_path):
    folder = shutil.copytree(fixtures / "v2" / "whole", tmp_path / "run")
    with pytest.raises(inr_cli.InputError, match="a different run"):
        inr_cli.fit("image", samples / "astronaut.png", max_side=16, out=folder)
    assert contents(folder) == contents(fixtures / "v2" / "whole")


def test_an_old_batch_keeps_its_folder_and_its_row(fixtures, samples, tmp_path):
    request = Request("image", samples / "cameraman.png", flags={"max_side": 16}, out_root=tmp_path)
    folder = shutil.copytree(fixtures / "v2" / "whole", tmp_path / "cameraman-lrnn-63a07e50")
    key = json.dumps(["image", str(request.input), None, {"max_side": 16}])
    row = {"input": str(request.input), "task": "image", "status": "done", "folder": folder.name}
    (tmp_path / ownership.LEDGER).write_text(json.dumps({key: row}))
    for _ in range(2):
        results, item = Results(tmp_path), attempt(replace(request, figure=False))
        results.add(item)
        results.save()
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        listed = [row["folder"] for row in csv.DictReader(file)]
    assert sorted(listed) == sorted([folder.name, item.run.folder.name])
    assert contents(folder) == contents(fixtures / "v2" / "whole")


def test_an_old_comparisons_tables_are_moved_aside_once(inrfit, samples, no_figures):
    Path("c").mkdir()
    Path("c/compare.json").write_text('{"schema": 1, "task": "image"}')
    Path("c/compare.csv").write_text("published")
    flags = ("--models", "lrnn", "--seeds", 1, "--steps", 4, "--set", "max_side=16", "--out", "c")
    for _ in range(2):
        assert inrfit("compare", "image", samples / "cameraman.png", *flags).code == 0
    assert Path("c.old/compare.csv").read_text() == "published" and not Path("c.old2").exists()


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
    assert contents(tmp_path / f"{name}.old") == contents(fixtures / "v1" / "interrupted" / name)
