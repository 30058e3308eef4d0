"""The file of `ct --angles`, which has no flags to say how it is laid out."""

import numpy as np
import pytest

from inr_cli.errors import InputError
from inr_cli.tomography.angles import listed


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "a").write_bytes(text.encode(encoding))
        return listed(str(tmp_path / "a")).tolist()

    return from_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "0\n1.5\n-3e1\n",
        "Scan 7\r\n\r\nangle (deg)\r\n0\r\n\r\n1,5\r\n−30\r\n",
        "angle, deg\n-----\n0,000\n1,500\n-30,000\n\x1a",
        "0,1.5,-30",
        "three angles, typed\n0; 1,5; -30",
        "0, 1,5, -30",
        "0 1,5 -30",
        "[0, 1.5, -30]",
        "[\n  0,\n  1.5,\n  -30\n]",
        '# theta\n"0";;\n"1,5";;\n;;\n-30°\n',
        "0  # first\n# a pause, here\n1.5\n-30",
        ",,0\n,,1.5\n,,-30",
        ",0\n0,0.0\n1,1.5\n2,-30.0",
        "Angle [°];monitor\n0;1002\n1,5;998\n-30;1000",
        '"x"\n0\n1.5\n-30',
    ],
)
def test_a_list_of_angles(read, text, encoding):
    assert read(text, encoding) == [0, 1.5, -30]


@pytest.mark.parametrize(
    ("text", "angles"),
    [
        ("index,angle\n0,0\n1,3\n2,6", [0, 3, 6]),
        ("index, angle\n0, 0\n1, 3\n2, 6", [0, 3, 6]),
        (",0\n0,0\n1,3\n2,6", [0, 3, 6]),
        ("# theta,exposure\n0,100\n3,100\n6,100", [0, 3, 6]),
        ("0,5\n1,5\n2,5", [0.5, 1.5, 2.5]),
        ("0,000\n1,006\n2,011", [0, 1.006, 2.011]),
        ("0;1.125;2.125", [0, 1.125, 2.125]),
        ("0 1 2 3 4", [0, 1, 2, 3, 4]),
    ],
)
def test_a_comma_is_a_decimal_mark_or_follows_an_index(read, text, angles):
    assert read(text) == angles


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("NaN\n1\n2", "angle 1 is NaN"),
        ("angle\n-nan\n1\n2", "angle 1 is NaN"),
        ("#N/A\n1\n2", "angle 1 is NaN"),
        ("0\n1\nn/a\n", "angle 3 is NaN"),
        ("0\n1\n2;4\n5\n6\n7", "row 3"),
        ("title\n0\n1\noops", "row 4.*'oops'"),
        ("0,0\n1,3\n2,6", "named 'angle'"),
        ("a,b\n0,7\n3,8", "named 'angle'"),
        ("angle,remark\n0,good", "rows of plain numbers"),
    ],
)
def test_a_fault_is_named_without_a_flag_that_ct_lacks(read, text, cause):
    with pytest.raises(InputError, match=cause) as error:
        read(text)
    assert " --" not in str(error.value)


def test_an_array_of_angles_has_one_long_side(tmp_path):
    for shape in [(6,), (1, 6), (6, 1), (1, 6, 1)]:
        np.save(tmp_path / "a.npy", np.arange(6).reshape(shape))
        assert listed(str(tmp_path / "a.npy")).tolist() == list(range(6))
    for shape in [(2, 3), (1, 2, 3)]:
        np.save(tmp_path / "a.npy", np.arange(6).reshape(shape))
        with pytest.raises(InputError, match="only the angles"):
            listed(str(tmp_path / "a.npy"))
