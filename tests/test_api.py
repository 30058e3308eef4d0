"""The Python interface: arrays in, and a function out."""

import base64
import copy
import doctest
import io
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

import inr_cli
from inr_cli.formats.images import read_image

RNG = np.random.default_rng(0)


@pytest.fixture
def face(samples):
    return read_image(samples / "astronaut.png").pixels[30:62, 60:108]


def test_the_docstrings_examples():
    result = doctest.testmod(inr_cli)
    assert result.attempted > 5 and not result.failed


@pytest.mark.parametrize("task", ["image", "audio", "ct", "vn"])
def test_an_array_scores_as_its_file_and_leaves_no_trace(
    samples, face, tmp_path, monkeypatch, task
):
    sound = soundfile.read(samples / "bach.wav", 900, dtype="int16")[0]
    array, path, options, only = {
        "image": (face, "a.png", {"preset": "fast"}, {}),
        "audio": (sound, "a.wav", {"preset": "fast"}, {"rate": 8000}),
        "ct": (np.load(samples / "sinogram.npy"), "a.npy", {"size": 16, "steps": 5}, {}),
        "vn": (RNG.random((20, 6)), "a.npy", {"steps": 2, "network.atoms": 4, "network.k": 2}, {}),
    }[task]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before = (
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
    )
    run = inr_cli.fit(task, torch.tensor(array), save=False, threads=1, **options, **only)
    assert before == (
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
    )
    assert not list(tmp_path.iterdir()) and run.load("cpu")
    writers = {
        ".png": lambda: Image.fromarray(array).save(path),
        ".npy": lambda: np.save(path, array),
    }
    writers.get(Path(path).suffix, lambda: soundfile.write(path, array, 8000))()
    saved = inr_cli.fit(task, path, threads=1, figure=False, **options).report
    assert run.report["metrics"] == saved["metrics"] and run.report.keys() == saved.keys()
    assert run.report["model"]["bytes"] == saved["model"]["bytes"]
    assert saved["input"]["bytes"] == Path(path).stat().st_size


def test_progress_and_the_figure_in_a_notebook(face, tmp_path):
    seen = []
    run = inr_cli.fit("image", face, save=False, steps=3, progress=seen.append)
    assert [status.step for status in seen] == [1, 2, 3] and seen[-1].loss < seen[0].loss
    saved = inr_cli.fit("image", face, out=tmp_path, steps=1)
    for each in (run, saved):
        with Image.open(io.BytesIO(each._repr_png_())) as figure:
            assert np.asarray(figure.convert("L")).std() > 20
    assert inr_cli.fit("image", face.copy(), out=tmp_path, steps=1).reused


@pytest.mark.parametrize(
    ("task", "source", "options", "cause"),
    [
        ("image", np.zeros(9), {}, "shape"),
        ("image", torch.zeros(3, 20, 20), {}, r"\(H, W, C\)"),
        ("image", np.zeros((4, 4), complex), {}, "dtype"),
        ("image", np.array([[None]]), {}, "dtype"),
        ("image", np.full((4, 4), np.nan), {}, "NaN"),
        ("image", np.ma.masked_equal(np.eye(4), 0), {}, "masked"),
        ("image", None, {}, "path, an array"),
        ("image", np.eye(4), {"rate": 8000}, "only for sound"),
        ("audio", np.zeros(99), {}, "rate="),
        ("audio", np.zeros((2, 999)), {"rate": 8000}, "frames, channels"),
        ("audio", np.zeros(99, np.int64), {"rate": 8000}, "dtype"),
        ("pde", np.eye(4), {}, "path"),
    ],
)
def test_a_wrong_array_is_named(task, source, options, cause):
    with pytest.raises(inr_cli.InputError, match=cause):
        inr_cli.fit(task, source, save=False, **options)


@pytest.mark.parametrize("model", ["lrnn", "spder"])
def test_the_module_is_an_ordinary_twice_differentiable_one(face, model):
    flat_and_not = np.hstack([face, 0 * face[:, :16]])
    fitted = inr_cli.fit("image", flat_and_not, save=False, model=model, params=2500, steps=3).load(
        "cpu"
    )
    module = pickle.loads(pickle.dumps(copy.deepcopy(fitted.module()))).double()
    points = torch.tensor([[3.1, 4.2], [15.6, 15.4], [47.3, 20.1], [60.1, 9.1]]).double()
    assert torch.autograd.gradgradcheck(module, points.requires_grad_(), atol=1e-4)
    module(torch.cartesian_prod(torch.arange(64.0), torch.arange(32.0)))[:, 0].sum().backward()
    assert all(
        weights.grad.isfinite().all() and weights.grad.any() for weights in module.parameters()
    )
    assert sum(weights.numel() for weights in module.parameters()) == fitted.field.parameters
    before = fitted.at([[3, 4]])
    torch.optim.SGD(module.parameters(), 1e-4).step()
    assert (fitted.at([[3, 4]]) == before).all()
    assert {tensor.device.type for tensor in module.to("meta").state_dict().values()} == {"meta"}
    assert np.isfinite(fitted.differentiated("laplacian", lambda each: each.render())).all()


@pytest.mark.parametrize(("a", "b", "shape"), [(0.5, 0.45, (48, 48)), (0.11, 0.2, (40, 70))])
def test_the_gradient_of_a_smooth_picture(inrfit, no_figures, a, b, shape):
    def formula(x, y):
        return 50 + 20 * torch.sin(a * x + 0.2 * y) + 20 * torch.cos(b * y) * torch.exp(-x / 90)

    grid = torch.meshgrid(*map(torch.arange, shape), indexing="ij")
    np.save("a.npy", formula(grid[1], grid[0]).numpy())
    report = inrfit("image", "a.npy", "--out", "run", "--json").report
    assert report["reached_target"] and report["model"]["parameters_per_value"] <= 3
    points = torch.tensor(RNG.uniform(0, 1, (600, 2)) * (np.array(shape[::-1]) - 1))
    points[:200, 0] = report["model"]["tile"][1] - 0.5 + torch.linspace(-1, 1, 200)
    np.save("p.npy", points.numpy())
    inrfit("render", "run", "--at", "p.npy", "--derivative", "gradient", "--out", "g.npy")
    (wanted,) = torch.autograd.grad(formula(*points.requires_grad_().T).sum(), points)
    for part in (slice(200), slice(200, None)):  # at a tile's border, and anywhere
        assert (
            np.linalg.norm(np.load("g.npy")[part, 0] - wanted[part].numpy())
            < 0.03 * wanted[part].norm()
        )
    inrfit("render", "run", "--derivative", "gradient", "--out", "grid.npy")
    on_grid = inr_cli.load("run").differentiated("gradient", lambda model: model.at([[7, 5]]))
    assert np.load("grid.npy").shape == (*shape, 2)
    np.testing.assert_allclose(np.load("grid.npy")[5, 7], on_grid[0, 0])
    assert inrfit("render", "run", "--derivative", "gradient", "--out", "g.png").code == 2
    assert "laplacian" in inrfit("render", "run", "--derivative", "laplace", "--out", "g.npy").err


def test_the_laplacian_of_a_solution_is_its_source(inrfit, no_figures):
    spec = "variables: {x: [0, 2], y: [0, 1]}\nunknowns: u\nequations: u_xx + u_yy = 6*x + 2\n"
    Path("p.yaml").write_text(spec + "conditions:\n  boundary: u = x^3 + y^2\n")
    assert inrfit("pde", "p.yaml", "--out", "run", "--params", 200, "--tolerance", 1e-5).code == 0
    inrfit("render", "run", "--derivative", "laplacian", "--size", "9x5", "--out", "l.npy")
    np.testing.assert_allclose(
        np.load("l.npy"), 6 * np.linspace(0, 2, 9)[:, None].repeat(5, 1) + 2, atol=0.01
    )


def test_an_audio_report_has_three_players(tmp_path):
    sound = np.float32(0.5 * np.sin(np.arange(2000) / 5) * np.hanning(2000))
    inr_cli.fit("audio", sound, rate=8000, preset="fast", out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    texts = re.findall(r'data:audio/wav;base64,([^"]*)', page)
    given, fitted, difference = (soundfile.read(io.BytesIO(base64.b64decode(t)))[0] for t in texts)
    np.testing.assert_allclose(given, sound, atol=1e-4)
    assert np.corrcoef(fitted - given, difference)[0, 1] > 0.99 and "Difference, +" in page
