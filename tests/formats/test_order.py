"""One order of numbered files, for slices, projections and sets of pictures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from inr_cli import InputError
from inr_cli.formats.datasets import read_pictures
from inr_cli.formats.scans import Selection, read_scan
from inr_cli.formats.volumes import read_volume

READERS = {
    "slices": lambda folder: read_volume(folder).array[:, 0, 0],
    "views": lambda folder: read_scan(folder, Selection()).data[:, 0, 0],
    "pictures": lambda folder: np.rint(255 * read_pictures(folder).pixels[:, 0, 0, 0]),
}


def write(folder, names):
    """Each file's level is its place among `names`."""
    for k, name in enumerate(names):
        Image.fromarray(np.full((3, 4), k, np.uint8)).save(folder / f"{name}.png")
    return folder


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "names",
    [
        "t_0.0 t_0.25 t_0.5 t_0.75 t_1.0",
        "t_0 t_0.5 t_1 t_1.5",
        "z-2 z-1 z0 z1 z2",
        "tilt_-90 tilt_-45 tilt_0 tilt_+45",
        "slice-8 slice-9 slice-10 slice-11",
        "slice--2 slice--1 slice-0 slice-1",
        "v1.8 v1.9 v1.10 v1.11",
        "1.2.840.8 1.2.840.9 1.2.840.10",
        "t=5e-05 t=0.0001 t=0.00015",
        "a_2023-12-30 a_2023-12-31 a_2024-01-01",
        "a_20240131_235958 a_20240131_235959 a_20240201_000000",
        "a_2023-11 a_2023-12 a_2024-01 a_2024-02 a_2024-03",
        "run3_z8_0.5um run3_z9_1um run3_z10_1.5um",
        "z0.0 z0.2 z0.5 z0.8 z1.0 z1.2",
        "r_2024-01-31T21 r_2024-01-31T22 r_2024-01-31T23 r_2024-02-01T00",
    ],
)
def test_names_that_have_one_order(tmp_path, reader, names):
    count = len(names.split())
    assert READERS[reader](write(tmp_path, names.split())).tolist() == list(range(count))


@given(
    first=st.integers(-30, 30),
    step=st.sampled_from([1, 5, 0.25, 0.1]),
    form=st.sampled_from(["{:g}", "z{:.2f}mm", "cam2_{:+07.2f}", "a ({:g})"]),
)
def test_any_even_numbers(tmp_path_factory, first, step, form):
    numbers = step * np.arange(first, max(first + 5, 1))  # one of them lacks a hyphen
    folder = write(tmp_path_factory.mktemp("a"), map(form.format, numbers))
    for read in READERS.values():
        assert read(folder).tolist() == list(range(len(numbers)))


@pytest.mark.parametrize("reader", ["slices", "views"])
def test_of_two_numbers_the_data_decide_or_an_error_asks(tmp_path_factory, reader):
    shuffled = np.random.default_rng(0).permutation(12)
    folder = write(tmp_path_factory.mktemp("a"), [f"id{n}_z{k}" for k, n in enumerate(shuffled)])
    assert READERS[reader](folder).tolist() == list(range(12))
    for names, cause in [
        ("z1_depth30 z2_depth20 z3_depth10", "different orders"),
        ("z1_ch0 z1_ch1 z2_ch0 z2_ch1", "give each channel or time its folder"),
        ("z1 z2 z3 mask", "not named like"),
        ("z0.5 z1 z2 z2.5", "missing"),
    ]:
        with pytest.raises(InputError, match=cause):
            READERS[reader](write(tmp_path_factory.mktemp("a"), names.split()))


def test_listed_angles_are_not_paired_by_a_guess(tmp_path):
    write(tmp_path, [f"p{n}_{10 * k}" for k, n in enumerate([5, 3, 1, 0, 2, 4, 6])])
    with pytest.raises(InputError, match="angles could follow either"):
        read_scan(tmp_path, Selection(views=7))
