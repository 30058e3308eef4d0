"""A file that is too large, cut off or of another kind is refused with its true cause."""

import gzip
import io
import os
import struct
import subprocess
import sys
import tracemalloc
import zipfile
import zlib

import h5py
import netCDF4
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from inr_cli import InputError
from inr_cli.formats.audio import read_audio, write_audio
from inr_cli.formats.images import read_image
from inr_cli.formats.kinds import identify
from inr_cli.formats.tables import TableOptions, check_table, read_table
from inr_cli.formats.volumes import read_volume

HUGE, SMALL = (1000, 1000, 1000), np.ones((5, 6, 8), "u2")


def npy(path):
    with path.open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": HUGE}
        np.lib.format.write_array_header_1_0(file, header)


def npz(path):
    npy(path)
    member = path.read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.npy", member)


def nifti(path):
    header = nibabel.Nifti1Header()
    header.set_data_shape(HUGE)
    header["vox_offset"] = 352
    path.write_bytes(header.binaryblock + bytes(4))


def gzipped_nifti(path):
    """Large enough that it might hold them all."""
    nifti(path)
    content = path.read_bytes() + np.random.default_rng(0).bytes(5_000_000)
    path.write_bytes(gzip.compress(content, 0)[:-1000])


def dicom(path, compressed=False):
    data = pydicom.Dataset()
    data.SOPClassUID = pydicom.uid.CTImageStorage
    data.set_pixel_data(np.ones((40, 40), "u2"), "MONOCHROME2", 16)
    if compressed:
        data.compress(pydicom.uid.RLELossless)
    data.NumberOfFrames = 999_999
    data.save_as(path, enforce_file_format=True)


def rle_dicom(path):
    dicom(path, compressed=True)


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", HUGE, "f8")


def netcdf(path):
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_OFFSET") as file:
        file.createVariable(
            "u", "f8", [file.createDimension("t").name, file.createDimension("x", 9).name]
        )[0] = 1
    content = path.read_bytes()
    path.write_bytes(content[:4] + (10**8).to_bytes(4) + content[8:])  # the number of records


def imagej(path):
    tifffile.imwrite(path, SMALL, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    tifffile.tiffcomment(path, "ImageJ=1.11a\nimages=30000000\nslices=30000000\n")


def tiff(path):
    tifffile.imwrite(path, SMALL[0].astype("f8"), compression="zlib", metadata=None)
    with tifffile.TiffFile(path, mode="r+") as file:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages.first.tags[name].overwrite(20_000)


def png(path):
    Image.fromarray(SMALL[0]).save(path, "PNG")
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 16, 6, 0, 0, 0)
    content = path.read_bytes()
    path.write_bytes(content[:12] + header + zlib.crc32(header).to_bytes(4) + content[33:])


def jpeg(path):
    Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "JPEG")
    content = buffer.getvalue()[:-2] + bytes(range(200)) * 10_000
    start = content.index(b"\xff\xc0") + 5
    path.write_bytes(content[:start] + struct.pack(">HH", 22_000, 22_000) + content[start + 4 :])


def ppm(path):
    path.write_bytes(b"P6 20000 20000 255\n" + bytes(99))


def video(path):
    path.write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1 C444\nFRAME\n" + bytes(999))


VOLUMES = (npy, npz, nifti, gzipped_nifti, dicom, rle_dicom, hdf5, netcdf, imagej, tiff, video)
CUT_OFF = [*((x, read_volume) for x in VOLUMES), *((x, read_image) for x in (tiff, png, jpeg, ppm))]


@pytest.mark.parametrize(("write", "read"), CUT_OFF)
def test_a_cut_off_file_that_declares_gigabytes_allocates_none(tmp_path, write, read):
    write(tmp_path / "a")
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="cut off"):
            read(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("task", ["volume", "ct"])
def test_it_is_refused_before_torch_loads(tmp_path, task):
    hdf5(tmp_path / "a.h5")
    script = f"""
import sys, inr_cli
try: inr_cli.fit("{task}", "a.h5")
except inr_cli.InputError as error: print("cut off" in str(error), "torch" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"True", b"False"]


@pytest.mark.parametrize("above", ["", "x,v\n", "A title\n\n# a comment\nx,v\n"])
@pytest.mark.parametrize("end", ["\n", "\n\n", "\r\n"])
def test_rows_are_counted_without_what_is_no_row(tmp_path, above, end):
    (tmp_path / "a.csv").write_bytes((above + f"1.5,2.5{end}" * 50).encode())
    check_table(tmp_path / "a.csv", TableOptions(), 50)
    with pytest.raises(InputError, match="has 50 rows, and the limit is 49"):
        check_table(tmp_path / "a.csv", TableOptions(), 49)


def test_a_file_of_another_kind_is_sent_to_its_command(tmp_path):
    (tmp_path / "points").write_text("x,y,v\n1,2,3\n4,5,6\n")
    Image.fromarray(SMALL[0]).save(tmp_path / "image", "PNG")
    write_audio(tmp_path / "a.wav", np.zeros((9, 1)), 8000, 16)
    (tmp_path / "a.wav").rename(tmp_path / "audio")
    (tmp_path / "volume").write_bytes(nibabel.Nifti1Image(SMALL, None).to_bytes())
    readers = {
        "points": read_table,
        "image": read_image,
        "audio": read_audio,
        "volume": read_volume,
    }
    for own, read in readers.items():
        for other in readers.keys() - {own}:
            with pytest.raises(InputError, match=f"'inrfit {other}'"):
                read(tmp_path / other)


@pytest.mark.parametrize("start", ["ID3", "FORM", "BMI", "P1", "GIF", "the free", "CDF", "MM"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
def test_a_header_that_starts_like_a_signature_is_a_table(tmp_path, start, encoding):
    (tmp_path / "a.csv").write_text(f"{start},v\n" + "1,2\n" * 200, encoding)
    assert identify(tmp_path / "a.csv") == "table"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_called_one(inrfit):
    os.mkfifo("a.csv")
    for task in ("points", "image", "volume"):
        done = inrfit(task, "a.csv")
        assert done.code == 2 and "is a pipe" in done.err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on a file's size")
def test_a_disk_without_room_is_called_one(tmp_path):
    script = """
import resource, signal
from inr_cli.formats.volumes import *
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
for name in "a.h5", "a.nc", "a.npz", "a.tif", "a.nii":
    try: write_volume(Path(name), Volume(np.ones((9, 9, 9)), Geometry.plain("npy", 3)))
    except InputError as error: print(error)"""
    words = [sys.executable, "-B", "-c", script]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.count("has room") == 5 and not done.stderr and not list(tmp_path.iterdir())
