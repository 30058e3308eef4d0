"""Folders of truths, and `inrfit compare suite`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inr_cli.errors import InputError
from inr_cli.runs.setup import Request
from inr_cli.runs.truths import paired

SUITE = """
columns:
  fitting: {task: image, inputs: clean}
  noise & <b>: {task: image, inputs: noisy, truth: clean, settings: {denoise: true}}
  gaps: {task: image, inputs: clean, truth: clean, score: ssim, settings: {mask: mask.npy}}
"""
FLAGS = ("--models", "siren,lrnn", "--seeds", 1, "--steps", 12, "--params", 300, "--no-figure")


@pytest.fixture
def study(inrfit):
    random, (y, x) = np.random.default_rng(0), np.mgrid[:16, :16] / 16
    for folder in ("study/clean", "study/noisy"):
        Path(folder).mkdir(parents=True)
    for name, values in {"a": x * y, "b": np.sin(3 * x + y) ** 2}.items():
        Image.fromarray(np.uint8(255 * values)).save(f"study/clean/{name}.png")
        noisy = (values + random.normal(0, 0.05, values.shape)).clip(0, 1)
        Image.fromarray(np.uint8(255 * noisy)).save(f"study/noisy/{name}.tif")
    np.save("study/mask.npy", random.random((16, 16)) < 0.5)
    Path("study/suite.yaml").write_text(SUITE)


def test_one_table_has_every_columns_scores(inrfit, study, no_figures):
    done = inrfit("compare", "suite", "study/suite.yaml", *FLAGS, "--out", "c", "--json")
    with Path("c/compare.csv").open() as file:
        sheet = {row["model"]: row for row in csv.DictReader(file)}
    markdown, latex = (Path(f"c/compare.{end}").read_text("utf-8") for end in ("md", "tex"))
    for name, column in done.report["columns"].items():
        key, means = column["score"], []
        for model in ("siren", "lrnn"):
            files = Path("c", column["folder"]).glob(f"*-{model}-*/report.json")
            found = [json.loads(file.read_text())["metrics"][key] for file in files]
            means.append(mean := np.mean(found))
            assert len(found) == 2 and float(sheet[model][f"{name}.{key}"]) == pytest.approx(mean)
            assert f"{mean:.4f}" in latex if key == "ssim" else f"{mean:.2f} dB" in markdown
        assert abs(means[0] - means[1]) > 1e-4
    assert {"biharmonic", "nl_means", "non_local_bayes"} <= sheet.keys()
    assert r"noise \& \<b\>, PSNR" in markdown and r"\& \textless{}b" in latex
    assert inrfit("compare", "suite", "study/suite.yaml", *FLAGS, "--out", "c").code == 0


def test_without_direct_the_table_says_what_did_the_work(inrfit, study):
    flags = ("--denoise", "--no-direct", "--truth", "study/clean", "--json", "--steps", 3)
    done = inrfit("compare", "image", "study/noisy/a.tif", *FLAGS, *flags)
    assert "restored by non-local Bayes" in done.report["notes"][-1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("columns", "rows"), "only 'columns'"),
        (("truth: clean, s", "truht: clean, s"), "truth"),
        (("ssim", "sism"), "In the column 'gaps'"),
        (("mask: mask.npy", "loss: mine.py:f"), "never runs code"),
        (("inputs: noisy, truth: clean", "inputs: noisy, truth: clean/a.png"), "several inputs"),
    ],
)
def test_a_mistake_in_any_column_comes_before_any_fit(inrfit, study, change, cause):
    Path("study/suite.yaml").write_text(SUITE.replace(*change))
    done = inrfit("compare", "suite", "study/suite.yaml", *FLAGS)
    assert done.code == 2 and cause in " ".join(done.err.split()) and not Path("runs").exists()


def test_a_batch_scores_each_input_against_its_own_truth(inrfit, study):
    flags = ("--denoise", "--no-figure", "--json", "--steps", 5)
    done = inrfit("image", "study/noisy", "--truth", "study/clean", *flags)
    assert [json.loads(row)["metrics"]["psnr"] > 28 for row in done.out.splitlines()] == [True] * 2
    assert inrfit("image", "study/noisy", "--truth", "study/clean/a.png", *flags).code == 2


def truths(task, inputs, files):
    for file in map(Path, (*inputs, *files)):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    requests = [Request(task, Path(path), flags={"truth": "t"}) for path in inputs]
    return [Path(request.flags["truth"]).as_posix() for request in paired(requests)]


def test_names_pair_up_through_suffixes_and_folders(inrfit):
    files = ["t/x/1.png", "t/y/1.png", "t/v.2.nii.gz", "t/v.3.nii.gz"]
    assert truths("volume", ["in/x/1.jpg", "in/y/1.jpg", "in/v.2.npy"], files) == files[:3]
    assert truths("volume", ["in/head.npy"], []) == ["t"]  # its slices
    for name, cause in (("in/head.npy", "no file named"), ("in/z/1.jpg", "Both")):
        with pytest.raises(InputError, match=cause):
            truths("image", [name], [])
