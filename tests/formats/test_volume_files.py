"""Volumes as other programs write them, and ours as other programs read them."""

import sys

import av
import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import inr_cli
from inr_cli import InputError
from inr_cli.formats.grid import Geometry, Volume
from inr_cli.formats.volumes import read_volume, write_volume

Z, Y, X = np.indices((5, 12, 16))
RAMP = (1000 + 40 * Z + 7 * Y + 3 * X + 30 * np.sin(X / 3)).astype(np.uint16)
AFFINE = np.array([[0, -2, 0.3, 11], [1.5, 0, 0, -20], [0, 0.2, 3, 5], [0, 0, 0, 1]])
TILTED = [1, 0, 0, 0, 0.8, 0.6]  # the directions of a row and of a column


def fit(path, **flags):
    return inr_cli.fit("volume", path, out=path.parent / "run", figure=False, steps=8, **flags)


def write_series(folder, heights=(0, 2, 4, 6, 8), uid="1.2.3", name="s"):
    """Named against their order."""
    folder.mkdir(exist_ok=True)
    for k, height in enumerate(heights):
        data = pydicom.Dataset()
        data.SOPClassUID, data.Modality = pydicom.uid.CTImageStorage, "CT"
        data.set_pixel_data(RAMP[k], "MONOCHROME2", 12)
        data.SeriesInstanceUID, data.PixelSpacing = uid, [0.5, 0.25]
        data.ImageOrientationPatient, data.ImagePositionPatient = TILTED, [-3, 4, 10 + height]
        data.RescaleSlope, data.RescaleIntercept = 1, -1024
        data.save_as(folder / f"{name}{9 - k}", enforce_file_format=True)
    return folder


def test_dicom_comes_back_in_hounsfield_units_at_the_patients_coordinates(tmp_path):
    run = fit(write_series(tmp_path / "series"), params=600)
    assert np.abs(np.load(run.folder / "reconstruction.npy") - (RAMP - 1024.0)).max() < 5
    image = nibabel.load(run.folder / "reconstruction.nii.gz")
    assert abs(image.get_fdata()[7, 3, 2] - (RAMP[2, 3, 7] - 1024.0)) < 5
    left, back, up = [-3, 4, 14] + 7 * 0.25 * np.array(TILTED[:3]) + 3 * 0.5 * np.array(TILTED[3:])
    np.testing.assert_allclose(image.affine @ [7, 3, 2, 1], [-left, -back, up, 1], atol=1e-5)
    assert run.report["geometry"]["value_unit"] == "HU"


def test_a_dicom_folder_must_be_one_even_series(tmp_path):
    write_series(tmp_path / "two")
    with pytest.raises(InputError, match="2 DICOM series"):
        read_volume(write_series(tmp_path / "two", (0, 1), "1.2.4", "t"))
    with pytest.raises(InputError, match="uneven gaps: 4 mm between s8 and s7"):
        read_volume(write_series(tmp_path / "gap", (0, 2, 6, 8)))
    with pytest.raises(InputError, match="same position"):
        read_volume(write_series(tmp_path / "twice", (0, 2, 2)))


def test_nifti_keeps_its_affine_and_its_time_step_also_when_enlarged(tmp_path):
    image = nibabel.Nifti1Image(np.stack([RAMP, RAMP + 50], -1).astype(np.int16), AFFINE)
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4] = 750
    nibabel.save(image, tmp_path / "a.nii.gz")
    run = fit(tmp_path / "a.nii.gz")
    back = nibabel.load(run.folder / "reconstruction.nii.gz")
    np.testing.assert_allclose(back.affine, AFFINE, atol=1e-6)
    assert back.shape == image.shape and back.get_data_dtype() == np.int16
    assert (back.header.get_zooms()[3], back.header.get_xyzt_units()) == (0.75, ("mm", "sec"))
    run.load().render_to(tmp_path / "b.nii", scale=3)
    large = nibabel.load(tmp_path / "b.nii")
    np.testing.assert_allclose(large.affine @ [4, 7, 10, 1], AFFINE @ [1, 2, 3, 1], atol=1e-5)
    assert np.abs(large.get_fdata()[1::3, 1::3, 1::3] - back.get_fdata()).max() <= 1


def test_nifti_integers_are_scaled_by_the_header(tmp_path):
    image = nibabel.Nifti1Image(RAMP.astype(np.int16), AFFINE)
    image.header.set_slope_inter(0.01, -3.5)
    nibabel.save(image, tmp_path / "a.nii")
    values = read_volume(tmp_path / "a.nii").values
    np.testing.assert_allclose(values[..., 0], 0.01 * RAMP - 3.5, atol=1e-5)


def test_a_mask_that_may_lie_elsewhere_is_refused(tmp_path):
    nibabel.save(nibabel.Nifti1Image(RAMP, AFFINE), tmp_path / "a.nii")
    nibabel.save(nibabel.Nifti1Image((X == 3).astype("u1"), np.eye(4)), tmp_path / "mask.nii")
    with pytest.raises(InputError, match="another affine"):
        fit(tmp_path / "a.nii", mask=tmp_path / "mask.nii")


def decoded(path):
    with av.open(str(path)) as container:
        rate = container.streams.video[0].average_rate
        return np.stack([f.to_ndarray(format="rgb24") for f in container.decode(video=0)]), rate


def test_a_video_keeps_its_colours_and_its_length_at_another_rate(tmp_path):
    frames = np.stack([40 + 30 * Z, 20 + 10 * Y, 200 - 8 * X], -1).astype(np.uint8)
    with av.open(str(tmp_path / "a.mkv"), "w") as out:
        stream = out.add_stream("ffv1", 10, width=16, height=12, pix_fmt="bgr0")
        for pixels in frames:
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        out.mux(stream.encode())
    run = fit(tmp_path / "a.mkv")
    back, rate = decoded(run.folder / "reconstruction.mp4")
    assert rate == 10 and np.abs(back.astype(int) - frames).mean() < 5
    run.load().render_to(tmp_path / "b.mp4", rate=20, size=(30, 21))
    back, rate = decoded(tmp_path / "b.mp4")
    assert rate == 20 and back.shape == (10, 21, 30, 3)
    assert abs(back[3, ..., 0].mean() - 85) < 4  # halfway between two frames


def test_an_imagej_stack_keeps_its_spacing_and_channels(tmp_path):
    said = {"axes": "ZCYX", "spacing": 3.0, "unit": "um"}
    stack = np.stack([RAMP, 2 * RAMP], 1)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(4, 2), metadata=said)
    volume = read_volume(tmp_path / "a.tif")
    assert (volume.array[..., 1] == 2 * RAMP).all() and volume.geometry.spacing == (3, 0.5, 0.25)
    write_volume(tmp_path / "b.tif", volume)
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert (file.asarray() == stack).all() and file.pages.first.resolution == (4, 2)
        assert said.items() - file.imagej_metadata.items() == {("axes", "ZCYX")}


@given(
    shape=st.lists(st.integers(2, 5), min_size=2, max_size=4),
    dtype=st.sampled_from(["u1", "i2", "f4", "f8"]),
    suffix=st.sampled_from([".npz", ".h5", ".tif"]),
)
def test_what_is_written_reads_back(tmp_path_factory, shape, dtype, suffix):
    array = np.random.default_rng(0).integers(0, 99, shape).astype(dtype)
    spacing = (2.0, 0.5, 4.0, 0.25)[: len(shape)]
    path = tmp_path_factory.mktemp("back") / f"a{suffix}"
    write_volume(path, Volume(array, Geometry.plain("npy", len(shape), spacing=spacing)))
    back = read_volume(path)
    assert back.array.dtype == dtype and np.array_equal(back.array, array)
    assert back.geometry.spacing == spacing


def test_netcdf_is_unpacked_and_its_fill_value_is_missing(tmp_path):
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["time"], file["sst"] = np.arange(5), np.where(X == 2, -32767, RAMP.astype("i2"))
        file["sst"].attrs.update(_FillValue=[-32767], scale_factor=0.01, add_offset=273, units="K")
    volume = read_volume(tmp_path / "a.nc")
    np.testing.assert_allclose(volume.array, np.where(X == 2, np.nan, 273 + RAMP / 100), 1e-6)
    assert volume.geometry.value_unit == "K"


def test_one_of_several_arrays_has_to_be_named(tmp_path):
    np.savez(tmp_path / "a.npz", u=X, v=Y)
    with pytest.raises(InputError, match=r"u \(5, 12, 16\), v .* --key"):
        read_volume(tmp_path / "a.npz")
    assert (read_volume(tmp_path / "a.npz", key="v").array == Y).all()


def test_slices_follow_their_numbers_and_none_may_be_lacking(tmp_path):
    for k, pixels in enumerate(RAMP, 8):
        Image.fromarray(pixels).save(tmp_path / f"z{k}.png")
    (tmp_path / "notes.txt").write_text("no slice")
    assert (read_volume(tmp_path).array == RAMP).all()
    (tmp_path / "z10.png").unlink()
    with pytest.raises(InputError, match=r"missing between .*z9.png and z11.png"):
        read_volume(tmp_path)


def test_a_geotiffs_no_data_cells_are_gaps_in_a_stack_and_in_slices(tmp_path):
    holed, tag = np.where(Z + X == 19, 0, RAMP), [(42113, "s", 0, "0", True)]
    tifffile.imwrite(tmp_path / "stack.tif", holed, extratags=tag)
    (tmp_path / "slices").mkdir()
    for k, pixels in enumerate(holed):
        tifffile.imwrite(tmp_path / "slices" / f"{k}.tif", pixels, extratags=tag)
    for name in ("stack.tif", "slices"):
        wanted = np.where(holed == 0, np.nan, RAMP)
        np.testing.assert_array_equal(read_volume(tmp_path / name).array, wanted)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.tif", "a.h5", "a.npz"])
def test_a_cut_off_file_is_refused(tmp_path, name):
    write_volume(tmp_path / name, Volume(RAMP, Geometry.plain("npy", 3)))
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(InputError, match="damaged or cut off"):
        read_volume(tmp_path / name)


def test_a_limit_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    nibabel.save(nibabel.Nifti1Image(RAMP, AFFINE), tmp_path / "a.nii")
    monkeypatch.setattr("inr_cli.formats.limits.VALUES", 900)
    with pytest.raises(InputError, match="960 values, and the limit is 900"):
        read_volume(tmp_path / "a.nii")
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(InputError, match="'medical' extra"):
        read_volume(tmp_path / "a.nii")
