"""Rasters with empty cells, stacks, deep JPEGs, and data that is no picture."""

import imagecodecs
import numpy as np
import pytest
import tifffile

from inr_cli.errors import InputError
from inr_cli.formats.images import image_shape, read_image, write_image
from inr_cli.formats.scans import Selection, read_scan

HEIGHTS = np.linspace(200, 500, 48, dtype=np.float32).reshape(6, 8)
EMPTY = np.eye(6, 8, dtype=bool)
STACK = np.random.default_rng(0).integers(0, 65536, (6, 16, 32), np.uint16)


@pytest.fixture
def read(tmp_path):
    def from_array(array):
        np.save(tmp_path / "a.npy", array)
        return read_image(tmp_path / "a.npy")

    return from_array


@pytest.mark.parametrize("marker", [np.float32(-3.4e38), np.float32(1e20), np.float64(-1.79e308)])
def test_an_untagged_marker_that_would_swamp_the_rest_is_missing(tmp_path, marker):
    np.save(tmp_path / "a.npy", np.where(EMPTY, marker, HEIGHTS))
    assert (read_image(tmp_path / "a.npy", gaps=True).missing[..., 0] == EMPTY).all()
    with pytest.raises(InputError, match="6 NaN or no-data"):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize(("dtype", "marker"), [("f4", -9999), ("f4", -0.1), ("u2", 0)])
def test_a_geotiffs_no_data_cells_are_missing(tmp_path, dtype, marker):
    tag = (42113, "s", 0, str(marker), True)
    pixels = np.where(EMPTY, marker, HEIGHTS).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[tag])
    assert (read_image(tmp_path / "a.tif", gaps=True).missing[..., 0] == EMPTY).all()
    tifffile.imwrite(tmp_path / "a.tif", HEIGHTS.astype(dtype), extratags=[tag])
    assert read_image(tmp_path / "a.tif").missing is None


@pytest.mark.parametrize(
    ("peak", "fault"),
    [(np.float64(1e200), "large"), (np.float64(1e-200), "faint"), (np.float32(3e38), "large")],
)
def test_extreme_values_are_refused(read, peak, fault):
    with pytest.raises(InputError, match=rf"from -\de.\d+ to \de.\d+, too {fault}.*Rescale"):
        read(np.linspace(-1, 1, 48, dtype=peak.dtype).reshape(6, 8) * peak)


@pytest.mark.parametrize("scale", [0, np.float32(1e30), np.float32(1e-30), np.float64(1e100)])
def test_other_magnitudes_are_kept(read, scale):
    np.testing.assert_array_equal(read(HEIGHTS * scale).pixels[..., 0], HEIGHTS * scale)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"truncate": True},
        {"volumetric": True, "tile": (2, 16, 16), "compression": "zlib"},
    ],
)
def test_a_stack_whose_planes_are_not_pages(tmp_path, options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK, **options)
    for number, plane in enumerate(STACK):
        picture = read_image(path, number)
        np.testing.assert_array_equal(picture.pixels[..., 0], plane)
        assert f"page {number} of 6" in picture.notes[0]
    with pytest.raises(InputError, match="6 page"):
        image_shape(path, 6)
    np.testing.assert_array_equal(read_scan(path, Selection(3)).data, STACK[:, 3:4])


def test_a_cut_off_imagej_stack_is_refused(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK, imagej=True, truncate=True)
    path.write_bytes(path.read_bytes()[: -STACK[0].nbytes])
    with pytest.raises(InputError, match=r"cut off.*only 5"):
        read_scan(path, Selection())


@pytest.mark.parametrize("channels", [1, 3])
def test_a_jpeg_of_12_bits(tmp_path, channels):
    path = tmp_path / "a.jpg"
    ramp = np.linspace(0, 4095, 24 * 40).astype(np.uint16).reshape(24, 40, 1).repeat(channels, 2)
    path.write_bytes(imagecodecs.jpeg8_encode(ramp.squeeze(), 100, bitspersample=12))
    np.testing.assert_allclose(read_image(path).pixels.astype(int), ramp, atol=3)
    assert image_shape(path) == ramp.shape
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="cut off"):
        read_image(path)


def test_a_picture_too_wide_for_jpeg(tmp_path):
    write_image(tmp_path / "a.jpg", np.zeros((1, 65_500), np.uint8))
    with pytest.raises(InputError, match=r"70,000 pixels a side.*65,500.*\.png"):
        write_image(tmp_path / "a.jpg", np.zeros((1, 70_000), np.uint8))


def test_an_array_that_may_be_no_picture_is_named(read):
    assert "volume" in read(np.ones((24, 24, 24))).notes[0]
    assert "list of points" in read(np.ones((500, 3))).notes[0]
    assert read(np.ones((24, 24, 3))).notes == read(np.ones((500, 40))).notes == []
    with pytest.raises(InputError, match="volume"):
        read(np.ones((10, 24, 24)))


def test_a_table_is_named(tmp_path):
    (tmp_path / "a.dat").write_text("x,y,z\n0.5,1,-2e-3\n1,2,3\n")
    with pytest.raises(InputError, match="looks like a table"):
        read_image(tmp_path / "a.dat")


def test_an_array_over_the_pixel_limit_is_refused_from_its_header(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (30_000, 30_000)}
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 30_000**2)  # it takes no room on the disk
    for reader in (image_shape, read_image):
        with pytest.raises(InputError, match="900,000,000 pixels"):
            reader(tmp_path / "a.npy")
