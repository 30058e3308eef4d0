import json
import re

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio

import inr_cli
from inr_cli.fields.layout import Layout
from inr_cli.fields.models import MODELS
from inr_cli.fields.network import Network
from inr_cli.fitting.init import init_tiles
from inr_cli.fitting.plan import plan
from inr_cli.formats.images import read_image, write_image
from inr_cli.runs.resolve import resolve
from inr_cli.terms.patches import Patches

pytestmark = pytest.mark.usefixtures("no_figures")
RNG = np.random.default_rng(0)


@pytest.fixture
def face(samples):
    return read_image(samples / "cameraman.png").pixels[40:88, 90:138]


@pytest.fixture
def fit(tmp_path):
    def run(pixels, name="input.png", **options):
        write_image(tmp_path / name, pixels)
        return inr_cli.fit("image", tmp_path / name, out_root=tmp_path, **options)

    return run


def red_corner():
    pixels = np.full((37, 61, 3), 90, np.uint8)
    pixels[:5, -5:] = (255, 0, 0)
    return pixels


AWKWARD = {
    "red corner": red_corner(),
    "ramp": np.uint8(np.add.outer(np.arange(40), np.arange(50)) * 2),
    "checkerboard": np.uint8(np.indices((32, 32)).sum(0) % 2 * 255),
    "wide checkerboard": np.uint8((np.indices((32, 32)) // 2).sum(0) % 2 * 255),
    "constant": np.full((20, 20), 77, np.uint8),
    "one pixel": np.uint8([[200]]),
    "one row": RNG.integers(0, 256, (1, 300), np.uint8),
    "narrow": RNG.integers(0, 256, (70, 3), np.uint8),
    "just over a tile": RNG.integers(0, 256, (17, 17), np.uint8),
    "grey and alpha": RNG.integers(0, 256, (9, 9, 2), np.uint8),
    "deep noise with alpha": RNG.integers(0, 65536, (20, 24, 4), np.uint16),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_any_picture_comes_back_equal_with_no_flags(fit, name):
    run = fit(AWKWARD[name])
    back = read_image(run.folder / "reconstruction.png").pixels
    np.testing.assert_array_equal(back, np.atleast_3d(AWKWARD[name]))
    assert run.report["written"]["exact"] and run.report["failure"] is None
    assert run.report["model"]["parameters"] <= 3 * max(back.size, 256 * back.shape[2])


@pytest.mark.parametrize("model", ["lrnn", "siren", "spder", "hermite"])
def test_the_four_models_are_exact_and_all_their_parts_learn(fit, face, model):
    run = fit(face, model=model)
    assert run.report["written"]["exact"] and run.report["metrics"]["psnr"] >= 120
    bank = run.load().field.banks[0]
    for block in bank.network.blocks:  # an activation starts at the same size in every tile
        assert bank.network.unpack(bank.theta)[block.name].abs().std(0).max() > 1e-4


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("model", sorted(MODELS))
def test_every_model_trains_with_its_defaults(fit, face, model, single):
    steps = 80 if single or model == "hashgrid" else 10
    report = fit(
        face[:32, :32], model=model, steps=steps, **{"single": True} if single else {}
    ).report
    assert report["metrics"]["psnr"] > report["baselines"]["flat_colour"]["psnr"] + 6


@pytest.mark.parametrize("solver", ["soap", "adam"])
def test_gradient_solvers_train_tiles_too(fit, face, solver):
    assert fit(face, steps=120, solver=solver).report["metrics"]["psnr"] > 24


def test_the_saved_model_renders_what_was_reported_without_its_input(fit, samples, tmp_path):
    pixels = read_image(samples / "astronaut.png").pixels[:50, :70]
    run = fit(pixels, preset="fast")
    (tmp_path / "input.png").unlink()
    model, report = inr_cli.load(run.folder / "model.safetensors"), run.report
    values = model.render()
    psnr = peak_signal_noise_ratio(pixels / 255, values, data_range=1)
    assert psnr == pytest.approx(report["metrics"]["psnr"], abs=1e-3)
    assert 40 <= psnr < 43 and report["model"]["parameters"] <= pixels.size
    stored = sum(tensor.numel() for tensor in model.stored().tensors.values())
    assert stored == report["model"]["parameters"]
    model.render_to(tmp_path / "again.png")
    assert (tmp_path / "again.png").read_bytes() == (run.folder / "reconstruction.png").read_bytes()
    np.testing.assert_allclose(model.at([[69, 0], [3, 7]]), values[[0, 7], [69, 3]], atol=1e-5)
    np.testing.assert_allclose(model.render(crop=(5, 9, 30, 20)), values[9:29, 5:35], atol=1e-5)


@pytest.mark.parametrize("limit", [{"steps": 6}, {"time": 1e-6}], ids=str)
def test_a_limit_leaves_a_smooth_picture_its_two_levels(fit, limit):
    y, x = np.indices((32, 32))
    run = fit(np.float32(np.sin(x / 5) * np.cos(y / 7)), "input.tif", **limit)
    assert run.load().field.coarse is not None
    assert run.report["steps"] <= limit.get("steps", 2)


def test_an_enlargement_is_neither_shifted_nor_seamed(fit):
    def scene(scale):
        y, x = (np.indices((48 * scale, 48 * scale)) + 0.5) / scale
        return 0.5 + 0.2 * np.sin(0.5 * x + 0.2 * y) + 0.2 * np.cos(0.45 * y)

    def errors(**settings):
        """Inside the picture's border: the error's RMS, and its steps across tile edges.
        A fixed width rules out the coarse level, which would hide a seam."""
        settings["model.width"] = 16
        model = fit(np.float32(scene(1)), "input.tif", steps=30, tile=16, settings=settings).load()
        error = model.render(scale=4) - scene(4)
        steps = np.hstack([np.diff(error)[8:-8, 63::64], np.diff(error.T)[8:-8, 63::64]])
        return error[8:-8, 8:-8].std(), np.abs(steps).max()

    (overall, seam), (_, without_a_ring) = errors(), errors(margin=0, **{"solver.between": 0})
    assert overall < 0.004  # a shift of a tenth of a pixel would give 0.01
    assert seam < 0.01 < without_a_ring


@pytest.mark.parametrize("params", [200, 999, 5000])
def test_the_budget_is_never_exceeded(fit, params):
    assert fit(red_corner(), params=params, steps=2).report["model"]["parameters"] <= params


def test_a_float_picture_keeps_its_units(fit, face):
    pixels = np.float32(face[..., 0]) * 40 - 3000
    run = fit(pixels, "input.tif")
    assert run.report["metrics"]["data_range"] == np.ptp(pixels)
    np.testing.assert_allclose(tifffile.imread(run.folder / "reconstruction.tif"), pixels, atol=0.2)


def test_a_tiny_picture_has_no_ssim_and_says_why(fit):
    run = fit(RNG.integers(0, 256, (5, 5), np.uint8))
    report = json.loads((run.folder / "report.json").read_text(), parse_constant=pytest.fail)
    assert report["metrics"]["ssim"] is None and "11×11" in report["warnings"][0]


def test_a_fit_that_is_cut_short_is_a_whole_picture(fit, face):
    pixels = np.tile(face, (20, 20, 1))  # more tiles than one turn of the loop takes
    # With no cross-fade, each tile can be held to its own flat colour.
    run = fit(pixels, time=1e-6, tile=16, threads=1, device="cpu", settings={"margin": 0})
    truth, values = (x.reshape(60, 16, 60, 16) for x in (pixels / 255, run.load().render()))
    assert run.report["stop_reason"] == "time" and run.report["steps"] == 0
    assert (np.square(values - truth).mean((1, 3)) <= 1.001 * truth.var((1, 3))).all()


def test_a_rate_far_too_high_is_never_a_silent_success(fit, face):
    report = fit(face, single=True, steps=40, settings={"solver.rate": 50}).report
    assert report["failure"] and "best_step" in report


def test_max_side_averages(fit, face):
    run = fit(face, max_side=24)
    wanted = np.asarray(Image.fromarray(face[..., 0]).reduce(2))
    assert np.abs(run.load().render() * 255 - wanted).max() < 1.01


def test_threads_and_back_ends_agree(fit, face):
    options = ({"threads": 1}, {"threads": 2, "force": True}, {"backend": "reference"})
    one, two, plain = (fit(face, steps=2, **option).load().render() for option in options)
    np.testing.assert_allclose(one, two, atol=1e-4)
    np.testing.assert_allclose(one, plain, atol=1e-3)


def test_a_tight_budget_starts_at_low_frequencies():
    """A quarter of the parameters reach half as far in each direction of the spectrum."""
    patches = Patches(torch.rand(1, 16, 16), Layout.cut((16, 16), 16))
    first = torch.zeros(1, dtype=torch.long)

    def top_frequency(width):
        model = resolve(
            "image", None, {"model.name": "siren", "model.depth": 1, "model.width": width}
        ).model
        network = Network(model, 2, 1)  # 4·width + 1 parameters
        waves = network.unpack(init_tiles(patches, 0, network, first, first))["layer0"][0, :2]
        return float(waves.norm(dim=0).max())

    assert top_frequency(16) / top_frequency(64) == pytest.approx(0.5, abs=0.05)
    assert top_frequency(256) / top_frequency(64) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("seed", range(3))
def test_lone_dots_come_back_exactly(fit, dtype, seed):
    """As stars, hot pixels or dust on a scan. Some lie only in a neighbouring tile's ring."""
    paper = np.random.default_rng(seed).random((96, 96)) > 1 / 300
    paper[15, 15] = paper[48, 32] = False
    report = fit(paper.astype(dtype) * np.iinfo(dtype).max).report
    assert report["written"]["exact"] and report["stop_reason"] == "target"


def sky_and_grass(face):
    return np.hstack([face, np.full((48, 96, 1), 200, np.uint8)])


@pytest.mark.parametrize("model", ["lrnn", "siren", "hermite"])
def test_parameters_go_where_the_detail_is(fit, face, model):
    sized = fit(sky_and_grass(face), model=model, params=3000, steps=8)
    report, field = sized.report, sized.load().field
    width = (
        plan((48, 144), 1, False, resolve("image", None, {"model": model, "params": 3000}))
        .networks[0]
        .width
    )
    equal = fit(
        sky_and_grass(face), model=model, params=3000, steps=8, settings={"model.width": width}
    )
    assert 2900 < report["model"]["parameters"] <= 3000
    assert report["metrics"]["psnr"] > equal.report["metrics"]["psnr"] + 5
    points = torch.rand(50, 2).double() * torch.tensor([143, 47])
    np.testing.assert_allclose(field(points).clamp(0, 1), sized.load().at(points), atol=1e-4)


def test_flat_tiles_cost_next_to_nothing(fit, face):
    report = fit(sky_and_grass(face)).report
    assert report["written"]["exact"] and report["model"]["parameters_per_value"] < 3 * 4 / 9


def test_a_lower_target_takes_fewer_parameters(fit, face):
    reports = [fit(face, target_psnr=target).report for target in (25, 35, 45)]
    low, middle, high = (report["model"]["parameters"] for report in reports)
    assert (
        all(report["reached_target"] for report in reports) and low < middle < high < 2 * face.size
    )


@pytest.mark.parametrize("options", [{}, {"tile": 8}, {"single": True}, {"model": "relu"}], ids=str)
def test_a_budget_too_small_names_the_least_that_works(fit, options):
    with pytest.raises(inr_cli.InputError) as refusal:
        fit(red_corner(), params=5, **options)
    least = int(re.search(r"at least ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert (
        fit(red_corner(), params=least, steps=1, **options).report["model"]["parameters"] <= least
    )
    with pytest.raises(inr_cli.InputError, match="too small"):
        fit(red_corner(), params=least - 1, **options)


def test_a_case_can_depend_on_the_solver(tmp_path):
    preset = tmp_path / "own.yaml"
    preset.write_text("cases: [{when: {solver: soap}, set: {steps: 7}}]")
    given = ({}, {"solver": "adam"}, {"solver": "soap"}, {"single": True})
    assert [resolve("image", str(preset), g).steps for g in given] == [None, None, 7, 7]


def test_descent_on_tiles_does_not_take_the_read_out_tuned_for_gauss_newton(fit, samples):
    picture = np.array(Image.open(samples / "astronaut.png").convert("RGB").resize((32, 32)))
    options = {"solver": "soap", "params": 2400, "steps": 60}
    tuned = resolve("image", None).model.readout_scale
    large = fit(picture, **options, settings={"model.readout_scale": tuned})
    assert fit(picture, **options).report["metrics"]["psnr"] > large.report["metrics"]["psnr"] + 1
