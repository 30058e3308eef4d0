"""Masks as editors save them, markers for no data, a repair's tags, and arrays for files."""

import numpy as np
import pytest
import soundfile
import torch
from PIL import ExifTags, Image
from scipy.ndimage import gaussian_filter

import inr_cli
from inr_cli.apps.vn.baselines import LinearBaseline, MlpBaseline
from inr_cli.formats import markers
from inr_cli.formats.masks import read_mask

Y, X = np.indices((40, 48))
STROKE = (abs(X - Y) < 3) & (X > 8) & (X < 30)
SCENE = (40 + 2 * X + Y).astype("u1")
OPTIONS = {"save": False, "steps": 2, "device": "cpu"}


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("softness", [0, 2])
def test_what_is_painted_is_missing(tmp_path, colour, softness):
    cover = np.rint(255 * gaussian_filter(STROKE.astype(float), softness)).astype("u1")
    layer = np.dstack([np.full((*X.shape, 3), colour, "u1"), cover])
    for pixels in (layer, cover):
        Image.fromarray(pixels).save(tmp_path / "mask.png")
        np.testing.assert_array_equal(read_mask(tmp_path / "mask.png"), cover > 0)


def test_jpegs_ringing_marks_nothing(tmp_path):
    Image.fromarray(STROKE).convert("L").save(tmp_path / "mask.jpg", quality=75)
    np.testing.assert_array_equal(read_mask(tmp_path / "mask.jpg"), STROKE)


@pytest.mark.parametrize("tone", [False, True])
def test_dither_marks_nothing(tmp_path, tone):
    frames, random = np.arange(4000), np.random.default_rng(0)
    gap = (frames >= 2001) & (frames < 2151)
    mark = 20000 * gap * (np.sin(frames * np.pi / 10) if tone else 1)
    dither = np.rint(random.triangular(-2, 0, 2, 4000))
    soundfile.write(tmp_path / "mask.wav", (mark + dither).astype("i2"), 8000)
    sound = 0.5 * np.sin(frames / 7)
    run = inr_cli.fit("audio", sound, rate=8000, mask=tmp_path / "mask.wav", **OPTIONS)
    assert run.report["restoration"]["missing"] in (149, 150)  # the tone ends at a zero


@pytest.mark.parametrize(
    ("values", "marker"),
    [
        (np.float32([-9999, 3, 2500]), -9999),
        (np.int16([-9999, -7000, -20]), -9999),
        (np.float32([-999.9, 12, 31]), -999.9),
        (np.int16([-32768, 200, 900]), -32768),
        (np.arange(-9999, 0), None),
        (np.int16([-999, 0, 400]), None),  # air, water and bone
        (np.int16([-32768, 32767]), None),
    ],
)
def test_a_marker_stands_apart_from_the_measurements(values, marker):
    found = markers.find(values)
    assert found is None if marker is None else (found[0] == (values == marker)).all()


@pytest.mark.parametrize("task", ["image", "volume"])
def test_cells_of_minus_9999_are_missing_with_a_notice(task):
    run = inr_cli.fit(task, np.where(STROKE, -9999, SCENE.astype("i2")), **OPTIONS)
    assert run.report["restoration"]["missing"] == STROKE.sum()
    assert run.load().render().min() > 0 and "of -9999" in str(run.report["warnings"])


def test_a_repair_keeps_its_tags_but_not_its_place_or_orientation(tmp_path):
    tag, exif = ExifTags.Base, Image.Exif()
    exif.update({tag.Orientation: 6, tag.Artist: "A. Painter", tag.Model: "Box 1"})
    exif[ExifTags.IFD.Exif] = {
        tag.DateTimeOriginal: "2020:02:03 04:05:06",
        tag.MakerNote: b"secret",
    }
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (51.0, 28.0, 38.0)}
    Image.fromarray(np.rot90(SCENE)).save(tmp_path / "a.jpg", exif=exif, dpi=(300, 150))
    run = inr_cli.fit("image", tmp_path / "a.jpg", mask=STROKE, out=tmp_path / "run", figure=False)
    with Image.open(run.folder / "reconstruction.png") as image:
        kept = image.getexif()
        assert image.size == (48, 40) and image.info["dpi"] == pytest.approx((150, 300), 1e-3)
    assert set(kept) == {tag.Artist, tag.Model, ExifTags.IFD.Exif} and kept[tag.Model] == "Box 1"
    assert kept.get_ifd(ExifTags.IFD.Exif) == {tag.DateTimeOriginal: "2020:02:03 04:05:06"}
    assert b"Painter" not in (run.folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("task", ["image", "volume"])
def test_a_mask_and_a_truth_may_be_arrays(tmp_path, task):
    np.save(tmp_path / "mask.npy", STROKE)
    np.save(tmp_path / "truth.npy", SCENE)
    files = {"mask": tmp_path / "mask.npy", "truth": tmp_path / "truth.npy"}
    arrays = {"mask": torch.from_numpy(STROKE), "truth": SCENE}
    runs = [inr_cli.fit(task, SCENE * ~STROKE, **given, **OPTIONS) for given in (files, arrays)]
    assert runs[0].report["metrics"] == runs[1].report["metrics"]
    other = inr_cli.fit(task, SCENE * ~STROKE, settings=arrays | {"mask": X == 3}, **OPTIONS)
    assert other.report["id"] != runs[1].report["id"]


def test_a_sounds_truth_in_integers_has_its_full_scale():
    sound = (9000 * np.sin(np.arange(2000) / 7)).astype("i2")
    run = inr_cli.fit("audio", sound, rate=8000, truth=sound, save=False)
    assert run.report["metrics"]["snr"] > 60


@pytest.mark.parametrize("save", [True, False])
def test_init_may_be_a_run(tmp_path, save):
    noise = np.random.default_rng(0).random((16, 16))
    first = inr_cli.fit("image", noise, save=save, out=tmp_path / "run", figure=False)
    assert (
        inr_cli.fit("image", noise, init=first, save=False, steps=1).report["metrics"]["psnr"] > 110
    )


@pytest.mark.parametrize("angles", [np.arange(180, 0, -6.0), range(180, 0, -6)])
def test_angles_may_be_an_array(angles):
    bins = np.arange(32) - 15.5 - 6 * np.cos(np.radians(angles))[:, None]
    run = inr_cli.fit("ct", np.sqrt(np.maximum(25 - bins**2, 0)), angles=angles, **OPTIONS)
    assert run.report["scan"]["angles"] == {"first": 180, "last": 6, "count": 30}


def test_the_baselines_reseed_no_gpu(monkeypatch):
    seeds, before = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    rows = np.random.default_rng(0).random((30, 6))
    LinearBaseline(rows)
    MlpBaseline(rows, rows, 200, 1, 0, torch.device("cpu"))
    assert not seeds and torch.equal(torch.get_rng_state(), before)
