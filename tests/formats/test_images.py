"""Each kind of file that a naive reader gets wrong, made here with its right answer."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from inr_cli.errors import InputError
from inr_cli.formats.images import image_shape, read_image, write_image
from inr_cli.formats.picture import from_floats, to_floats, value_range

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (5, 7, 3), dtype=np.uint8)
DEEP = RNG.integers(0, 65536, (5, 7, 4), dtype=np.uint16)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(path, size, depth, colour, rows, *chunks):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *size, depth, colour, 0, 0, 0))
    data = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + b"".join(chunks) + data + chunk(b"IEND", b""))
    return path


def same(path, wanted, page=0):
    pixels = read_image(path, page).pixels
    assert pixels.dtype == wanted.dtype
    np.testing.assert_array_equal(pixels, np.atleast_3d(wanted))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "picture.png"  # whatever it holds: the name must not matter


@pytest.mark.parametrize(("channels", "colour"), [(1, 0), (2, 4), (3, 2), (4, 6)])
def test_16_bit_png(path, channels, colour):
    pixels = DEEP[..., :channels]
    same(png(path, (7, 5), 16, colour, [row.astype(">u2").tobytes() for row in pixels]), pixels)


def test_one_bit_png_is_black_and_white(path):
    same(png(path, (3, 1), 1, 0, [b"\xa0"]), np.uint8([[255, 0, 255]]))


def test_png_transparency_becomes_alpha(path):
    palette = chunk(b"PLTE", bytes([1, 2, 3, 4, 5, 6])), chunk(b"tRNS", b"\x07")
    same(png(path, (2, 1), 8, 3, [b"\0\1"], *palette), np.uint8([[[1, 2, 3, 7], [4, 5, 6, 255]]]))
    grey = png(path, (2, 1), 4, 0, [b"\x3f"], chunk(b"tRNS", b"\0\x03"))
    same(grey, np.uint8([[[51, 0], [255, 255]]]))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(path, kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    Image.fromarray(RGB).save(path, kind, exif=exif)
    with Image.open(io.BytesIO(path.read_bytes())) as image:
        same(path, np.asarray(ImageOps.exif_transpose(image)))


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_cmyk_becomes_rgb(path, kind):
    Image.new("CMYK", (8, 8), (255, 0, 0, 51)).save(path, kind)
    picture = read_image(path)
    assert np.abs(picture.pixels.astype(int) - [0, 204, 204]).max() <= 2
    assert "CMYK" in picture.notes[0]


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF"])
def test_one_frame_is_read_with_a_notice(path, kind):
    frames = [Image.new("RGB", (4, 3), colour) for colour in ("red", "blue")]
    frames[0].save(path, kind, save_all=True, append_images=frames[1:], lossless=True)
    assert "0 of 2" in read_image(path).notes[0]
    assert [read_image(path, k).pixels[0, 0, :3].tolist() for k in (0, 1)] == [
        [255, 0, 0],
        [0, 0, 255],
    ]
    with pytest.raises(InputError, match="--page"):
        read_image(path, 2)


@pytest.mark.parametrize(
    "options", [{"compression": "lzw"}, {"byteorder": ">"}, {"tile": (16, 16)}]
)
@pytest.mark.parametrize("planar", [False, True])
def test_deep_tiff(path, options, planar):
    stored = np.moveaxis(DEEP[..., :3], 2, 0) if planar else DEEP[..., :3]
    layout = "separate" if planar else "contig"
    tifffile.imwrite(path, stored, photometric="rgb", planarconfig=layout, **options)
    same(path, DEEP[..., :3])
    assert image_shape(path) == (5, 7, 3)


def test_palette_white_is_zero_and_bilevel_tiff(path):
    palette = Image.fromarray(RGB).quantize(16)
    palette.save(path, "TIFF")
    same(path, np.asarray(palette.convert("RGB")))
    tifffile.imwrite(path, RGB[..., 0], photometric="miniswhite")
    same(path, 255 - RGB[..., 0])
    Image.fromarray(RGB[..., 0] > 128).save(path, "TIFF", compression="group4")
    same(path, np.uint8(RGB[..., 0] > 128) * np.uint8(255))


def test_heic(path, monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(Image.new("RGB", (64, 48), (200, 30, 90))).save(path, quality=95)
    pixels = read_image(path).pixels
    assert pixels.shape == (48, 64, 3) and np.abs(pixels.astype(int) - [200, 30, 90]).max() <= 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(InputError, match="'media' extra"):
        read_image(path)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "GIF", "WEBP", "BMP"])
@pytest.mark.parametrize("share", [0.02, 0.6])
def test_a_cut_off_file_is_refused_by_name(path, kind, share):
    Image.fromarray(RNG.integers(0, 256, (64, 64, 3), dtype=np.uint8)).save(path, kind)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=r"picture\.png"):
        read_image(path)


def test_an_absurd_size_is_refused_from_the_header(path):
    with pytest.raises(InputError, match="limit"):
        read_image(png(path, (90_000, 90_000), 8, 0, [b""]))


@given(
    dtype=st.sampled_from(["uint8", "uint16", "int16", "uint32", "float32", "float64"]),
    channels=st.integers(1, 5),
    side=st.integers(1, 4),
)
def test_pixels_survive_floats_and_files(tmp_path, dtype, channels, side):
    pixels = (
        np.random.default_rng(side).integers(-(2**31), 2**31, (side, 3, channels)).astype(dtype)
    )
    np.testing.assert_array_equal(from_floats(to_floats(pixels), pixels.dtype), pixels)
    for name in ["a.tif"] + ["a.png"] * (dtype in ("uint8", "uint16") and channels < 5):
        write_image(tmp_path / name, pixels)
        same(tmp_path / name, pixels)


def test_values_are_clipped_and_rounded():
    assert from_floats(np.array([-0.01, 0.999, 1.01]), np.dtype("u1")).tolist() == [0, 255, 255]


def test_a_colour_profile_is_carried_along(path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    write_image(path, RGB, profile)
    assert read_image(path).icc == profile


@pytest.mark.parametrize(
    ("values", "dtype", "wanted"),
    [
        ([0.4, 0.41], "u1", (0, 1)),
        ([0.1, 0.9], "f4", (0, 1)),
        ([-3, 3], "f4", (-3, 6)),
        ([0.25, 0.26], "u2", (0.25, 0.01)),
    ],
)
def test_the_range_for_psnr(values, dtype, wanted):
    assert value_range(np.array(values), np.dtype(dtype)) == pytest.approx(wanted)
