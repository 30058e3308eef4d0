"""A file from each format's own library is fitted exactly, and that library reads our output.

Each reader here gives the values and the place of every sample. The result, a crop and a threefold
enlargement must have the input's values at the input's places.
"""

import re
from fractions import Fraction

import av
import h5py
import netCDF4
import nibabel
import numpy as np
import pydicom
import pytest
import rasterio
import tifffile
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

import inr_cli

seeds = given(seed=st.integers(0, 2**32 - 1))
few = settings(max_examples=6, phases=[Phase.generate])  # a seed does not shrink
METRES = {"nm": 1e-9, "µm": 1e-6, "um": 1e-6, "micron": 1e-6, "mm": 1e-3, "meter": 1, "m": 1}
SECONDS = {"ms": 1e-3, "msec": 1e-3, "s": 1, "sec": 1, "min": 60}


def levels(random, axes=3, dtype="i2"):
    shape = random.integers(5, 7, axes) if axes < 4 else (3, 5, 5, 6)
    return random.integers(20, 120, shape).astype(dtype)


def indices(shape):
    return np.moveaxis(np.indices(shape), 0, -1)


def same(found, wanted, tolerance):
    """Values and places. A missing value must have been filled."""
    assert found[0].shape == wanted[0].shape and np.isfinite(found[0]).all()
    known = ~np.isnan(wanted[0])
    np.testing.assert_allclose(found[0][known], wanted[0][known], rtol=0, atol=tolerance)
    extent = np.ptp(wanted[1].reshape(-1, wanted[1].shape[-1]), axis=0)
    assert (np.abs(found[1] - wanted[1]) <= 1e-4 * extent + 1e-6 * np.abs(wanted[1])).all()


def check(path, read, suffix, source=None, task="volume", share=1e-3):
    """`read` gives a file's values and places, in the order of the fitted axes."""
    source = source or read(path)
    shape, tolerance = source[1].shape[:-1], share * (np.nanmax(source[0]) - np.nanmin(source[0]))
    options = {"preset": "exact"} if task == "volume" else {}
    folder = path.parent / "run"
    run = inr_cli.fit(task, path, out=folder, figure=False, device="cpu", **options)
    same(read(folder / f"reconstruction{suffix}"), source, tolerance)
    assert run.report["written"]["psnr"] in (None, "inf") or run.report["written"]["psnr"] > 45
    model, out = run.load("cpu"), path.parent / f"render{suffix}"
    starts = [1 + k % 2 for k in range(len(shape))]
    lengths = [n - start for n, start in zip(shape, starts, strict=True)]
    box = [*starts, *lengths] if task == "volume" else [*starts[::-1], *lengths[::-1]]
    model.render_to(out, crop=box)
    part = tuple(slice(start, None) for start in starts)
    same(read(out), [each[part] for each in source], tolerance)
    model.render_to(out, scale=3)
    middles = tuple(slice(None) if x == "t" else slice(1, None, 3) for x in model.coordinates)
    same([each[middles] for each in read(out)], source, tolerance)
    return folder / f"reconstruction{suffix}"


def rigid(random):
    """With any turn, mirror, spacing and origin."""
    affine = np.eye(4)
    steps = random.uniform(0.3, 4, 3) * random.choice([-1, 1], 3)
    affine[:3, :3] = Rotation.random(random_state=random).as_matrix() * steps
    affine[:3, 3] = random.uniform(-100, 100, 3)
    return affine


def read_nifti(path):
    image = nibabel.load(path)
    header, index = image.header, indices(image.shape)
    length, time = header.get_xyzt_units()
    forms = [form for form, code in (header.get_sform(True), header.get_qform(True)) if code]
    places = [nibabel.affines.apply_affine(x, index[..., :3]) * METRES[length] for x in forms]
    if image.ndim == 4:
        places.append((header["toffset"] + index[..., 3:] * header["pixdim"][4]) * SECONDS[time])
    return image.get_fdata(), np.concatenate(places, -1)


@few
@seeds
def test_nifti(tmp_path_factory, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / "a.nii"
    kind = (nibabel.Nifti1Image, nibabel.Nifti2Image)[random.integers(2)]
    stored = levels(random, random.choice([3, 4]), random.choice(["i2", ">i2", "u1", "f4"]))
    if stored.dtype.kind == "f":
        stored[0, 1, 2] = np.nan
    image, sheared = kind(stored, None), rigid(random) + np.diag([0.2, 0.1, 0], 1)
    codes = [(1, 4), (2, 0), (0, 3)][random.integers(3)]
    image.set_qform(rigid(random), codes[0])
    image.set_sform(sheared, codes[1])
    image.header.set_slope_inter(*[(1, 0), (0.25, -7)][random.integers(2)])
    image.header.set_xyzt_units(random.choice(["mm", "micron"]), random.choice(["sec", "msec"]))
    image.header["pixdim"][4], image.header["toffset"] = random.uniform(1, 900, 2)
    image.header.set_intent("t test", (12,), "contrast")
    image.to_filename(path)
    header = nibabel.load(check(path, read_nifti, ".nii.gz")).header
    assert (header["qform_code"], header["sform_code"]) == codes
    assert header.get_intent() == ("t test", (12,), "contrast")


@few
@seeds
def test_dicom_as_nifti(tmp_path_factory, seed):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / "series"
    stored, affine = levels(random), rigid(random)
    steps = np.linalg.norm(affine[:3, :3], axis=0)
    across, down = affine[:3, :2].T / steps[:2, None]
    stride = steps[2] * np.cross(across, down) + random.choice([0, 0.5]) * down  # a tilted gantry
    slopes, padded = random.choice([1, 0.5], len(stored)), random.random() < 0.5
    stored[:, 0, 0] = -2000 if padded else 50
    folder.mkdir()
    for k, name in enumerate(random.permutation(len(stored))):
        data = pydicom.Dataset()
        data.SOPClassUID, data.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2"
        data.set_pixel_data(stored[k], "MONOCHROME2", 16)
        data.add_new("PixelPaddingValue", "SS", -2000)
        data.PixelSpacing = steps[1::-1].round(8).tolist()
        data.ImageOrientationPatient = np.r_[across, down].round(8).tolist()
        data.ImagePositionPatient = (affine[:3, 3] + k * stride).round(8).tolist()
        data.RescaleSlope, data.RescaleIntercept = slopes[k], -1024
        data.save_as(folder / f"{name}.dcm", enforce_file_format=True)
    values = stored * slopes[:, None, None] - 1024
    values[stored == -2000] = values[stored != -2000].min()
    left_back_up = affine[:3, 3] + indices(stored.shape) @ [stride, affine[:3, 1], affine[:3, 0]]

    def read(path):
        values, places = (each.swapaxes(0, 2) for each in read_nifti(path))
        np.testing.assert_allclose(places[..., -3:], places[..., :3], atol=1e-6)  # both forms
        return values, places[..., :3] * [-1e3, -1e3, 1e3]

    check(folder, read, ".nii.gz", (values, left_back_up))


def read_netcdf(path):
    with netCDF4.Dataset(path) as file:
        variable = file["sst"]
        assert (variable.units, file["time"].units) == ("K", "hours since 2001-02-03")
        assert file[variable.grid_mapping].earth_radius == 6371e3 and file.title == "A trial"
        axes = np.meshgrid(*(file[name][:] for name in variable.dimensions), indexing="ij")
        return variable[:].astype(float).filled(np.nan), np.stack(axes, -1).data


@few
@seeds
def test_netcdf(tmp_path_factory, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / "a.nc"
    stored, packed = levels(random), random.random() < 0.6
    kind = random.choice(["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
    with netCDF4.Dataset(path, "w", format=kind) as file:
        names = ["time", *random.permutation(["lat", "lon"])]
        for name, length in zip(names, stored.shape, strict=True):
            file.createDimension(name, length)
            steps = random.uniform(0.5, 2, random.choice([1, length])) * np.ones(length)
            places = 40 + random.choice([-1, 1]) * steps.cumsum()
            file.createVariable(name, random.choice(["f4", "f8"]), [name])[:] = places
        file.title, file["time"].units = "A trial", "hours since 2001-02-03"
        file.createVariable("crs", "i4").earth_radius = 6371e3
        sst = file.createVariable("sst", "i2" if packed else "f4", names, fill_value=-5)
        sst.setncatts({"units": "K", "grid_mapping": "crs"})
        stored[0, 1, 2], stored[2, 2, 2] = -5, 999
        sst[:] = stored
        sst.valid_max = sst.dtype.type(500)
        sst.setncatts({"scale_factor": 0.01, "add_offset": 273.15} if packed else {})
    check(path, read_netcdf, ".nc")


def read_imagej(path):
    """As ImageJ's Calibration does, with a pixel's centre at a half."""
    with tifffile.TiffFile(path) as file:
        said, series = file.imagej_metadata, file.series[0]
        values = said.get("c0", 0) + said.get("c1", 1) * series.asarray().astype(float)
        width, height = (1 / x for x in file.pages.first.resolution)
    assert series.axes == "ZYX"
    units = [METRES[said.get(f"{axis}unit", said["unit"])] for axis in "zyx"]
    origin = [said.get(f"{axis}origin", 0) for axis in "zyx"]
    pixels = indices(values.shape) + np.array([0, 0.5, 0.5]) - origin
    return values, pixels * [said["spacing"], height, width] * units


@few
@seeds
def test_imagej(tmp_path_factory, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / "a.tif"
    said = {"axes": "ZYX", "spacing": random.uniform(0.1, 300)}
    said |= {key: str(random.choice(["nm", "micron", "mm"])) for key in ("unit", "zunit")}
    said |= {f"{axis}origin": random.uniform(-9, 9) for axis in "zyx"}
    stored, (offset, scale) = levels(random, dtype="u2"), [(-32768, 1), (3, 0.25)][seed % 2]
    stored += np.uint16(32700 * (scale == 1))
    said |= {"cf": 0, "c0": float(offset), "c1": float(scale)}
    density = random.uniform(0.1, 20, 2)
    tifffile.imwrite(path, stored, imagej=True, resolution=density, metadata=said)
    check(path, read_imagej, ".tif")


@few
@seeds
def test_ome_as_imagej(tmp_path_factory, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / "a.ome.tif"
    stored, steps = levels(random, dtype="u2"), random.uniform(0.1, 300, 3)
    units, said = random.choice(["nm", "µm", "mm"], 3).tolist(), {"axes": "ZYX"}
    for axis, step, unit in zip("ZYX", steps.tolist(), units, strict=True):
        said |= {f"PhysicalSize{axis}": step, f"PhysicalSize{axis}Unit": unit}
    tifffile.imwrite(path, stored, metadata=said)
    places = (indices(stored.shape) + np.array([0, 0.5, 0.5])) * steps * [METRES[x] for x in units]
    check(path, read_imagej, ".tif", (stored.astype(float), places))


def read_geotiff(path):
    with rasterio.open(path) as file:
        assert file.crs.to_epsg() == 32633 and set(file.units) == {"m"}
        stored = np.moveaxis(file.read(masked=True).astype(float).filled(np.nan), 0, -1)
        rows, columns = np.indices(file.shape) + 0.5
        matrix = np.reshape(file.transform, (3, 3))[:2]
        return stored * file.scales + file.offsets, np.dstack([columns, rows, rows**0]) @ matrix.T


@pytest.mark.parametrize("task", ["image", "volume"])
@few
@seeds
def test_geotiff(tmp_path_factory, task, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / "a.tif"
    count, dtype = random.choice([1, 2, 4]), random.choice(["int16", "uint16", "float32"])
    stored = random.integers(20, 120, (count, 8, 10)).astype(dtype)
    stored[:, 3, 4] = 7
    turn = Rotation.from_euler("z", random.choice([0, 0, 0.4])).as_matrix()[:2, :2]
    (a, b), (d, e) = turn * random.uniform(1, 30, 2) * [1, random.choice([-1, -1, 1])]
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(a, b, 500, d, e, 420)}
    layout = {"interleave": random.choice(["pixel", "band"]), "compress": "deflate", "nodata": 7}
    with rasterio.open(path, "w", "GTiff", 10, 8, count, dtype=dtype, **place, **layout) as file:
        file.write(stored)
        file.update_tags(AREA_OR_POINT=random.choice(["Area", "Point"]))
        file.units = ["m"] * count
        if random.random() < 0.5:
            file.scales, file.offsets = random.uniform(0.5, 2, (2, count))
        file.build_overviews([2])
    check(path, read_geotiff, ".tif", task=task)


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
@settings(few, max_examples=3)
@seeds
def test_named_arrays(tmp_path_factory, suffix, seed):
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / f"a{suffix}"
    stored = levels(random, dtype=random.choice(["i2", "f8"]))
    grid = {"spacing": random.uniform(0.1, 9, 3), "origin": random.uniform(-9, 9, 3)}

    def read(path):
        with (h5py.File if suffix == ".h5" else np.load)(path) as file:
            said, values = file["u"].attrs if suffix == ".h5" else file, file["u"][()]
            assert suffix == ".npz" or list(said["spacing_unit"]) == ["s", "nm", "nm"]
            return values.astype(float), said["origin"] + indices(values.shape) * said["spacing"]

    if suffix == ".npz":
        np.savez(path, u=stored, **grid)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("u", data=stored).attrs.update(grid, spacing_unit=["s", "nm", "nm"])
    check(path, read, suffix)


@few
@seeds
def test_video(tmp_path_factory, seed):
    """A video has no origin, so a crop is checked by its values, and by the rate and the aspect."""
    random, path = np.random.default_rng(seed), tmp_path_factory.mktemp("a") / "a.mkv"
    layout = random.choice(["gray", "rgb24", "gray10le", "gbrp10le", "gbrp12le", "gray16le"]).item()
    bits = int((re.findall(r"(1\d)le", layout) or [8])[0])
    shape = (4, 6, 8, 3)[: 3 if "gray" in layout else 4]
    frames = random.integers(0, min(2**bits, 2000), shape).astype("u1" if bits == 8 else "u2")
    rate = Fraction(random.choice(["10", "25", "30000/1001"]))
    with av.open(str(path), "w") as out:
        stream = out.add_stream("ffv1", rate, width=8, height=6)
        stream.pix_fmt = layout.replace("rgb24", "bgr0")
        stream.codec_context.color_primaries, stream.codec_context.color_trc = 9, 16
        for pixels in frames:
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, layout)))
        out.mux(stream.encode())
    run = inr_cli.fit("volume", path, preset="exact", save=False, device="cpu")

    def rendered(**options):
        run.load("cpu").render_to(path.with_name("b.mkv"), **options)
        with av.open(str(path.with_name("b.mkv"))) as file:
            stream = file.streams.video[0]
            assert stream.average_rate == rate
            assert (stream.codec_context.color_primaries, stream.codec_context.color_trc) == (9, 16)
            return np.stack([frame.to_ndarray(format=layout) for frame in file.decode(stream)])

    np.testing.assert_array_equal(rendered(), frames)
    np.testing.assert_array_equal(rendered(crop=[1, 2, 1, 3, 4, 7]), frames[1:, 2:, 1:])
    np.testing.assert_array_equal(rendered(scale=3)[:, 1::3, 1::3], frames)


@few
@seeds
def test_a_pictures_size_on_paper(tmp_path_factory, seed):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("a")
    path, exif = folder / f"a{random.choice(['.png', '.tif'])}", Image.Exif()
    exif[274] = random.integers(1, 9).item()
    stored, density = random.integers(0, 256, (6, 9, 3), np.uint8), random.integers(50, 900, 2)
    Image.fromarray(stored).save(path, dpi=density.tolist(), exif=exif)
    turned = exif[274] > 4
    shown = {1: stored, 2: stored[:, ::-1], 3: stored[::-1, ::-1], 4: stored[::-1]}
    shown |= {5: stored.swapaxes(0, 1), 6: np.rot90(stored, -1), 8: np.rot90(stored)}
    shown[7] = shown[3].swapaxes(0, 1)
    run = inr_cli.fit("image", path, out=folder / "run", figure=False, device="cpu")
    run.load("cpu").render_to(folder / "large.png", scale=3)
    for factor, name in ((1, "run/reconstruction.png"), (3, "large.png")):
        with Image.open(folder / name) as image:
            pixels = np.asarray(image)[factor // 2 :: factor, factor // 2 :: factor]
            np.testing.assert_array_equal(pixels, shown[exif[274]])
            wanted = factor * (density[::-1] if turned else density)
            np.testing.assert_allclose(image.info["dpi"], wanted, rtol=1e-3)
