"""What DICOM's tags say of a value or a place, and the samples that pydicom and nibabel ship."""

import gzip
import warnings
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import pixels, uid

import inr_cli
from inr_cli import InputError
from inr_cli.formats.volumes import read_volume, write_volume

RAMP = (100 + np.indices((4, 6, 8)).sum(0)).astype("u2")
AXIAL = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [2, 3]}


def item(**tags):
    data = pydicom.Dataset()
    data.update(tags)
    return data


def write(path, stored=RAMP, **tags):
    data = item(SOPClassUID=uid.CTImageStorage, SeriesInstanceUID="1.2")
    data.set_pixel_data(stored, "MONOCHROME2", 8 * stored.itemsize)
    data.update(tags)
    data.save_as(path, enforce_file_format=True)
    return path


def series(folder, names="{}.dcm", **tags):
    for k, stored in enumerate(RAMP):
        write(
            folder / names.format(k), stored, **AXIAL | {"ImagePositionPatient": [0, 0, k]} | tags
        )
    return folder


def as_nifti(path):
    write_volume(path.parent / "out.nii", read_volume(path))
    return nibabel.load(path.parent / "out.nii")


def test_a_palette_is_applied(tmp_path):
    table, tags = np.random.default_rng(0).integers(0, 2**16, (3, 256)).astype("<u2"), {}
    for colour, entries in zip(("Red", "Green", "Blue"), table, strict=True):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = entries.tobytes()
    path = write(
        tmp_path / "a", RAMP.astype("u1"), PhotometricInterpretation="PALETTE COLOR", **tags
    )
    np.testing.assert_array_equal(read_volume(path).array, table.T[RAMP])


@pytest.mark.parametrize(("kind", "value"), [("SS", -2000), ("US", 2**16 - 2000)])
def test_a_range_of_padding_is_background_whatever_its_sign_is_written_as(tmp_path, kind, value):
    stored = RAMP.astype("i2")
    stored[0, 0, :3] = -2000, -1995, -1989
    data = pydicom.dcmread(write(tmp_path / "a", stored, RescaleSlope=2, RescaleIntercept=-10))
    data.add_new("PixelPaddingValue", kind, value)
    data.add_new("PixelPaddingRangeLimit", kind, value + 10)
    data.save_as(tmp_path / "a")
    wanted = 2 * stored.clip(min=-1989) - 10
    np.testing.assert_array_equal(read_volume(tmp_path / "a").array, wanted)


def test_monochrome1_keeps_its_values_and_is_shown_with_the_lowest_white(tmp_path):
    path = write(tmp_path / "a", 50 * RAMP[0], PhotometricInterpretation="MONOCHROME1")
    run = inr_cli.fit("volume", path, out=tmp_path / "run", figure=False, preset="exact")
    assert np.abs(np.load(run.folder / "reconstruction.npy") - 50 * RAMP[0]).max() < 0.5
    assert "MONOCHROME1" in str(run.report["warnings"])  # NIfTI cannot say it
    run.load().render_to(tmp_path / "a.png", slice=0)
    shown = np.asarray(Image.open(tmp_path / "a.png"))
    assert shown[0, 0] > 65000 and shown[-1, -1] < 500


def test_a_lookup_table_and_a_real_world_mapping_give_the_values(tmp_path):
    table = item(LUTDescriptor=[20, 100, 16], ModalityLUTType="OD")
    table.add_new("LUTData", "US", (np.arange(20) ** 2).tolist())
    found = read_volume(write(tmp_path / "a", ModalityLUTSequence=[table]))
    np.testing.assert_array_equal(found.array, (RAMP - 100) ** 2)
    line = item(RealWorldValueSlope=1e-3, RealWorldValueIntercept=2)
    line.MeasurementUnitsCodeSequence = [item(CodeValue="mm2/s")]
    found = read_volume(write(tmp_path / "b", RealWorldValueMappingSequence=[line]))
    np.testing.assert_allclose(found.array, 2 + RAMP / 1000, 1e-6)
    assert found.geometry.value_unit == "mm2/s"


@pytest.mark.parametrize("offsets", [[0, 3, 6, 9], [40, 43, 46, 49]])
def test_a_dose_grid_is_in_gray_at_its_offsets(tmp_path, offsets):
    stored = RAMP.astype("u4") * 200_001
    dose = {"DoseUnits": "GY", "DoseGridScaling": 2e-5, "GridFrameOffsetVector": offsets}
    dose |= {"BitsAllocated": 32, "BitsStored": 32, "HighBit": 31, "PixelData": stored.tobytes()}
    path = write(tmp_path / "a", ImagePositionPatient=[-20, -15, 40], **AXIAL, **dose)
    image = as_nifti(path)
    np.testing.assert_allclose(image.get_fdata().T, 2e-5 * stored, 1e-12)
    np.testing.assert_allclose(image.affine @ [1, 1, 2, 1], [17, 13, 46, 1])
    assert read_volume(path).geometry.value_unit == "Gy"


def test_spect_has_its_place_with_its_detector_and_may_step_backwards(tmp_path):
    detector = item(ImagePositionPatient=[-9, -8, 50], ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    tags = {"Modality": "NM", "PixelSpacing": [4, 4], "DetectorInformationSequence": [detector]}
    image = as_nifti(write(tmp_path / "a", SpacingBetweenSlices=-4, **tags))
    frame, row, column = 3, 2, 1
    place = [9 - 4 * column, 8 - 4 * row, 50 - 4 * frame, 1]
    index = np.linalg.solve(image.affine, place).round().astype(int)
    assert index.min() >= 0 and image.get_fdata()[tuple(index[:3])] == RAMP[frame, row, column]


def test_a_place_that_is_unknown_or_sheared_has_the_code_0(tmp_path):
    header = as_nifti(write(tmp_path / "a", PixelSpacing=[2, 3], SliceThickness=5)).header
    assert (header["qform_code"], header["sform_code"], header.get_zooms()) == (0, 0, (3, 2, 5))
    (tmp_path / "tilted").mkdir()
    tilted = series(tmp_path / "tilted", ImageOrientationPatient=[1, 0, 0, 0, 0.8, 0.6])
    header = as_nifti(tilted).header
    assert (header["qform_code"], header["sform_code"]) == (0, 1)


def test_a_cines_frames_are_times(tmp_path):
    image = as_nifti(write(tmp_path / "a", FrameTime=40, PixelSpacing=[2, 3]))
    assert image.shape == (8, 6, 1, 4) and image.header.get_xyzt_units() == ("mm", "sec")
    assert image.header.get_zooms() == pytest.approx((3, 2, 1, 0.04))


@pytest.mark.parametrize("length", [0, 100, 140, 330, 420, -20])
def test_a_last_file_that_is_cut_off_anywhere_is_named(tmp_path, length):
    last = series(tmp_path, "IM{}") / "IM3"
    last.write_bytes(last.read_bytes()[:length])
    with pytest.raises(InputError, match=r"IM3 .*(cut off|empty)"):
        read_volume(tmp_path)


def test_a_report_beside_the_slices_is_passed_over(tmp_path):
    report = item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.9")
    report.save_as(series(tmp_path) / "9.dcm", enforce_file_format=True, implicit_vr=True)
    np.testing.assert_array_equal(read_volume(tmp_path).array, RAMP)


def test_a_missing_decoder_is_named(tmp_path):
    data = pydicom.dcmread(write(tmp_path / "a", RAMP[0], BitsStored=12, HighBit=11))
    data.file_meta.TransferSyntaxUID = uid.JPEGExtended12Bit
    packed = bytes(imagecodecs.jpeg8_encode(RAMP[0], bitspersample=12))
    data.PixelData, data["PixelData"].VR = pydicom.encaps.encapsulate([packed]), "OB"
    data.save_as(tmp_path / "a")
    if "pylibjpeg" in pixels.get_decoder(uid.JPEGExtended12Bit).available_plugins:
        assert np.abs(read_volume(tmp_path / "a").array - RAMP[0]).max() < 9
    else:
        with pytest.raises(InputError, match="needs a decoder: pip install 'pylibjpeg"):
            read_volume(tmp_path / "a")


def by_pydicom(path):
    """(frames, rows, columns), in the file's order, with the lowest value for padding."""
    data = pydicom.dcmread(path, force=True)
    stored = data.pixel_array
    values = pixels.apply_modality_lut(stored, data) * float(data.get("DoseGridScaling", 1))
    if data.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(stored, data)
    elif "PixelPaddingValue" in data:
        padding = stored == data.PixelPaddingValue
        values = np.where(padding, values[~padding].min(), values)
    return values if int(data.get("NumberOfFrames") or 1) > 1 else values[None]


def by_nibabel(path):
    return nibabel.load(path).get_fdata()


def samples():
    folders = [Path(pydicom.__file__).parent / "data" / "test_files"]
    folders += [Path(nibabel.__file__).parent / x / "data" for x in ("tests", "nicom/tests")]
    suffixes = (".dcm", ".dcm.gz", ".nii", ".nii.gz", ".hdr", ".mnc", ".mgz", ".HEAD")
    return [x for folder in folders for x in sorted(folder.iterdir()) if x.name.endswith(suffixes)]


# Why a file that its library can read may be refused, and how to know that this is true of it.
TRUE_CAUSES = {
    "Siemens mosaic": lambda path: "MOSAIC" in pydicom.dcmread(path).ImageType,
    "CIFTI": lambda path: isinstance(nibabel.load(path), nibabel.Cifti2Image),
    "MINC, MGH, AFNI": lambda path: not isinstance(nibabel.load(path), nibabel.Nifti1Image),
    "gzipped": lambda path: gzip.decompress(path.read_bytes())[128:132] == b"DICM",
}


@pytest.mark.parametrize("path", samples(), ids=lambda path: path.name)
def test_a_librarys_sample_has_its_values_or_a_true_cause(path):
    with warnings.catch_warnings(action="ignore"):
        try:
            wanted = (by_pydicom if ".dcm" in path.name else by_nibabel)(path)
        except Exception:
            with pytest.raises(InputError):
                read_volume(path)
            return
        try:
            found = read_volume(path).array
        except InputError as error:
            assert any(text in str(error) and holds(path) for text, holds in TRUE_CAUSES.items())
            return
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
