"""A network for each picture of a set."""

import csv
import gzip
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import inr_cli
from inr_cli.formats.images import read_image
from inr_cli.solvers import sets

SMALL = {"params": 60, "steps": 8, "figure": False, "device": "cpu"}


@pytest.fixture
def crops(samples):
    scene = read_image(samples / "astronaut.png").pixels
    return np.stack([scene[10 * k : 10 * k + 9, 40:52] for k in range(5)])


def fit(source, **options):
    return inr_cli.fit("dataset", source, **SMALL | {"save": False} | options)


def test_the_command_writes_one_array_whose_rows_render_as_scored(inrfit, crops):
    Path("set/b").mkdir(parents=True)
    names = ["1.png", "2.png", "10.png", "=x.png", "b/1.png"]
    for name, crop in zip(names, crops, strict=True):
        Image.fromarray(crop).save(f"set/{name}")
    Path("set/labels.txt").write_text("no picture")
    report = inrfit("dataset", "set", "--params", 200, "--out", "run", "--json").report
    weights = np.load("run/weights.npy")
    assert len(weights) == 5 and 150 < weights.shape[1] <= 200
    assert report["metrics"]["psnr"] > report["baselines"]["flat_colour"]["psnr"] + 10
    with Path("run/scores.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert "'=x.png" in [row["file"] for row in rows]
    for row in rows:
        assert inrfit("render", "run", "--item", row["item"], "--out", "item.npy").code == 0
        error = np.load("item.npy") - crops[names.index(row["file"].lstrip("'"))] / 255
        assert -10 * np.log10(np.square(error).mean()) == pytest.approx(
            float(row["psnr"]), abs=0.01
        )
    for flags, text in (((), "--item K"), (("--item", 5), "has 0 to 4")):
        refused = inrfit("render", "run", *flags, "--out", "item.npy")
        assert refused.code == 2 and text in refused.err
    assert inrfit("info", "run", "--json").report["model"]["networks"] == 15


def test_the_manuals_network_in_numpy_is_the_models(inrfit, samples, no_figures):
    text = (samples.parent / "docs" / "datasets.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", text, re.S)[1], {})


def test_a_row_depends_only_on_its_picture(crops, tmp_path):
    grey = crops[..., 1]
    whole = fit(grey, threads=2).load()
    shard = fit(grey, shard="1/2", threads=1).load()
    np.testing.assert_array_equal(shard.weights, whole.weights[1::2])
    np.testing.assert_array_equal(shard.item(3).render(), whole.item(3).render())
    idx = tmp_path / "some-idx3-ubyte.gz"
    header = bytes([0, 0, 8, 3]) + np.array([2, 9, 12], ">u4").tobytes()
    idx.write_bytes(gzip.compress(header + grey[[4, 0]].tobytes()))
    np.testing.assert_array_equal(fit(idx).load().weights, whole.weights[[4, 0]])


def test_an_interrupted_set_has_only_finished_rows_and_resumes(crops, tmp_path, monkeypatch):
    monkeypatch.setattr(sets, "_WORK_AT_A_TIME", 1)
    grey, options, fitted = crops[..., 0], {"save": True, "out": tmp_path, "threads": 1}, []

    def counted(learner, values, real=sets.SetLearner._fit):
        fitted.append(len(values))
        if len(fitted) == 2:
            signal.raise_signal(signal.SIGINT)
        return real(learner, values)

    wanted = fit(grey).load().weights
    monkeypatch.setattr(sets.SetLearner, "_fit", counted)
    with pytest.raises(KeyboardInterrupt):
        fit(grey, **options)
    early = np.load(tmp_path / "weights.npy")
    assert 2 <= len(early) < 5 and np.array_equal(early, wanted[: len(early)])
    fit(grey, **options)
    assert sum(fitted) == 5 and np.array_equal(np.load(tmp_path / "weights.npy"), wanted)


@pytest.mark.parametrize("model", ["lrnn", "wire"])
def test_floats_keep_their_units(crops, model):
    values = crops[..., 0] * 40.0 - 3000
    run = fit(values, model=model, steps=20)
    assert run.report["metrics"]["data_range"] == np.ptp(values)
    assert (run.load().item(1).render() - values[1]).std() < 0.3 * values[1].std()


def test_a_picture_of_another_size_is_named(crops, tmp_path):
    for k, crop in enumerate([crops[0][:, :7], crops[1], crops[2, ..., 0]]):
        Image.fromarray(crop).save(tmp_path / f"{k}.png")
    with pytest.raises(inr_cli.InputError, match=r"0\.png is 7×9 .* 2 of the 3 pictures are 12×9"):
        fit(tmp_path)
    (tmp_path / "0.png").unlink()
    assert fit(tmp_path, params=120).load().item(1).render().shape == (9, 12, 3)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (np.full((2, 6, 6), np.nan), {}, "NaN"),
        (np.zeros(7), {}, "Save pictures as"),
        (1e9 + np.eye(6)[None], {}, "Subtract"),
        (np.zeros((1, 900, 900), np.uint8), {"params": 900}, "inrfit image"),
        (np.zeros((2, 6, 6)), {"params": 3}, "Raise --params"),
        (np.zeros((2, 6, 6)), {"shard": "2/3"}, "only 2 picture"),
        (np.zeros((2, 6, 6)), {"shard": "3/3"}, "I/N"),
        (np.zeros((2, 6, 6)), {"model": "hashgrid"}, "solver lm"),
    ],
)
def test_what_cannot_be_fitted_is_refused(values, options, cause):
    with pytest.raises(inr_cli.InputError, match=cause):
        fit(values, **options)


def test_a_version_4_set_gives_the_values_that_it_did(fixtures):
    model = inr_cli.load(fixtures / "v4" / "set.safetensors")
    np.testing.assert_allclose(
        model.item(3).render(), np.load(fixtures / "v4" / "set.npy"), atol=2e-5
    )
