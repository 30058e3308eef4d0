"""What a script is told: a line of JSON for every outcome, and an exit code that it can trust."""

import csv
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.ndimage import gaussian_filter

from inr_cli.runs.listener import Listener

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.fixture(autouse=True)
def texture(inrfit):
    smooth = gaussian_filter(np.random.default_rng(2).random((32, 32)), 1.2)
    np.save("a.npy", np.uint8(255 * (smooth - smooth.min()) / np.ptp(smooth)))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("image missing.png", "does not exist"),
        ("image a.npy --steps many", "--steps"),
        ("image a.npy --colour", "--colour"),
        ("vn fit missing.csv", "does not exist"),
        ("compare image a.npy --models sirem", "siren"),
        ("render a.npy --out x.png", "not a model"),
    ],
)
def test_an_error_has_its_line_of_json(inrfit, command, cause):
    done = inrfit(*command.split(), "--json")
    assert done.code == 2 and cause in done.report["failure"]


def test_a_bad_file_has_the_same_line_alone_and_in_a_folder(inrfit):
    Path("in").mkdir()
    Path("in/bad.png").write_text("no picture")
    alone, among = inrfit("image", "in/bad.png", "--json"), inrfit("image", "in", "--json")
    assert alone.report == among.report and (alone.code, among.code) == (2, 1)


@pytest.mark.parametrize("model", ["siren", "hermite"])
def test_a_fit_that_blows_up_fails_and_its_history_shows_it(inrfit, model):
    flags = ("--single", "--model", model, "--steps", 100, "--set", "solver.rate=0.8")
    done = inrfit("image", "a.npy", *flags, "--out", "run", "--json")
    assert done.code == 1 and "diverged" in done.report["failure"] and "solver.rate" in done.err
    with Path("run/history.csv").open() as file:
        losses = [float(row["loss"] or "inf") for row in csv.DictReader(file)]
    assert losses[-1] > min(losses)


def test_a_missed_target_warns_only_if_the_user_gave_it(inrfit):
    given = inrfit("image", "a.npy", "--steps", 1, "--target-psnr", 90, "--json")
    assert given.code == 0 and given.report["reached_target"] is False
    assert "target_psnr 90) was not reached" in given.err and "--steps" in given.err
    usual = inrfit("image", "a.npy", "--steps", 1, "--json").report
    assert usual["reached_target"] is False and not usual["warnings"]
    assert inrfit("image", "a.npy", "--target-psnr", 30, "--json").report["reached_target"] is True


def test_a_batch_without_a_target_does_not_speak_of_one(inrfit):
    done = inrfit("image", "*.npy", "--preset", "compact", "--steps", 2)
    assert "1 done" in done.out and "target" not in done.out


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--set solver.rate=0.1", "solver.rate has no effect with the solver lm"),
        ("--model siren --set model.factors=4", "model.factors has no effect with the model siren"),
        ("--single --set solver.damping=1", "solver.damping has no effect with the solver soap"),
    ],
)
def test_a_setting_without_effect_gets_a_warning(inrfit, flags, why):
    report = inrfit("image", "a.npy", "--steps", 9, *flags.split(), "--out", "run", "--json").report
    assert why in report["warnings"][0]
    assert "no effect" not in inrfit("image", "a.npy", "--preset", "run/config.yaml").err


def test_the_first_step_of_a_large_picture_knows_how_far_it_is(monkeypatch):
    import inr_cli

    class Fractions(Listener):
        def progress(self, stage):
            seen.append(stage.outcome.fraction)

    seen = []
    monkeypatch.setattr("inr_cli.solvers.tiles._CHUNKS_AT_A_TIME", 1)
    np.save("b.npy", np.tile(np.load("a.npy"), (18, 18)))
    inr_cli.fit("image", "b.npy", steps=1, threads=1, device="cpu", listener=Fractions())
    assert len(seen) > 3 and seen == pytest.approx(np.arange(1, len(seen) + 1) / len(seen), rel=0.4)


def test_the_summary_says_how_to_reproduce_its_scores(inrfit):
    np.save("dim.npy", np.load("a.npy") / 850)
    out = inrfit("image", "dim.npy", "--steps", 2, "--out", "run").out
    for text in (out, Path("run/report.html").read_text(encoding="utf-8")):
        assert all(part in text for part in ("PSNR peak 1;", "11×11 Gaussian", "bytes", "ω up to"))
    pair = ("metrics", "dim.npy", "run/reconstruction.tif")
    assert "PSNR peak 0.3;" in inrfit(*pair, "--data-range", "span").out
    usual, own = (
        inrfit(*pair, "--json", *flags).report for flags in ([], ["--data-range", "span"])
    )
    assert usual["psnr"] - own["psnr"] == pytest.approx(-20 * np.log10(0.3))


def test_faint_sound_is_not_on_target_at_once(inrfit):
    soundfile.write("faint.wav", 1e-7 * np.sin(np.arange(600) / 7), 8000, "FLOAT")
    assert inrfit("audio", "faint.wav", "--json").report["metrics"]["snr"] >= 60


@pytest.mark.parametrize("task", ["image", "ct"])
def test_a_file_over_a_limit_is_refused_before_it_is_hashed(inrfit, monkeypatch, task):
    with Path("vast.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (50_000, 50_000)}
        np.lib.format.write_array_header_1_0(file, header)
    monkeypatch.setattr("inr_cli.formats.limits.TEXT_BYTES", 10)
    monkeypatch.setattr("inr_cli.runs.setup.digest", None)
    done = inrfit(task, "vast.npy", "--preset", "default")
    assert done.code == 2 and "the limit is" in done.err


@pytest.mark.skipif(sys.platform == "win32", reason="its pipes fail in another way")
def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "inr_cli", "presets"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_the_shell_completes_models(inrfit, monkeypatch):
    words = {
        "_INRFIT_COMPLETE": "complete_bash",
        "COMP_WORDS": "inrfit image --model s",
        "COMP_CWORD": "3",
    }
    for name, value in words.items():
        monkeypatch.setenv(name, value)
    assert inrfit().out.split() == ["siren", "spder"]


def test_help_starts_with_a_newcomers_flags(inrfit):
    text = inrfit("ct", "--help").out
    assert (
        text.index("--model") < text.index("--out") < text.index("--angles") < text.index("--jobs")
    )
