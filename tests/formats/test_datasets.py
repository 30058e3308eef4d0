import gzip

import numpy as np
import pytest

from inr_cli.errors import InputError
from inr_cli.formats.datasets import read_pictures
from inr_cli.formats.images import write_image

GREY = np.random.default_rng(0).integers(0, 256, (6, 8, 8), np.uint8)
IDX = b"\0\0\x08\x03" + np.array(GREY.shape, ">u4").tobytes() + GREY.tobytes()


@pytest.mark.parametrize(
    "array",
    [
        GREY,
        GREY[..., None],
        GREY[:, None],
        GREY.reshape(6, 64),
        GREY / 255,
        GREY.astype(int),
        GREY.astype(float),
        GREY.astype(np.uint16) * 257,
    ],
)
def test_every_layout_of_an_array_gives_the_same_pictures(tmp_path, array):
    np.savez(tmp_path / "a.npz", labels=np.arange(6), X=array)
    pixels = read_pictures(tmp_path / "a.npz").pixels
    np.testing.assert_allclose(pixels, GREY[..., None] / 255, atol=1e-6)


def test_idx_files_plain_gzipped_and_in_a_folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(IDX)
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(IDX))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x01\x07")
    np.testing.assert_allclose(
        read_pictures(tmp_path).pixels[..., 0], np.vstack([GREY, GREY]) / 255
    )
    with pytest.raises(InputError, match=r"shape \(1,\)"):
        read_pictures(tmp_path / "t10k-labels-idx1-ubyte")


@pytest.mark.parametrize("content", [IDX[:-1], IDX[:9], gzip.compress(IDX, mtime=0)[:60]])
def test_a_cut_off_idx_file_is_refused(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match="cut off"):
        read_pictures(tmp_path / "a")


def test_a_mixed_folder(tmp_path):
    wide = np.zeros((16, 48, 3), np.uint8)
    wide[:, 8:40, 0] = 255  # only the red middle survives the crop
    write_image(tmp_path / "sub" / "wide.png", wide)
    write_image(tmp_path / "clear.png", np.zeros((8, 8, 4), np.uint8))
    write_image(tmp_path / "grey.tif", GREY[0])
    (tmp_path / "notes.txt").write_text("not a picture")
    (tmp_path / ".DS_Store").write_text("hidden")
    pictures = read_pictures(tmp_path)
    assert pictures.names == ["clear.png", "grey.tif", "sub/wide.png"]
    expected = [np.ones(3), GREY[0, ..., None] / 255, [1, 0, 0]]
    for picture, colours in zip(pictures.pixels, expected, strict=True):
        np.testing.assert_allclose(picture, np.broadcast_to(colours, (8, 8, 3)), atol=1e-6)
    assert len(pictures.notes) == 2
    assert "notes.txt" in pictures.notes[0]


def test_files_are_read_in_counting_order(tmp_path):
    for name in ("10.png", "2.png", "1.png"):
        write_image(tmp_path / name, GREY[0])
    assert read_pictures(tmp_path).names == ["1.png", "2.png", "10.png"]


def test_an_archive_with_no_obvious_array_lists_them(tmp_path):
    np.savez(tmp_path / "a.npz", cats=GREY, dogs=GREY)
    with pytest.raises(InputError, match="cats, dogs"):
        read_pictures(tmp_path / "a.npz")
