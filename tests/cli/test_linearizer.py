import signal

import numpy as np
import pytest
import torch

import inr_cli
from inr_cli.formats.images import read_image, write_image
from inr_cli.formats.models import read_model
from inr_cli.runs.trainer import Listener

TINY = {"rank": 4, "width": 2, "couplings": 2, "flow_couplings": 2, "flow_width": 4}
SETTINGS = {"network": TINY, "collapse.steps": 3, "training.batch": 8, "training.jitter": 0}
FLAGS = [f"--set={key}={value}" for key, value in SETTINGS.items()]
PICTURES = np.random.default_rng(0).integers(0, 256, (60, 8, 10), np.uint8)


@pytest.fixture(autouse=True)
def data(inrfit, monkeypatch):
    monkeypatch.setattr("inr_cli.apps.linearizer.assess.SAMPLES", 100)
    np.save("data.npy", PICTURES)


@pytest.fixture
def saved(fixtures):
    return lambda kind: fixtures / "v1" / f"linearizer-{kind}.safetensors"


def write_folder(folder, pictures):
    for index, picture in enumerate(pictures):
        write_image(folder / f"{index}.png", picture)


def test_a_folder_is_fitted_and_its_unreadable_files_are_named(inrfit, tmp_path):
    write_folder(tmp_path / "in", PICTURES)
    (tmp_path / "in" / "broken.png").write_bytes(b"\x89PNG broken")
    done = inrfit(
        "linearizer", "fit", "in", "--size=8", "--steps=10", "--out=run", "--json", *FLAGS
    )
    report = done.report
    assert (done.code, report["steps"], report["input"]["shape"]) == (0, 11, [60, 8, 8, 1])
    assert "broken.png" in done.err
    assert report["backend"] == "reference"
    assert report["metrics"]["collapse_mse"] < 1e-10
    assert report["baselines"]["pca_gaussian"]["frechet_distance"] > 0
    assert (tmp_path / "run" / "summary.png").exists()
    assert list((tmp_path / "run" / "previews").glob("*.png"))


@pytest.mark.parametrize("preset", ["paper", "projector"])
def test_the_other_presets_fit(inrfit, no_figures, preset):
    done = inrfit(
        "linearizer", "fit", "data.npy", "--preset", preset, "--steps=2", "--json", *FLAGS
    )
    assert (
        done.report["metrics"]["collapse_mse" if preset == "paper" else "idempotence_mse"] < 1e-10
    )


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_huge_learning_rate_is_exit_1(inrfit, no_figures, preset):
    flags = ["--preset", preset, "--steps=8", "--set=training.rate=1e30", *FLAGS]
    done = inrfit("linearizer", "fit", "data.npy", *flags)
    assert (done.code, "diverged" in done.err) == (1, True), done.err


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 255), (-0.05, 0.05), (300, 4000)])
def test_the_datas_range_is_kept(inrfit, no_figures, tmp_path, low, high):
    colour = np.stack([PICTURES, PICTURES[::-1], PICTURES], axis=-1)
    np.save("own.npy", (low + (high - low) * (colour / 255)).astype(np.float32))
    report = inrfit(
        "linearizer", "fit", "own.npy", "--steps=4", "--out=run", "--json", *FLAGS
    ).report
    assert report["model"]["value_range"] == pytest.approx([low, high])

    inrfit("linearizer", "sample", "run", "--out=s.npy")
    samples = (np.load("s.npy") - low) / (high - low)
    assert samples.min() > -1e-6 and samples.max() < 1 + 1e-6
    assert samples.mean() == pytest.approx(0.5, abs=0.1)
    assert inr_cli.load("run").sample(64).mean() == pytest.approx(np.load("s.npy").mean(), rel=0.1)

    write_folder(tmp_path / "files", colour)
    for source in ("own.npy", "files"):
        inverted = inrfit("linearizer", "invert", "run", source, "--json").report
        assert inverted["psnr"] == pytest.approx(report["metrics"]["whole_set_psnr"], abs=0.01)
        assert inverted["psnr"] == pytest.approx(report["metrics"]["psnr"], abs=0.5)


def test_a_fit_that_only_memorises_stops_early(inrfit, no_figures, monkeypatch):
    monkeypatch.setattr("inr_cli.solvers.adamw.CHECK_STEPS", 5)
    monkeypatch.setattr("inr_cli.solvers.adamw.PATIENCE", 10)
    flags = ["--steps=1000", "--set=training.rate=0.03", "--threads=1", "--json", *FLAGS]
    report = inrfit("linearizer", "fit", "data.npy", *flags).report
    assert list(report["early_stops"]) == ["autoencoder", "flow"]
    assert (report["stop_reason"], report["steps"] < 600) == ("converged", True)
    assert report["split"] == {"train": 42, "validation": 6, "held_out": 12}
    assert "--time" not in " ".join(report["warnings"])


def test_styles_are_learnt_from_pairs(inrfit, no_figures, tmp_path):
    for name, pictures in {
        "in": PICTURES,
        "dark": PICTURES // 2,
        "pale": 128 + PICTURES // 2,
    }.items():
        write_folder(tmp_path / name, pictures[: 9 if name == "pale" else 10])
    styles = ["--style=dark", "--style=pale", "--set=training.rate=0.03"]
    done = inrfit("linearizer", "fit", "in", *styles, "--steps=60", "--json", *FLAGS)
    assert min(done.report["metrics"]["style_psnr"].values()) > 17  # the plain pictures score 11
    assert "no partner: 9" in done.err


def test_an_interrupted_fit_resumes_to_the_same_model(no_figures):
    class Interrupter(Listener):
        def progress(self, stage):
            if stage.name == "flow" and stage.outcome.steps == 2:
                signal.raise_signal(signal.SIGINT)

    def fit(out, listener=None):
        run = inr_cli.fit(
            "linearizer", "data.npy", settings=SETTINGS, steps=12, out=out, listener=listener
        )
        return read_model(run.folder).tensors

    with pytest.raises(KeyboardInterrupt):
        fit("broken", Interrupter())
    torch.testing.assert_close(fit("broken"), fit("whole"), rtol=0, atol=0)


def test_samples_are_equal_after_saving_and_loading(saved, tmp_path):
    from inr_cli.formats.models import write_model

    model = inr_cli.load(saved("staged"))
    model.collapse(7, "rk4")
    write_model(tmp_path / "again.safetensors", model.stored())
    again = inr_cli.load(tmp_path / "again.safetensors")
    np.testing.assert_array_equal(again.sample(5, seed=3), model.sample(5, seed=3))
    assert again.description.collapse.steps == 7


@pytest.mark.parametrize("kind", ["staged", "joint", "projector", "style"])
def test_models_of_format_1_keep_their_output(saved, fixtures, kind):
    model, expected = inr_cli.load(saved(kind)), np.load(fixtures / "v1" / "linearizer.npz")
    if kind == "style":
        output = model.stylize(expected["given"], {"dark": 0.3, "pale": 0.7})
    else:
        output = model.project(expected["given"]) if kind == "projector" else model.sample(2)
    np.testing.assert_allclose(output, expected[kind], atol=1e-4)


def test_a_model_with_a_range_keeps_its_output(fixtures):
    samples = inr_cli.load(fixtures / "v2" / "linearizer.safetensors").sample(2)
    np.testing.assert_allclose(samples, np.load(fixtures / "v2" / "linearizer.npy"), atol=1e-3)


def test_sample_invert_and_interpolate_agree(inrfit, saved, tmp_path):
    model = saved("staged")
    done = inrfit(
        "linearizer",
        "sample",
        model,
        "--count=5",
        "--steps=9",
        "--collapse=9",
        "--method=rk4",
        "--out=s.npy",
        "--json",
    )
    assert done.report["mse_to_one_step"] < 1e-10
    samples = np.load("s.npy")
    assert (samples.shape, samples.min() >= 0, samples.max() <= 1) == ((5, 8, 10), True, True)

    np.save("own.npy", inr_cli.load(model).sample(5))
    done = inrfit(
        "linearizer", "invert", model, "own.npy", "--out=i.npy", "--noise=z.npy", "--json"
    )
    np.testing.assert_allclose(np.load("i.npy"), np.load("own.npy")[..., 0].clip(0, 1), atol=1e-3)
    inrfit("linearizer", "sample", model, "--noise=z.npy", "--out=again.npy")
    np.testing.assert_allclose(np.load("again.npy"), np.load("i.npy"), atol=1e-6)

    inrfit("linearizer", "interpolate", model, "own.npy", "--frames=3", "--out=path.npy")
    np.testing.assert_allclose(np.load("path.npy")[:, -1], np.load("i.npy")[1:], atol=1e-4)
    inrfit("linearizer", "interpolate", model, "--frames=3", "--rows=2", "--out=path.png")
    assert read_image(tmp_path / "path.png").pixels.shape == (2 * 9 - 1, 3 * 11 - 1, 1)


def test_projecting_twice_changes_nothing(inrfit, saved):
    inrfit("linearizer", "project", saved("projector"), "data.npy", "--out=once.npy")
    inrfit("linearizer", "project", saved("projector"), "once.npy", "--out=twice.npy")
    np.testing.assert_allclose(np.load("twice.npy"), np.load("once.npy"), atol=1e-5)


def test_stylize_keeps_each_pictures_size_and_name(inrfit, saved, tmp_path):
    write_image(tmp_path / "in" / "a.png", PICTURES[0, :7, :9])
    write_image(tmp_path / "in" / "a.tif", PICTURES[1])
    assert (
        inrfit("linearizer", "stylize", saved("style"), "in", "--mix=dark=0", "--out=out").code == 0
    )
    np.testing.assert_array_equal(
        read_image(tmp_path / "out" / "a.png").pixels[..., 0], PICTURES[0, :7, :9]
    )
    assert read_image(tmp_path / "out" / "a.tif.png").pixels.shape == (8, 10, 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit empty", "is empty"),
        ("fit few.npy", "holds 3 readable picture(s)"),
        ("fit data.npy --size 9 --preset paper", "even sides"),
        ("fit data.npy --size big", "64x48"),
        ("fit data.npy --rank 41", "at most 40"),
        ("fit data.npy --preset style", "--style"),
        ("sample {projector} --out a.png", "is a projector, and a generator is needed"),
        ("project {staged} data.npy --out a.png", "--preset projector"),
        ("stylize {staged} data.npy --out a.png", "--style"),
        ("sample {vn} --out a.png", "kind 'vn'"),
        ("sample empty --out a.png", "holds no model"),
        ("sample {staged} --out a.txt", ".png"),
        ("invert {staged} data.npy --out data.npy", "overwritten"),
        ("stylize {style} data.npy --mix drak --out a.npy", "Did you mean 'dark'"),
        ("stylize {style} data.npy --mix dark=much --out a.npy", "NAME=WEIGHT"),
    ],
)
def test_bad_input_is_exit_2(inrfit, saved, fixtures, tmp_path, command, message):
    (tmp_path / "empty").mkdir()
    np.save("few.npy", PICTURES[:3])
    models = {kind: saved(kind) for kind in ("staged", "projector", "style")}
    models["vn"] = fixtures / "v1" / "vn.safetensors"
    done = inrfit("linearizer", *(word.format(**models) for word in command.split()))
    assert (done.code, message in done.err) == (2, True), done.err
    assert not (tmp_path / "runs").exists()
