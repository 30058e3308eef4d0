"""TIFF stacks, maps, NIfTI headers and video: what their tags mean."""

import av
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile

import inr_cli
from inr_cli import InputError
from inr_cli.formats.images import read_image
from inr_cli.formats.links import linked_files
from inr_cli.formats.volumes import read_volume, write_volume

RAMP = (1000 + 50 * np.indices((5, 8, 16)).sum(0)).astype("u2")


def fit(path, **flags):
    return inr_cli.fit("volume", path, out=path.parent / "run", figure=False, **flags)


def test_imagejs_signed_calibration_applies_to_volumes_and_pictures(tmp_path):
    said = {"axes": "ZYX", "cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite(tmp_path / "a.tif", RAMP + 31000, imagej=True, metadata=said)
    wanted = RAMP.astype(int) + 31000 - 32768
    np.testing.assert_array_equal(read_volume(tmp_path / "a.tif").array, wanted)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif", 2).pixels[..., 0], wanted[2])
    tifffile.imwrite(tmp_path / "b.tif", RAMP, imagej=True, metadata=said | {"cf": 7})
    with pytest.raises(InputError, match="ImageJ's function 7"):
        read_volume(tmp_path / "b.tif")


def test_slices_before_frames_come_back_as_slices_in_their_own_units(tmp_path):
    said = {"axes": "ZTYX", "PhysicalSizeZ": 300.0, "PhysicalSizeZUnit": "nm", "PhysicalSizeX": 0.1}
    said |= {"PhysicalSizeY": 0.1, "TimeIncrement": 50.0, "TimeIncrementUnit": "ms"}
    stored = np.stack([RAMP, RAMP + 900], 1)
    tifffile.imwrite(tmp_path / "a.ome.tif", stored, metadata=said)
    run = fit(tmp_path / "a.ome.tif", preset="exact")
    with tifffile.TiffFile(run.folder / "reconstruction.tif") as file:
        tags, values = file.imagej_metadata, file.asarray()
    assert np.abs(values - stored.swapaxes(0, 1).astype(int)).max() == 0
    assert [tags[x] for x in ("spacing", "zunit", "finterval", "tunit")] == [300, "nm", 50, "ms"]
    assert run.report["written"]["exact"]


def test_an_ome_tiff_that_lacks_planes_or_a_file_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", RAMP, metadata={"axes": "ZYX"})
    xml = tifffile.tiffcomment(tmp_path / "a.ome.tif")
    plain = {"metadata": None, "ome": False, "photometric": "minisblack"}
    tifffile.imwrite(tmp_path / "b.tif", RAMP[:3], description=xml.encode(), **plain)
    with pytest.raises(InputError, match="lacks 2 of its 5 planes"):
        read_volume(tmp_path / "b.tif")
    rest = '<TiffData FirstZ="3" IFD="0" PlaneCount="2"><UUID FileName="d.tif">d</UUID></TiffData>'
    xml = xml.replace('PlaneCount="5"/>', f'PlaneCount="3"/>{rest}')
    tifffile.imwrite(tmp_path / "c.tif", RAMP[:3], description=xml.encode(), **plain)
    with pytest.raises(InputError, match=r"d\.tif, which is missing"):
        read_volume(tmp_path / "c.tif")
    tifffile.imwrite(tmp_path / "d.tif", RAMP[3:], **plain)
    np.testing.assert_array_equal(read_volume(tmp_path / "c.tif").array, RAMP)
    assert linked_files(tmp_path / "c.tif") == [tmp_path / "d.tif"]


def test_a_palette_colours_a_plain_stack_and_only_displays_imagejs(tmp_path):
    stored, colours = (RAMP % 251).astype("u1"), np.random.default_rng(0).integers(0, 256, (3, 256))
    table = (257 * colours).astype("u2")
    tifffile.imwrite(tmp_path / "a.tif", stored, colormap=table, metadata=None)
    np.testing.assert_array_equal(read_volume(tmp_path / "a.tif").array, colours.T[stored])
    tifffile.imwrite(
        tmp_path / "b.tif", stored, colormap=table, imagej=True, metadata={"axes": "ZYX"}
    )
    np.testing.assert_array_equal(read_volume(tmp_path / "b.tif").array, stored)


def write_map(path, values, east=5e5):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, east, 0, -30, 42e5)}
    with rasterio.open(path, "w", "GTiff", 16, 8, 1, dtype=values.dtype, **place) as file:
        file.write(values, 1)
        file.write_mask(values != 1100)
        file.build_overviews([2, 4])


def test_a_folder_of_maps_with_overviews_and_masks_keeps_its_place(tmp_path):
    (tmp_path / "in").mkdir()
    for day, values in zip(("01-30", "01-31", "02-01", "02-02", "02-03"), RAMP, strict=True):
        write_map(tmp_path / "in" / f"ndvi_2020-{day}.tif", values)
    wanted = np.where(RAMP == 1100, np.nan, RAMP)
    np.testing.assert_array_equal(read_volume(tmp_path / "in").array, wanted)
    run = fit(tmp_path / "in", steps=3)
    with rasterio.open(run.folder / "reconstruction.tif") as file:
        assert file.crs.to_epsg() == 32633 and file.xy(1, 2) == (500075, 4199955)
    model = run.load()
    model.render_to(tmp_path / "side.tif", slice={"y": 3})
    assert "does not record the georeferencing" in str(model.compute.warnings())
    write_map(tmp_path / "in" / "ndvi_2020-02-04.tif", RAMP[0], east=6e5)
    with pytest.raises(InputError, match=r"02-04\.tif lies elsewhere"):
        read_volume(tmp_path / "in")


def test_a_map_that_is_shrunk_or_enlarged_covers_the_same_ground(tmp_path):
    write_map(tmp_path / "a.tif", RAMP[3])
    for name, flags in {"small": {"max_side": 8}, "large": {"upscale": 2}}.items():
        inr_cli.fit(
            "image", tmp_path / "a.tif", out=tmp_path / name, figure=False, steps=2, **flags
        )
        with rasterio.open(tmp_path / name / "reconstruction.tif") as file:
            assert file.width != 16 and tuple(file.bounds) == (5e5, 42e5 - 240, 5e5 + 480, 42e5)


def test_nifti_claims_no_orientation_that_it_was_not_given(tmp_path):
    nibabel.Nifti1Image(RAMP, None).to_filename(tmp_path / "a.nii")
    np.save(tmp_path / "a.npy", RAMP)
    for name in ("a.nii", "a.npy"):
        write_volume(tmp_path / "b.nii", read_volume(tmp_path / name))
        header = nibabel.load(tmp_path / "b.nii").header
        assert (header["qform_code"], header["sform_code"]) == (0, 0)


@pytest.mark.parametrize("kind", ["vectors", "colours"])
def test_nifti_keeps_its_layout_of_channels(tmp_path, kind):
    stored = np.stack([RAMP, RAMP // 2, RAMP // 3], -1)[:, :, :, None].astype("f4")
    if kind == "colours":
        stored = stored.astype("u2").astype("u1").view([(x, "u1") for x in "RGB"])[..., 0, 0]
    image = nibabel.Nifti1Image(stored, np.diag([-2, 2, 3, 1]))
    image.header.set_intent("vector" if kind == "vectors" else "none")
    image.to_filename(tmp_path / "a.nii")
    write_volume(tmp_path / "b.nii", read_volume(tmp_path / "a.nii"))
    back = nibabel.load(tmp_path / "b.nii")
    assert back.header.get_intent() == image.header.get_intent() and back.shape == stored.shape
    assert (np.asarray(back.dataobj) == stored).all() and (back.affine == image.affine).all()


def test_a_nifti_slice_keeps_its_place_in_both_forms(tmp_path):
    affine = np.array([[0, -2, 0, 11], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(RAMP, affine)
    image.set_qform(affine, 1)
    image.to_filename(tmp_path / "a.nii")
    fit(tmp_path / "a.nii", steps=1).load().render_to(tmp_path / "b.nii", slice={"j": 3})
    header = nibabel.load(tmp_path / "b.nii").header
    for form in (header.get_sform(), header.get_qform()):
        np.testing.assert_allclose(form @ [2, 7, 1, 1], affine @ [2, 4, 7, 1], atol=1e-5)


def write_video(path, frames, layout, codec="libx264", prepare=lambda stream: None):
    with av.open(str(path), "w") as out:
        stream = out.add_stream(codec, 25, {"qp": "0"} if codec == "libx264" else {})
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = layout
        prepare(stream)
        for pixels in frames:
            out.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, layout)))
        out.mux(stream.encode())
    return path


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_the_whole_display_matrix_is_applied(tmp_path, turns, mirrored):
    frames = np.random.default_rng(0).integers(0, 256, (2, 16, 32), np.uint8)
    plain = read_volume(write_video(tmp_path / "a.mov", frames, "gray", "png")).array

    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)  # anticlockwise, and then flipped

    found = read_volume(write_video(tmp_path / "b.mov", frames, "gray", "png", prepare)).array
    np.testing.assert_array_equal(plain, frames)
    np.testing.assert_array_equal(found, np.rot90(frames, turns, (1, 2))[..., :: 1 - 2 * mirrored])


def test_a_16_bit_video_comes_back_at_its_depth(tmp_path):
    run = fit(write_video(tmp_path / "a.mkv", RAMP, "gray16le", "ffv1"), preset="exact")
    with av.open(str(run.folder / "reconstruction.mkv")) as file:
        np.testing.assert_array_equal([x.to_ndarray() for x in file.decode(video=0)], RAMP)


@pytest.mark.parametrize(("matrix", "red", "blue"), [(9, 0.2627, 0.0593), (1, 0.2126, 0.0722)])
def test_hdr_keeps_its_10_bits_its_colours_and_its_tags(tmp_path, matrix, red, blue):
    """Against the matrix as ITU-R defines it."""
    rgb = np.array([0.7, 0.3, 0.5])
    luma = rgb @ [red, 1 - red - blue, blue]
    chroma = 512 + 448 * (rgb[[2, 0]] - luma) / [1 - blue, 1 - red]
    planes = np.rint([64 + 876 * luma, *chroma]).astype("u2")
    with av.open(str(tmp_path / "a.mp4"), "w") as out:
        stream = out.add_stream("libx264", 25, {"qp": "0"}, width=32, height=32)
        stream.pix_fmt, codec = "yuv420p10le", stream.codec_context
        codec.color_primaries, codec.color_trc, codec.colorspace = 9, 18, matrix
        frame = av.VideoFrame(32, 32, "yuv420p10le")
        for plane, level in zip(frame.planes, planes, strict=True):
            plane.update(np.full(plane.buffer_size // 2, level, "<u2"))
        out.mux([*stream.encode(frame), *stream.encode()])
    run = fit(tmp_path / "a.mp4", steps=4)
    assert np.abs(np.load(run.folder / "reconstruction.npy") - 1023 * rgb).max() < 4
    with av.open(str(run.folder / "reconstruction.mp4")) as file:
        frame = next(file.decode(video=0))
    assert (frame.color_primaries, frame.color_trc, frame.colorspace) == (9, 18, matrix)
    found = [np.frombuffer(plane, "<u2")[0] for plane in frame.planes]
    assert frame.format.name == "yuv420p10le" and np.abs(found - planes.astype(int)).max() < 4


def test_a_matroska_file_that_is_cut_off_says_how_much_is_left(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (50, 32, 32), np.uint8)
    path = write_video(tmp_path / "a.mkv", frames, "gray", "ffv1")
    assert read_volume(path).notes == []
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "of its 2 s could be read" in read_volume(path).notes[0]
