"""No command loses a file: not an input, not a stranger's, and not the run before."""

import errno
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import inr_cli
from inr_cli.formats.folders import digest, files_in
from inr_cli.formats.guard import Guard

pytestmark = pytest.mark.usefixtures("no_figures")
RNG = np.random.default_rng(0)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def picture(path, side=16):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(RNG.integers(0, 256, (side, side), np.uint8)).save(path)


@pytest.fixture
def work(inrfit, samples, fixtures, tmp_path):
    """The working directory, with an input for every command."""
    for name in ("a.png", "content/1.png", "content/2.png"):
        picture(name, 28)
    for name in (
        "bach.wav",
        "sinogram.npy",
        "sinogram_truth.npy",
        "vortex.npy",
        "heights.csv",
        "heat.yaml",
        "spectra.csv",
        "digits.npz",
    ):
        shutil.copy(samples / name, name)
    shutil.copytree(fixtures / "v1" / "whole", "run")
    for path in (fixtures / "v1").glob("*.safetensors"):
        shutil.copy(path, path.name)
    np.save("p.npy", np.ones((2, 2)))
    Path("m.yaml").write_text("task: image\ninputs: a.png")
    return tmp_path


RUN = "model.safetensors config.yaml history.csv summary.png report.html report.json"
FOLDER_COMMANDS = {
    "image a.png --out d": f"{RUN} checkpoint.safetensors reconstruction.png",
    "audio bach.wav --out d": "reconstruction.wav",
    "ct sinogram_truth.npy --simulate --out d": "sinogram.npy fbp.npy tv.npy reconstruction.tif",
    "volume vortex.npy --out d": "reconstruction.npy reconstruction.nii.gz",
    "points heights.csv --out d": "reconstruction.csv reconstruction.npz",
    "pde heat.yaml --out d": "reconstruction.npz",
    "vn fit spectra.csv --out d": "atoms.npy",
    "linearizer fit digits.npz --out d": "samples.png previews/010.png",
    "linearizer stylize linearizer-style.safetensors content --out d": "1.png",
    "compare image a.png --out d": "compare.csv compare.png compare.json compare.md compare.tex",
    "image content --out-root d": "results.csv index.html",
    "batch m.yaml --out-root d": "results.csv index.html",
}


@pytest.mark.parametrize("command", FOLDER_COMMANDS)
def test_foreign_files_with_the_names_that_a_command_writes(inrfit, work, command):
    for name in FOLDER_COMMANDS[command].split():
        shutil.rmtree("d", ignore_errors=True)
        Path("d", name).parent.mkdir(parents=True)
        Path("d", name).write_text('{"mine": 1}')
        before, done = contents(work), inrfit(*command.split())
        assert done.code == 2 and Path(name).name in done.err and contents(work) == before


# The input is first copied to the path that is named second.
AT_THE_INPUT = [
    ("a.png", "d/reconstruction.png", "image {} --out d --force"),
    ("bach.wav", "d/reconstruction.wav", "audio {} --out d --force"),
    ("sinogram.npy", "d/tv.npy", "ct {} --out d --force"),
    ("sinogram_truth.npy", "d/fbp.npy", "ct sinogram.npy --truth {} --out d --force"),
    ("vortex.npy", "d/reconstruction.npy", "volume {} --out d --force"),
    ("vortex.npy", "d/reconstruction.npy", "volume vortex.npy --mask {} --out d --force"),
    ("heights.csv", "d/reconstruction.csv", "points {} --out d --force"),
    ("heat.yaml", "d/config.yaml", "pde {} --out d --force"),
    ("p.npy", "d/atoms.npy", "vn fit {} --out d --force"),
    ("a.png", "d/samples.png", "linearizer fit d --out d --force"),
    ("a.png", "d/compare.png", "compare image {} --out d --force"),
    ("a.png", "d/index.html", "image {} a.png --out-root d --force"),
    ("p.npy", "q.npy", "render run --at {} --out d/../q.npy"),
    ("vn.safetensors", "m.npy", "vn infer {} p.npy --out {}"),
    ("p.npy", "q.npy", "vn infer vn.safetensors {} --out x.npy --codes {}"),
    ("p.npy", "q.npy", "linearizer sample linearizer-staged.safetensors --noise {} --out {}"),
    ("a.png", "b.png", "linearizer invert linearizer-staged.safetensors {} --out {}"),
    ("a.png", "b.png", "linearizer interpolate linearizer-staged.safetensors a.png {} --out {}"),
    (
        "a.png",
        "content/3.png",
        "linearizer project linearizer-projector.safetensors content --out {}",
    ),
    ("a.png", "b.png", "linearizer stylize linearizer-style.safetensors {} --out {}"),
]


@pytest.mark.parametrize(("source", "target", "command"), AT_THE_INPUT)
def test_an_input_is_never_replaced(inrfit, work, source, target, command):
    Path("d").mkdir()
    shutil.copy(source, target)
    before, done = contents(work), inrfit(*command.replace("{}", target).split())
    assert done.code == 2 and "is an input" in done.err and contents(work) == before


def test_rendering_spares_a_runs_files_and_may_be_repeated(inrfit, work):
    before = contents("run")
    assert inrfit("render", "run", "--scale", 2, "--out", "run/reconstruction.png").code == 2
    assert contents("run") == before
    assert [inrfit("render", "run", "--out", "run/big.png").code for _ in range(2)] == [0, 0]
    stylize = "linearizer stylize linearizer-style.safetensors content --out styled"
    assert [inrfit(*stylize.split()).code for _ in range(2)] == [0, 0]


def test_force_takes_all_of_a_runs_files_and_no_others(inrfit, work):
    inrfit("ct", "sinogram_truth.npy", "--simulate", "--size", 16, "--steps", 2, "--out", "d")
    Path("d/reconstruction.py").write_text("mine")
    report = inrfit("image", "a.png", "--out", "d", "--force", "--json").report
    assert {path.name for path in Path("d").iterdir()} == {*report["files"], "reconstruction.py"}


def test_the_old_run_stays_until_the_new_one_is_whole(inrfit, work, monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents("run")
    with monkeypatch.context() as patch:
        patch.setattr("inr_cli.runs.pages.write_page", full_disk)
        assert inrfit("image", "a.png", "--out", "run", "--force").code != 0
    assert before.items() <= contents("run").items()
    done = inrfit("image", "a.png", "--out", "run", "--force", "--json")
    assert "Resuming" in done.err and done.report["written"]["exact"]


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_an_interrupted_forced_run_keeps_the_old_one_and_resumes(inrfit, work, monkeypatch, name):
    if not hasattr(signal, name):
        pytest.skip("no such signal here")
    before, number = contents("run"), getattr(signal, name)
    handler = signal.signal(number, signal.default_int_handler)  # the tests may run under nohup
    with monkeypatch.context() as patch:
        progress = lambda _, stage: stage.outcome.steps == 3 and signal.raise_signal(number)  # noqa: E731
        patch.setattr("inr_cli.cli.display.Bar.progress", progress)
        done = inrfit("image", "a.png", "--out", "run", "--force", "--json")
    signal.signal(number, handler)
    assert done.code == 128 + number and done.report["failure"] == "Interrupted."
    assert before.items() <= contents("run").items()
    assert "Resuming" in inrfit("image", "a.png", "--out", "run", "--force").err


def test_the_model_is_saved_before_it_is_scored(inrfit, work, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("inr_cli.metrics.image_scores", None)
        assert inrfit("image", "a.png", "--out", "d").code == 1
    with Image.open("a.png") as image:
        np.testing.assert_allclose(inr_cli.load("d").render() * 255, image, atol=0.1)
    assert inrfit("image", "a.png", "--out", "d").code == 0


@pytest.mark.parametrize("name", ["model.safetensors", "reconstruction.png"])
def test_a_run_that_is_no_longer_whole_is_fitted_again(inrfit, work, name):
    inrfit("image", "a.png", "--out", "d")
    path = Path("d", name)
    path.unlink() if name.endswith(".png") else os.truncate(path, 500)
    done = inrfit("image", "a.png", "--out", "d", "--json")
    assert name in done.err and not done.report["reused"] and path.stat().st_size > 500


def test_no_figure_is_the_same_run(inrfit, work):
    bare = inrfit("image", "a.png", "--no-figure", "--json").report
    assert not {"summary.png", "report.html"} & set(os.listdir(bare["folder"]))  # noqa: PTH208
    drawn = inrfit("image", "a.png", "--json").report
    assert drawn["id"] == bare["id"] and Path(bare["folder"], "report.html").exists()
    assert inrfit("image", "a.png", "--no-figure", "--json").report["reused"]


def test_a_report_cannot_claim_files_outside_its_folder(inrfit, work):
    report = json.loads(Path("run/report.json").read_text())
    report["files"] = ["../p.npy", str(work / "m.yaml")]
    Path("run/report.json").write_text(json.dumps(report))
    assert inrfit("image", "a.png", "--out", "run", "--force").code == 0
    assert Path("p.npy").exists() and Path("m.yaml").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such a name")
def test_a_run_folder_whose_name_is_not_utf_8(inrfit, work):
    name = os.fsdecode(b"caf\xe9")
    assert inrfit("image", "a.png", "--out", name).code == 0
    assert inrfit("render", name, "--out", "x.png").code == 0


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege there")
def test_the_walk_follows_links_and_leaves_out_only_results(inrfit, monkeypatch):
    for name in ("in/10.png", "in/2.png", "in/mixed/a.png", "in/locked/a.png", "far/a.png"):
        picture(name)
    Path("in/link").symlink_to("../far")
    Path("in/loop").symlink_to(".")
    before = digest(Path("in"))
    inrfit("image", "in/mixed/a.png", "--out", "in/mixed")
    inrfit("image", "far", "--out-root", "in/batch")
    assert digest(Path("in")) == before
    listing, notes = Path.iterdir, []

    def guarded(folder):
        if folder.name == "locked":
            raise PermissionError(errno.EACCES, "Permission denied")
        return listing(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)
    names = [path.as_posix() for path in files_in(Path("in"), notes)]
    assert names == ["in/2.png", "in/10.png", "in/link/a.png", "in/mixed/a.png"]
    done = inrfit("image", "in", "--steps", 1)
    assert done.code == 0 and "locked" in notes[0] and notes[0] in done.err


def test_a_pattern_does_not_take_its_own_results(inrfit):
    picture("x/a.png")
    first, second = (inrfit("image", "**/*.png", "--json").report for _ in range(2))
    assert second == first | {"reused": True}


@pytest.mark.parametrize("out", [[], ["--out", "."]])
def test_a_fit_of_the_working_directory_is_reused(inrfit, out):
    for index in range(12):
        picture(f"{index}.png", 8)
    command = ("vn", "fit", ".", "--steps", 2, "--atoms", 4, "--k", 2, "--json", *out)
    assert [inrfit(*command).report["reused"] for _ in range(2)] == [False, True]


def test_an_input_is_spared_under_another_name(inrfit):
    picture("a.png")
    os.link("a.png", "b.png")
    with pytest.raises(inr_cli.InputError, match="is an input"):
        Guard([Path("a.png")]).named([Path("b.png")])


def test_a_runs_files_in_its_subfolders_are_its_own(inrfit):
    picture("run/previews/010.png")
    report = {"schema": 2, "task": "linearizer", "files": ["previews/010.png"]}
    Path("run/report.json").write_text(json.dumps(report))
    with pytest.raises(inr_cli.InputError, match="a run's own files"):
        Guard([]).named([Path("run/previews/010.png")])


def test_a_link_whose_target_is_away_is_a_foreign_file(inrfit):
    picture("a.png")
    Path("d").mkdir()
    Path("d/reconstruction.png").symlink_to("/an/unmounted/disk.png")
    done = inrfit("image", "a.png", "--out", "d")
    assert done.code == 2 and "--force" in done.err and Path("d/reconstruction.png").is_symlink()


def test_a_folder_remembers_all_that_was_written_to_it(inrfit):
    guard, paths = Guard([]), [Path("d/1.png"), Path("d/2.png"), Path("d/3.png")]
    Path("d").mkdir()
    for path in paths[:2]:
        guard.claim(Path("d"), [path])
        picture(path)
    guard.claim(Path("d"), paths)
    Path("d/4.png").write_text("a stranger's")
    with pytest.raises(inr_cli.InputError, match=r"holds 4\.png"):
        guard.claim(Path("d"), [*paths, Path("d/4.png")])


def test_render_spares_the_inputs_of_its_run_from_any_directory(inrfit, monkeypatch):
    Path("data").mkdir()
    np.save("data/in.npy", np.random.default_rng(0).random((16, 16)))
    np.save("data/mask.npy", np.eye(16))
    inrfit("image", "data/in.npy", "--mask", "data/mask.npy", "--out", "run", "--no-figure")
    before = {path.name: path.read_bytes() for path in Path("data").iterdir()}
    assert "is an input" in inrfit("render", "run", "--out", "data/mask.npy").err
    monkeypatch.chdir("data")
    assert "is an input" in inrfit("render", "../run/model.safetensors", "--out", "in.npy").err
    assert "is an input" in inrfit("render", "../run", "--out", "mask.npy").err
    assert before == {path.name: path.read_bytes() for path in Path().iterdir()}
    Path("other.npy").touch()
    assert [inrfit("render", "../run", "--out", "other.npy").code for _ in range(2)] == [0, 0]
