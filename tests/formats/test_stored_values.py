"""Measurements keep their stored values, however a TIFF says that they are shown."""

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import inr_cli
from inr_cli.errors import InputError
from inr_cli.formats.images import image_shape, read_image
from inr_cli.formats.links import linked_files
from inr_cli.formats.masks import read_mask
from inr_cli.formats.volumes import read_volume, write_volume

RAMP = np.arange(480).reshape(6, 8, 10)
MARKED = RAMP % 60 == 7
CLASSES = np.uint8([11, 41, 82])[RAMP[:1] % 10 // 4]
TABLE = {11: (0, 0, 255, 255), 41: (0, 128, 0, 255), 82: (200, 100, 0, 255)}


def geotiff(path, bands, table=None, tags=None, mask=None, **options):
    place = {"crs": "EPSG:5070", "transform": rasterio.Affine(30, 0, 1e6, 0, -30, 2e5)}
    shape = bands.shape[::-1]
    with rasterio.open(path, "w", "GTiff", *shape, dtype=bands.dtype, **place, **options) as file:
        file.write(bands)
        file.update_tags(**tags or {})
        if table:
            file.write_colormap(1, table)
        if mask is not None:
            file.write_mask(mask)
    return path


def by_gdal(path):
    with rasterio.open(path) as file:
        return np.moveaxis(file.read(masked=True).astype(float).filled(np.nan), 0, -1)


@pytest.mark.parametrize(
    ("stored", "options", "inverted"),
    [
        (MARKED, {}, True),
        (RAMP.astype("u2"), {"photometric": "miniswhite"}, True),
        ((RAMP % 16).astype("u1"), {"bitspersample": 4}, False),
    ],
)
def test_a_stack_and_a_folder_keep_their_levels(tmp_path, stored, options, inverted):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    (tmp_path / "slices").mkdir()
    for k, plane in enumerate(stored):
        tifffile.imwrite(tmp_path / f"slices/{k}.tif", plane, **options)
    for name in ("a.tif", "slices"):
        volume = read_volume(tmp_path / name)
        np.testing.assert_array_equal(volume.array, stored)
        assert volume.geometry.inverted == inverted
        write_volume(tmp_path / "b.tif", volume)
        with tifffile.TiffFile(tmp_path / "b.tif") as file:
            np.testing.assert_array_equal(file.asarray(), stored)
            assert (file.pages.first.photometric.name == "MINISWHITE") == inverted


def test_slices_must_agree_on_which_end_is_white(tmp_path):
    for k, kind in enumerate(["minisblack", "miniswhite"]):
        tifffile.imwrite(tmp_path / f"{k}.tif", RAMP[k].astype("u1"), photometric=kind)
    with pytest.raises(InputError, match="zero as white"):
        read_volume(tmp_path)


@pytest.mark.parametrize("metadata", [{}, None])
@pytest.mark.parametrize(("task", "part"), [("volume", ...), ("image", 0)])
def test_true_marks_a_missing_value(tmp_path, task, part, metadata):
    tifffile.imwrite(mask := tmp_path / "mask.tif", MARKED[part], metadata=metadata)
    run = inr_cli.fit(task, np.sin(RAMP[part] / 40), mask=mask, steps=1, save=False, device="cpu")
    assert run.report["restoration"]["missing"] == MARKED[part].sum()


def test_white_marks_in_a_painted_mask_whose_zero_is_white(tmp_path):
    Image.fromarray(MARKED[0]).save(path := tmp_path / "mask.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(tifffile.imread(path), ~MARKED[0])
    np.testing.assert_array_equal(read_mask(path), MARKED[0])


@pytest.mark.parametrize(
    ("bands", "options"),
    [
        (CLASSES, {"table": TABLE}),
        (CLASSES, {"table": TABLE, "photometric": "PALETTE"}),
        (CLASSES.astype("u2"), {"table": TABLE, "photometric": "PALETTE"}),
        (CLASSES, {"photometric": "MINISWHITE"}),
        (CLASSES % 2, {"nbits": 1}),
        (CLASSES % 4, {"nbits": 2}),
    ],
)
def test_a_map_keeps_its_values(tmp_path, bands, options):
    path = geotiff(tmp_path / "a.tif", bands, **options)
    np.testing.assert_array_equal(read_volume(path).values, by_gdal(path))
    np.testing.assert_array_equal(read_image(path).pixels, by_gdal(path))
    assert image_shape(path) == (8, 10, 1)


@pytest.mark.parametrize("kind", ["PALETTE", "MINISBLACK"])
@pytest.mark.parametrize(("task", "nodata"), [("image", None), ("volume", None), ("volume", 255)])
def test_land_cover_comes_back_with_its_colour_table(tmp_path, task, nodata, kind):
    bands = CLASSES.copy()
    bands[0, 0, 0] = nodata or 11
    path = geotiff(tmp_path / "a.tif", bands, TABLE, nodata=nodata, photometric=kind)
    run = inr_cli.fit(task, path, out=tmp_path / "run", figure=False, device="cpu")
    with rasterio.open(run.folder / "reconstruction.tif") as file:
        np.testing.assert_array_equal(file.read().ravel()[1:], CLASSES.ravel()[1:])
        assert {k: file.colormap(1)[k] for k in TABLE} == TABLE
    assert ("read as numbers" in str(run.report["warnings"])) == (task == "image")


def test_values_between_classes_lose_the_table_with_a_warning(tmp_path):
    volume = read_volume(geotiff(tmp_path / "a.tif", CLASSES, TABLE))
    volume.array = volume.array + np.float32(0.5)
    assert "colour table" in str(write_volume(tmp_path / "b.tif", volume))
    np.testing.assert_array_equal(by_gdal(tmp_path / "b.tif"), volume.values)


@pytest.mark.parametrize("count", [2, 3])
def test_no_data_in_one_band(tmp_path, count):
    bands = (RAMP[:count] + 1).astype("u1")
    bands[1, :2] = 0
    path = geotiff(tmp_path / "a.tif", bands, nodata=0, photometric="MINISBLACK")
    assert np.isnan(by_gdal(path)).sum() == 20
    np.testing.assert_array_equal(read_volume(path).array, by_gdal(path))


def test_in_rgb_only_a_whole_pixel_is_no_data(tmp_path):
    bands = (RAMP[:3] + 1).astype("u1")
    bands[1, :2] = bands[:, 5, 5] = 0
    assert np.isnan(read_volume(geotiff(tmp_path / "a.tif", bands, nodata=0)).array).sum() == 3


def test_a_mask_file_is_applied_and_is_no_slice(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        paths = [geotiff(tmp_path / f"{k}.tif", CLASSES, mask=~MARKED[k]) for k in range(2)]
    assert linked_files(paths[0]) == [tmp_path / "0.tif.msk"]
    np.testing.assert_array_equal(read_volume(paths[0]).values, by_gdal(paths[0]))
    np.testing.assert_array_equal(np.isnan(read_volume(tmp_path).array), MARKED[:2])
    tifffile.imwrite(tmp_path / "0.tif.msk", CLASSES[0, :4])
    with pytest.raises(InputError, match="another size"):
        read_volume(paths[0])


def test_a_folder_keeps_only_the_metadata_of_all_its_slices(tmp_path):
    (folder := tmp_path / "maps").mkdir()
    for k in range(3):
        geotiff(folder / f"{k}.tif", CLASSES + k, tags={"DATE": f"day {k}", "SENSOR": "A"})
    volume = read_volume(folder)
    write_volume(tmp_path / "a.tif", volume)
    with rasterio.open(tmp_path / "a.tif") as file:
        assert file.tags()["SENSOR"] == "A" and "DATE" not in file.tags()
    assert "DATE" in str(volume.notes)
