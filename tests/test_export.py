import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import inr_cli
from inr_cli.export import rounding
from inr_cli.export.merged import MergedModule
from inr_cli.fields.models import MODELS

pytestmark = pytest.mark.usefixtures("no_figures")
PICTURE = ("image", "astronaut.png", {"max_side": 32, "params": 1500, "steps": 2})
GREY = {"max_side": 32, "params": 600, "steps": 2}
CASES = {name: ("image", "cameraman.png", GREY | {"model": name}) for name in MODELS}
CASES |= {
    "colour": PICTURE,
    "hashgrid": ("image", "cameraman.png", GREY | {"model": "hashgrid", "steps": 30}),
    "single": (*PICTURE[:2], PICTURE[2] | {"single": True}),
    "paper": (
        "image",
        "cameraman.png",
        {"max_side": 8, "preset": "paper", "steps": 1, "model.width": 4},
    ),
    "audio": ("audio", "bach.wav", {"duration": 0.03, "preset": "compact", "steps": 2}),
    "ct": ("ct", "sinogram.npy", {"size": 32, "steps": 5, "validation": 0}),
    "ct-volume": ("ct", "raw_scan.nxs", {"slice": "3:11", "size": 16, "steps": 5, "validation": 0}),
    "volume": ("volume", "vortex.npy", {"params": 1500, "steps": 2}),
    "points": ("points", "heights.csv", {"params": 400}),
    "pde": ("pde", "heat.yaml", {"params": 200, "steps": 4, "windows": 2}),
}
EXPORTED = ("colour", "ct", "points")  # that takes seconds; the others check what it would trace
CLIPPED = {"image": (0, 1), "ct": (0, None)}  # by `at` alone


@pytest.mark.parametrize("case", CASES)
def test_the_module_and_onnx_agree_with_at(inrfit, samples, case):
    task, name, options = CASES[case]
    model = inr_cli.fit(task, samples / name, out="run", **options).load("cpu")
    modules = (
        model.module(),
        MergedModule(model.field, model.module(), model.field.banks[0].theta.dtype),
    )
    forms = [lambda points, each=each: each(torch.tensor(points)).detach() for each in modules]
    if case in EXPORTED:
        done = inrfit("export", "run", "--out", "m.onnx", "--json")
        assert done.report["bytes"] < 1.5 * done.report["model_bytes"] + 30_000
        assert done.code == 0 and done.report["largest_error"] < 1e-4, done.err
        session = onnxruntime.InferenceSession("m.onnx")
        forms.append(lambda points: session.run(["values"], {"points": points})[0])
    field, random = model.field, np.random.default_rng(1)
    for count in (300, 1):
        inside = [
            random.uniform(0.5, field.layout.shape[c.axis] - 0.5, count) for c in field.coordinates
        ]
        points = np.float32(
            [c.origin + c.spacing * p for c, p in zip(field.coordinates, inside, strict=True)]
        ).T
        wanted, tolerance = model.at(points), 1e-4 * np.ptp(model.render())
        for values in (form(points) for form in forms):
            clipped = values.clip(*CLIPPED[task]) if task in CLIPPED else values
            np.testing.assert_allclose(clipped, wanted, atol=tolerance)


@pytest.mark.parametrize("name", ["image", "single", "audio", "ct", "pde.safetensors"])
def test_sixteen_bits_change_next_to_nothing(inrfit, fixtures, name):
    done = inrfit(
        "export", fixtures / "v1" / name, "--bits", 16, "--out", "m.safetensors", "--json"
    )
    before, after = (
        inr_cli.load(path).render() for path in (fixtures / "v1" / name, "m.safetensors")
    )
    assert done.code == 0 and np.nanmax(np.abs(after - before)) < 2e-3 * np.nanmax(np.abs(before))


def test_eight_bits_lose_little_and_every_command_opens_them(inrfit, samples):
    flags = ("image", samples / "cameraman.png", "--max-side", 128, "--preset", "compact")
    report = inrfit(*flags, "--steps", 12, "--out", "run", "--json").report
    summary = inrfit("export", "run", "--bits", 8, "--out", "m.safetensors", "--json").report
    assert summary["bytes"] == Path("m.safetensors").stat().st_size < 0.4 * report["model"]["bytes"]
    assert (
        summary["model_psnr"] == pytest.approx(report["metrics"]["psnr"])
        and 0 < summary["loss_db"] < 0.5
    )
    commands = [
        "info {}",
        "render {} --out a.png",
        "export {} --out a.onnx",
        "export {} --bits 16 --out b.safetensors",
    ]
    assert [inrfit(*command.format("m.safetensors").split()).code for command in commands] == [
        0
    ] * 4
    assert inrfit(*flags, "--steps", 1, "--init", "m.safetensors").code == 0


def test_a_tile_whose_compensation_diverges_is_no_worse_than_plain_rounding(
    inrfit, samples, monkeypatch
):
    inr_cli.fit("image", samples / "cameraman.png", out="run", max_side=64, params=2000, steps=8)
    wanted, compensated = inr_cli.load("run").render(), rounding._compensated

    def diverging(network, x, weights, steps, most, damping):
        levels = compensated(network, x, weights, steps, most, damping)
        if damping < 0.01:
            levels[0] = most
        return levels

    def error(name, dampings):
        monkeypatch.setattr(rounding, "_DAMPINGS", dampings)
        assert inrfit("export", "run", "--bits", 8, "--out", f"{name}.safetensors").code == 0
        return np.square(inr_cli.load(f"{name}.safetensors").render() - wanted).mean()

    monkeypatch.setattr(rounding, "_compensated", diverging)
    assert error("retried", (1e-3, 3e-2)) < error("once", (1e-3,)) < error("plain", ())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("run --out run/model.safetensors --bits 8", "own files"),
        ("m.safetensors --out m.safetensors --bits 8", "is an input"),
        ("run --out a.safetensors", "--bits"),
        ("run --out a.onnx --bits 8", "--bits"),
        ("run --out a.safetensors --bits 4", "8 or 16"),
        ("run --out a.pt", ".onnx"),
        ("vn.safetensors --out a.onnx", "not a field"),
        ("run --out a.onnx", "pip install"),
    ],
)
def test_what_cannot_be_exported(inrfit, fixtures, tmp_path, monkeypatch, flags, cause):
    shutil.copytree(fixtures / "v1" / "whole", "run")
    shutil.copy("run/model.safetensors", "m.safetensors")
    shutil.copy(fixtures / "v1" / "vn.safetensors", ".")
    monkeypatch.setitem(sys.modules, "onnx", None)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    done = inrfit("export", *flags.split())
    assert done.code == 2 and cause in done.err
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}


def test_onnx_keeps_a_variation_on_a_large_offset(inrfit):
    z, y, x = np.indices((6, 7, 8))
    np.save("v.npy", 1e9 + np.sin(x / 3) + y * z / 30)
    inrfit("volume", "v.npy", "--out", "run", "--no-figure")
    report = inrfit("export", "run", "--out", "m.onnx", "--json").report
    points = np.float32([z, y, x]).reshape(3, -1).T.copy()
    found = onnxruntime.InferenceSession("m.onnx").run(None, {"points": points})[0]
    assert np.abs(found - inr_cli.load("run").at(points)).max() < 1e-4 > report["largest_error"]


def test_an_export_that_is_far_from_the_model_is_not_written(inrfit, monkeypatch):
    x, y = np.random.default_rng(0).random((2, 60))
    np.savetxt("t.csv", np.c_[x, y, 101325 + np.sin(3 * x) + y * y], delimiter=",")
    inrfit("points", "t.csv", "--out", "run", "--no-figure")
    Path("m.safetensors").write_text("earlier")
    done = inrfit("export", "run", "--bits", 8, "--out", "m.safetensors")
    assert done.code == 1 and Path("m.safetensors").read_text() == "earlier"
    monkeypatch.setattr("inr_cli.fields.module.FieldModule.forward", lambda _, p: 0 * p[:, :1])
    assert inrfit("export", "run", "--out", "m.onnx").code == 1 and not Path("m.onnx").exists()


def test_rounding_a_picture_of_one_star_is_judged_by_its_range(inrfit):
    sky = np.zeros((200, 200), np.uint8)
    sky[77, 101] = 255
    inr_cli.fit("image", sky, out="run", figure=False)
    assert inrfit("export", "run", "--bits", 16, "--out", "m.safetensors").code == 0
