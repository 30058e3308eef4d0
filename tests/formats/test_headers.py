"""Tags that are odd or absent, and those that must follow a new grid."""

import struct

import av
import h5py
import netCDF4
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile

import inr_cli
from inr_cli.errors import InputError
from inr_cli.formats import video
from inr_cli.formats.volumes import read_volume, write_volume

RAMP = np.arange(400, dtype="f4").reshape(5, 8, 10)


def netcdf(path, stored=RAMP, coordinates=None, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        names = ("time", "y", "x")
        for name, length in zip(names, stored.shape, strict=True):
            file.createDimension(name, length)
        for name, (places, said) in (coordinates or {}).items():
            file.createVariable(name, places.dtype, [name])[:] = places
            file[name].setncatts(said)
        file.createVariable("u", stored.dtype, names)[:] = stored
        file["u"].setncatts(attributes)
    return path


def fitted(path):
    options = {"steps": 1, "figure": False, "device": "cpu"}
    run = inr_cli.fit("volume", path, out=path.parent / "run", **options)
    return run.load("cpu"), run.folder / "reconstruction.nc"


def coordinate(path, name):
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        return file[name][...].tolist()


def is_read_and_named(path, tag):
    volume = read_volume(path)
    np.testing.assert_array_equal(volume.array, RAMP)
    return tag in str(volume.notes)


@pytest.mark.parametrize(
    "said",
    [
        {"missing_value": "none"},
        {"valid_range": "0 to 1000"},
        {"valid_range": [1000.0, 0.0]},
        {"valid_range": [5.0]},
        {"valid_min": 9.0, "valid_max": 1.0},
        {"scale_factor": "none"},
        {"scale_factor": [2, 4, 4]},
        {"scale_factor": 0.0},
    ],
)
def test_an_odd_attribute(tmp_path, said):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", data=RAMP).attrs.update(said)
    for path in (tmp_path / "a.h5", netcdf(tmp_path / "a.nc", **said)):
        assert is_read_and_named(path, next(iter(said)))


@pytest.mark.parametrize(
    ("tag", "offset", "patch"),
    [
        ("qform", 252, struct.pack("<hh3f", 1, 1, 0.8, 0.8, 0)),
        ("qform", 252, struct.pack("<hh3f", 1, 1, np.nan, 0, 0)),
        ("qform", 252, struct.pack("<hh3f", 1, 0, 0.8, 0.8, 0)),
        ("sform", 280, struct.pack("<f", np.nan)),
        ("xyzt_units", 123, b"\7"),
    ],
)
def test_an_odd_nifti_field(tmp_path, tag, offset, patch):
    affine = np.diag([2.0, 3, 4, 1])
    data = bytearray(nibabel.Nifti1Image(RAMP, affine).to_bytes())
    data[offset : offset + len(patch)] = patch
    (path := tmp_path / "a.nii").write_bytes(data)
    assert is_read_and_named(path, tag)
    write_volume(tmp_path / "b.nii", read_volume(path))
    sform, code = nibabel.load(tmp_path / "b.nii").header.get_sform(True)
    assert np.array_equal(sform, affine) if data[254] and tag != "sform" else code == 0


def gdal(items):
    return {"extratags": [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)]}


@pytest.mark.parametrize(
    ("tag", "options"),
    [
        ("GDAL_METADATA", gdal('<Item name="a">R&D</Item>')),
        ("scale", gdal('<Item name="SCALE" sample="0" role="scale">none</Item>')),
        ("GDAL_NODATA", {"extratags": [(42113, "s", 0, "none", True)]}),
        ("ModelTransformationTag", {"extratags": [(34264, "d", 3, (1, 2, 3), True)]}),
        ("xorigin", {"metadata": {"xorigin": "left"}}),
        ("spacing", {"imagej": True, "metadata": {"axes": "ZYX", "spacing": "nan"}}),
        ("PhysicalSizeX", {"ome": True, "metadata": {"axes": "ZYX", "PhysicalSizeX": "n/a"}}),
    ],
)
def test_an_odd_tiff_tag(tmp_path, tag, options):
    tifffile.imwrite(tmp_path / "a.tif", RAMP, **options)
    assert is_read_and_named(tmp_path / "a.tif", tag)


def test_an_odd_tag_of_a_later_slice(tmp_path):
    for k, plane in enumerate(RAMP):
        tifffile.imwrite(tmp_path / f"{k}.tif", plane, metadata={"xorigin": "left"} if k else {})
    (note,) = read_volume(tmp_path).notes
    assert note.startswith("1.tif: Its xorigin")


def test_a_scale_in_malformed_metadata_is_never_passed_over(tmp_path):
    path, scale = tmp_path / "a.tif", '<Item name="SCALE" sample="0" role="scale">2'
    tifffile.imwrite(path, RAMP, **gdal(f'<Item name="a">R&D <</Item>{scale}</Item>'))
    np.testing.assert_array_equal(read_volume(path).array, 2 * RAMP)
    tifffile.imwrite(path, RAMP, **gdal(scale))
    with pytest.raises(InputError, match="GDAL_METADATA"):
        read_volume(path)


def test_float_bounds_on_packed_integers_are_stored_levels(tmp_path):
    packing = {"scale_factor": 0.01, "add_offset": -50.0, "valid_range": [0.0, 30000.0]}
    path = netcdf(tmp_path / "a.nc", (80 * RAMP).astype("i2"), **packing)
    with netCDF4.Dataset(path) as file:
        wanted = file["u"][:].filled(np.nan)
    assert np.isnan(wanted).sum() == 24
    np.testing.assert_allclose(read_volume(path).array, wanted, atol=1e-4)


def test_bounds_with_fractions_are_in_real_units(tmp_path):
    path = netcdf(tmp_path / "a.nc", RAMP.astype("i2"), scale_factor=0.5, valid_max=300.25)
    assert not np.isnan((volume := read_volume(path)).array).any()
    assert "real units" in str(volume.notes)


def test_coordinates_beyond_their_valid_range_are_kept(tmp_path):
    places, said = 36.0 * np.arange(10), {"units": "degrees_east", "valid_range": [-180.0, 180]}
    path = netcdf(tmp_path / "a.nc", coordinates={"x": (places, said)})
    assert coordinate(fitted(path)[1], "x") == places.tolist()


@pytest.mark.parametrize(("west", "step"), [(0, 2), (-180, 2), (0, -2)])
def test_longitudes_that_wrap(tmp_path, west, step):
    def wrapped(indices):
        return (0.1 + step * (indices - 5)) % 360 + west

    places = wrapped(np.arange(10))
    path = netcdf(tmp_path / "a.nc", coordinates={"x": (places, {"units": "degrees_east"})})
    model, result = fitted(path)
    assert coordinate(result, "x") == places.tolist()
    model.render_to(out := tmp_path / "b.nc", scale=2)
    np.testing.assert_allclose(coordinate(out, "x"), wrapped(np.arange(20) / 2 - 0.25), atol=1e-9)


@pytest.mark.parametrize("step", [3, 1_000_001, 10**16 + 1])
def test_times_in_nanoseconds_are_exact(tmp_path, step):
    times = 1_700_000_000_123_456_789 + step * np.arange(5)
    said = {"units": "nanoseconds since 1970-01-01"}
    model, result = fitted(netcdf(tmp_path / "a.nc", coordinates={"time": (times, said)}))
    assert coordinate(result, "time") == times.tolist()
    model.render_to(out := tmp_path / "b.nc", crop=[2, 0, 0, 3, 8, 10])
    assert coordinate(out, "time") == times[2:].tolist()
    model.render_to(out, slice={"t": 3})
    assert coordinate(out, "time") == times[3].item()


@pytest.mark.parametrize("rows", [1, -1])
def test_the_stated_extent_follows_a_crop_or_goes(tmp_path, rows):
    axes = {"y": (5e6 - 30 * np.arange(8))[::rows], "x": 4e5 + 30 * np.arange(10)}
    said = {
        k: (x, {"units": "m", "standard_name": f"projection_{k}_coordinate"})
        for k, x in axes.items()
    }
    path = netcdf(tmp_path / "a.nc", coordinates=said, grid_mapping="crs")
    with netCDF4.Dataset(path, "a") as file:
        file.setncatts({"geospatial_lat_min": 45.0, "title": "A trial"})
        file.createVariable("crs", "i4").GeoTransform = "399985 30 0 5000015 0 -30"
    model, result = fitted(path)
    with netCDF4.Dataset(result) as file:
        assert file.geospatial_lat_min == 45 and file["crs"].GeoTransform.startswith("399985 ")
    model.render_to(out := tmp_path / "b.nc", crop=[0, 1, 3, 5, 4, 4], scale=2)
    with netCDF4.Dataset(out) as file, rasterio.open(out) as by_gdal:
        assert file.ncattrs() == ["title"]
        stated = list(map(float, file["crs"].GeoTransform.split()))
        assert stated == pytest.approx(by_gdal.transform.to_gdal(), abs=1e-6)
        assert stated[:2] == [400075, 15]
    model.render_to(out, slice={"y": 2})
    with netCDF4.Dataset(out) as file:
        assert not file["crs"].ncattrs()


def test_imagej_leaves_out_a_spacing_of_1(tmp_path):
    said = {"axes": "ZYX", "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", RAMP, imagej=True, resolution=(2, 4), metadata=said)
    write_volume(tmp_path / "a.nii", read_volume(tmp_path / "a.tif"))
    header = nibabel.load(tmp_path / "a.nii").header
    assert header.get_zooms() == (0.5, 0.25, 1) and header.get_xyzt_units()[0] == "micron"


def test_unwritten_chunks_are_named_with_their_fill_value(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("u", RAMP.shape, "f4", chunks=(1, 8, 10), fillvalue=-1)[:3] = RAMP[:3]
    (note,) = read_volume(tmp_path / "a.h5").notes
    assert note.startswith("40%") and note.endswith("the fill value -1.")


@pytest.mark.parametrize(("layout", "matrix"), [("yuv420p", 2), ("bgr0", 6)])
def test_a_video_gains_a_matrix_only_if_it_was_rgb(tmp_path, layout, matrix):
    frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), (200, 60, 30), "u1"), "rgb24")
    with av.open(str(tmp_path / "a.mkv"), "w") as out:
        stream = out.add_stream("ffv1", 25, width=16, height=16, pix_fmt=layout)
        out.mux([*stream.encode(frame), *stream.encode()])
    video.write(tmp_path / "b.mp4", source := read_volume(tmp_path / "a.mkv"))
    with av.open(str(tmp_path / "b.mp4")) as file:
        written = next(file.decode(video=0))
    assert written.colorspace == matrix
    np.testing.assert_allclose(written.to_ndarray(format="rgb24"), source.array[0], atol=3)
