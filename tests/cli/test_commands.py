import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import tifffile
import torch
from PIL import Image
from safetensors.torch import save_file

from inr_cli.fields.models import MODELS
from inr_cli.formats.models import read_model, write_model
from inr_cli.runs.presets import descriptions
from inr_cli.runs.resolve import resolve

FILES = {"reconstruction.png", "model.safetensors", "report.json", "summary.png", "report.html"}
FILES |= {"config.yaml", "history.csv"}


@pytest.fixture
def picture(samples, tmp_path):
    with Image.open(samples / "cameraman.png") as image:
        image.reduce(8).save(tmp_path / "a.png")
    return "a.png"


def test_help_imports_nothing_heavy():
    script = "import sys, inr_cli.cli.app; print({'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_run_folder_and_its_report(inrfit, picture, tmp_path):
    done = inrfit("image", picture, "--model", "lrnn", "--json")
    (folder,) = (tmp_path / "runs").iterdir()
    assert done.code == 0 and folder.name.startswith("a-lrnn-")
    assert {path.name for path in folder.iterdir()} == FILES
    report = json.loads((folder / "report.json").read_text())
    assert done.report == report | {"folder": f"runs/{folder.name}", "reused": False}
    assert set(report["files"]) == FILES and report["reached_target"]
    assert (report["schema"], report["task"], report["stop_reason"]) == (1, "image", "target")
    assert report["input"]["shape"] == [32, 32]
    assert report["model"]["bytes"] == (folder / "model.safetensors").stat().st_size
    assert report["written"]["psnr"] is None and report["written"]["exact"]
    assert {"fit", "compile", "total"} <= report["seconds"].keys()
    with Image.open(folder / "summary.png") as figure, (folder / "history.csv").open() as history:
        assert np.asarray(figure.convert("L")).std() > 20
        assert float(list(csv.DictReader(history))[-1]["psnr"]) >= 120


@pytest.mark.parametrize(
    ("task", "name", "flags"),
    [
        ("audio", "bach.wav", ["--duration", 0.1]),
        ("ct", "sinogram.npy", ["--steps", 20, "--size", 32]),
    ],
)
def test_the_other_tasks_draw_their_figures(inrfit, samples, tmp_path, task, name, flags):
    done = inrfit(task, samples / name, "--out", "run", *flags)
    assert done.code == 0 and "lrnn" in done.out
    with Image.open(tmp_path / "run" / "summary.png") as figure:
        assert np.asarray(figure.convert("L")).std() > 20


def test_running_twice(inrfit, picture, tmp_path, no_figures):
    first = inrfit("image", picture, "--out", "run", "--json")
    again = inrfit("image", picture, "--out", "run", "--json")
    assert again.code == 0 and again.report == first.report | {"reused": True}
    assert "already finished" in again.err
    from_config = inrfit("image", picture, "--out", "run", "--preset", "run/config.yaml", "--json")
    assert from_config.report == again.report
    other = inrfit("image", picture, "--out", "run", "--seed", 1)
    assert other.code == 2 and "different run" in other.err
    assert (
        inrfit("image", picture, "--out", "run", "--seed", 1, "--force", "--json").report["seed"]
        == 1
    )
    own_input = inrfit("image", "run/reconstruction.png", "--out", "run", "--force")
    assert own_input.code == 2 and (tmp_path / "run" / "reconstruction.png").exists()


def test_a_strangers_file_is_not_overwritten(inrfit, picture, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    assert inrfit("image", picture, "--out", ".").code == 2
    assert (tmp_path / "config.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("image missing.png", "does not exist"),
        ("image empty.png", "is empty"),
        ("image a.wav", "inrfit audio"),
        ("audio a.png", "inrfit image"),
        ("image nan.tif", "NaN"),
        ("audio nan.wav", "NaN"),
        ("audio none.wav", "no samples"),
        ("audio a.wav --start 9", "--start"),
        ("image a.png --model sirem", "Did you mean 'siren'"),
        ("image a.png --preset quick", "fast"),
        ("image a.png --set model.dept=3", "Did you mean 'model.depth'"),
        ("image a.png --set depth=3", "model.depth"),
        ("image a.png --set model.depth=deep", "valid integer"),
        ("image a.png --set depth", "key=value"),
        ("image a.png --params 10", "too small"),
        ("image a.png --params lots", "params"),
        ("image a.png --steps 0", "steps"),
        ("image a.png --time nan", "time"),
        ("image a.png --single --tile 8", "--single"),
        ("image a.png --model hashgrid --set solver.name=lm", "Levenberg"),
        ("image a.png nan.tif --out run", "--out-root"),
        ("image a.png --device tpu", "Unknown device"),
        ("image a.png --device cuda:99", "not available"),
        ("image a.png --out a.wav/run", "Cannot write"),
        ("image a.png nan.tif --out-root a.wav/runs", "Cannot write"),
        ("image a.png nan.tif --model sirem", "siren"),
        ("image a.png --params 1e12", "less than or equal to"),
        ("image a.png --model hashgrid --tile 8", "models/hashgrid"),
        ("image a.png --single --set solver.betas=[1,0.9]", "less than 1"),
        ("audio a.wav --start 1e308", "start"),
        ("metrics a.png a.png --data-range none", "--data-range"),
        ("image a.png --shard 2/2", "--shard"),
        ("info a.png", "not a model file"),
        ("metrics a.png a.wav", "not sound"),
    ],
)
def test_bad_input_is_exit_2_and_writes_nothing(inrfit, picture, tmp_path, arguments, cause):
    (tmp_path / "empty.png").touch()
    tifffile.imwrite("nan.tif", np.float32([[np.nan, np.nan]]))
    for name, values in (("a", [0.0, 0.5]), ("nan", [np.nan]), ("none", [])):
        soundfile.write(f"{name}.wav", np.array(values), 8000, "FLOAT")
    before, done = set(tmp_path.iterdir()), inrfit(*arguments.split())
    assert (done.code, done.out) == (2, "")
    assert cause in done.err and "Traceback" not in done.err
    assert set(tmp_path.iterdir()) == before


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_a_clear_error(inrfit, picture):
    done = inrfit("image", picture, "--device", "cuda")
    assert done.code == 2 and "--device cpu" in done.err


def test_precedence_is_preset_then_set_then_flags(inrfit, picture, tmp_path, no_figures):
    (tmp_path / "mine.yaml").write_text("base: fast\nseed: 1\nsteps: 1\nmodel: siren\nparams: 1k")
    options = ["--set", "seed=2", "--set", "steps=3", "--steps", 2, "--json"]
    report = inrfit("image", picture, "--preset", "mine.yaml", *options).report
    assert (report["seed"], report["steps"], report["model"]["name"]) == (2, 2, "siren")


def test_every_preset_is_listed_and_valid(inrfit):
    listing = inrfit("presets").out
    for task, name, description in descriptions():
        assert description and description[:30] in listing
        if task in ("image", "audio", "ct"):
            assert all(resolve(task, name, {"model": m}).model.name == m for m in MODELS)


@pytest.mark.parametrize("task", ["image", "audio"])
def test_a_shown_preset_is_the_config_of_its_run(inrfit, picture, tmp_path, task):
    soundfile.write("a.wav", np.sin(np.arange(300)), 8000)
    flags = ("--model", "siren", "--set", "steps=1")
    source = picture if task == "image" else "a.wav"
    inrfit(task, source, "--preset", "compact", *flags, "--out", "run", "--no-figure")
    config = (tmp_path / "run" / "config.yaml").read_text()
    assert inrfit("presets", "show", f"{task}/compact", *flags).out == config
    assert inrfit("presets", "show", "run/config.yaml").out == config
    assert inrfit("presets", "show").code == inrfit("presets", "fast", *flags).code == 2


def test_render_info_and_metrics(inrfit, picture, tmp_path, no_figures):
    report = inrfit("image", picture, "--out", "run", "--preset", "compact", "--json").report
    np.save("points.npy", [[1.0, 2.0]])
    cases = {
        "": (32, 32),
        "--scale 2.5": (80, 80),
        "--size 10x7": (7, 10),
        "--at points.npy": (1, 1),
    }
    for flags, shape in (cases | {"--crop 4,0,8,6 --scale 2": (12, 16)}).items():
        assert inrfit("render", "run", "--out", "x.npy", *flags.split()).code == 0
        assert np.load("x.npy").shape == shape
    inrfit("render", "run/model.safetensors", "--out", "x.npy")
    del report["metrics"]["between"]  # which needs the model, and not a render
    assert inrfit("metrics", picture, "x.npy", "--json").report == pytest.approx(report["metrics"])
    assert (
        inrfit("info", "run", "--json").report["model"]["parameters"]
        == report["model"]["parameters"]
    )
    for flags in (
        "--scale 1e5",
        "--scale 0",
        "--rate 8000",
        "--crop 30,0,8,8",
        "--size 3",
        "--out x.gif",
    ):
        assert inrfit("render", "run", "--out", "y.png", *flags.split()).code == 2
    assert not (tmp_path / "y.png").exists()


def test_one_pair_scores_the_same_at_any_depth(inrfit):
    pair = np.random.default_rng(0).integers(0, 256, (2, 20, 20), np.uint8)
    scores = []
    for a, b in (pair, pair * np.uint16(257), pair / 255):
        tifffile.imwrite("a.tif", a), tifffile.imwrite("b.tif", b)
        scores.append(inrfit("metrics", "a.tif", "b.tif", "--json").report)
    assert scores[0] == pytest.approx(scores[1]) and scores[0] == pytest.approx(scores[2])


@pytest.mark.parametrize(
    "fault", ["cut off", "foreign", "newer", "absurd", "missing tensor", "nan"]
)
def test_a_bad_model_file_is_refused(inrfit, fixtures, tmp_path, fault):
    path, model = tmp_path / "m.safetensors", read_model(fixtures / "v1" / "image")
    if fault == "newer":
        model.meta["format"] = 99
    elif fault == "absurd":
        model.meta["field"]["axes"][0]["length"] = 10**9
    elif fault == "missing tensor":
        model.tensors.popitem()
    elif fault == "nan":
        model.tensors["bank0.out"][0] = torch.nan
    write_model(path, model)
    if fault == "cut off":
        path.write_bytes(path.read_bytes()[:-100])
    elif fault == "foreign":
        save_file({"weight": torch.ones(2)}, path)
    done = inrfit("render", path, "--out", "x.png")
    cause = {
        "cut off": "cut off",
        "foreign": "not written by inrfit",
        "newer": "Upgrade",
        "nan": "NaN",
    }
    assert done.code == 2 and cause.get(fault, "metadata") in done.err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these names")
def test_a_users_text_stays_text(inrfit, picture, tmp_path):
    name = "=[bold red]<i>$\\x$ \x1b.png"
    shutil.copy(picture, name)
    (tmp_path / "[blink]<u>.png").write_text("not a picture")
    done = inrfit("image", name, "[blink]<u>.png", "--steps", 1)
    assert "[blink]<u>.png" in done.err and "\x1b" not in done.err + done.out
    for page in (tmp_path / "runs").rglob("*.html"):
        assert "&lt;i&gt;" in page.read_text() and "<i>" not in page.read_text()
    assert "'=[bold red]" in (tmp_path / "runs" / "results.csv").read_text()


def test_doctor(inrfit):
    done = inrfit("doctor", "--json", "--device", "cpu")
    assert done.code == 0 and done.report["backend"] == "numba"
    assert done.report["kernels"]["damped_step"] == "ok" and done.report["speed"]["psnr"] >= 120


@pytest.mark.parametrize(
    ("task", "name", "flags"),
    [
        ("image", "astronaut.png", ["--set", "max_side=32", "--params", 2000]),
        ("audio", "bach.wav", ["--set", "duration=0.1", "--params", 900]),
        ("ct", "sinogram.npy", ["--set", "size=32", "--params", 2000]),
        ("pde", "poisson.yaml", ["--params", 200]),
    ],
)
def test_compare(inrfit, samples, tmp_path, task, name, flags):
    options = [
        "--models",
        "lrnn,siren",
        "--seeds",
        2,
        "--steps",
        12,
        "--out",
        "c",
        "--json",
        "--no-figure",
    ]
    table = inrfit("compare", task, samples / name, *options, *flags).report
    key = {"image": "psnr", "audio": "snr", "ct": "sinogram_error", "pde": "relative_l2"}[task]
    for row in table["models"]:
        reports = [
            json.loads((tmp_path / "c" / run / "report.json").read_text())
            for run in table["runs"][row["model"]]
        ]
        assert [report["seed"] for report in reports] == [0, 1]
        assert row[key] == pytest.approx(np.mean([report["metrics"][key] for report in reports]))
        assert row["parameters"] <= flags[-1] and row["steps"] <= 12
    assert (tmp_path / "c" / "compare.csv").read_text().startswith("model,parameters")
    assert (tmp_path / "c" / "compare.png").stat().st_size > 10_000


def test_describing_a_run_imports_neither_torch_nor_numba():
    script = """
import sys
import inr_cli.runs.folder
from inr_cli.runs.resolve import resolve
from inr_cli.tasks.registry import TASKS, find_task
for name in TASKS:
    find_task(name).outputs(resolve(name, None))
print({"torch", "numba"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_default_fit_does_not_wait_for_sympy(inrfit, picture):
    script = "import sys, inr_cli; inr_cli.fit('image', sys.argv[1]); print('sympy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, picture], text=True) == "False\n"
