"""Run folders of every format version still open. Never regenerate a released one."""

import json
import shutil

import numpy as np
import pytest

import inr_cli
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
