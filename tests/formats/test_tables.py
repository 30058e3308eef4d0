import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from inr_cli.errors import InputError
from inr_cli.formats.tables import Table, TableOptions, read_table, write_table

EXPECTED = [[1.5, -2, 1234.25], [0.25, np.nan, 6e-3]]


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8", width=0, **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return read_table(tmp_path / "t.csv", TableOptions(**options), width)

    return from_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,1234.25\n0.25,,6e-3",
        "a,b,c\r\n-,-,-\r\n1.5,-2,1234.25\r\n0.25,NaN,6e-3\r\n",
        "a;b;c\n\n1,5;-2;1234,25\n;;\n0,25;;6,00E-03\n;;\n",
        "sep=;\nRun 7;;\na;b;c\nmm;kg;s\n1,5;\u22122;1.234,25\n0,25;#N/A;0,006\n",
        'a,b,c\n"1,5","-2","1\u00a0234,25"\n"0,25","","0,006"\n',
        'a, b, c,\n1.5, -2, "1,234.25",\n.25, NA, +6e-3,\n',
        "a\tb\tc\r1,5\t-2\t1234,25\r0,25\t\t0,006\r",
        "# saved by numpy\n1.5 -2 1234.25\n0.25  nan  6e-3\n",
        '"a" "b" "c"\n"1" 1.5 -2 1234.25\n"2" 0.25 NA 6e-3\n',
        "Device,FX-3\nGain,5\nOperator,Ann\na,b,c\n1.5,-2,1234.25\n0.25,-nan,6e-3\n",
        "Device,FX-3,\na,b,c\nmm,kg,s\n1.5,-2,1234.25\n0.25,-nan(ind),6e-3\n",
        "a,b,c\r\r\nmm,kg,s\r\r\n1.5,-2,1234.25\r\r\n0.25,,6e-3\r\r\n",
        "a b c\n1,5 -2 1234,25\n0,25 NaN 0,006\n",
        ",a,b,c\n0,1.5,-2,1234.25\n1,0.25,,6e-3\n",
    ],
)
def test_every_way_of_saving_gives_the_same_numbers(read, text, encoding):
    table = read(text, encoding)
    np.testing.assert_array_equal(table.values, EXPECTED)
    assert table.columns in (None, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n\n4,5\n7,8,9", "row 3, column 3 is missing"),
        ("a,b,c\n1,2,3\n4,5,6,7\n7,8,9", "row 3, column 4 is one too many"),
        ("a,b\n1,2,3\n4,5,6", "row 2, column 3 is one too many"),
        ("a,b,c\n1,2,3\n4,oops,6", r"row 3, column 2 \(b\): 'oops'"),
        ("1,x,3\n4,5,6", "row 1, column 2: 'x'.*--header"),
        ("a,b\n1,x\n2,y", r"row 2, column 2 \(b\)"),
        ("a,b,c\nx,y,1\nx,y,2", r"row 2, column 1 \(a\)"),
        ("1,2\n3,inf", "row 2, column 2"),
        ("1,2\n3,1e999", "row 2, column 2"),
        ("1,2\n3,1_0", "row 2, column 2"),
        ("1,2\n3,2024-01-02", "row 2, column 2"),
        ("1,5;2\n3.5;4", "row 2, column 1.*decimal comma"),
        ("1,234;2\n3;4", "row 1, column 1.*--decimal"),
        ("1.234;2\n3;4", "row 1, column 1.*--decimal"),
        ("1,5\n2,25", "one number or two.*--decimal"),
        ("400,5 672,63\n401,5 342,54", "one number or two.*--decimal"),
        ('"a" "b"\n"x" 1 2\n"y" 3 4', "row 2, column 3 is one too many.*--skip-column 1"),
        ("a,b,c\n", "no row of numbers"),
        (",,\n\n", "only empty rows"),
        ("a\0b", "not a table"),
    ],
)
def test_a_fault_is_named_by_row_and_column(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_options_settle_what_the_file_leaves_open(read):
    assert read("1,234;2", decimal="comma").values.tolist() == [[1.234, 2]]
    assert read("1,234;2", decimal="point").values.tolist() == [[1234, 2]]
    assert read("1,5\n2", decimal="comma").values.tolist() == [[1.5], [2]]
    assert read("400,5 123,45", decimal="comma").values.tolist() == [[400.5, 123.45]]
    assert read('"a" "b"\n"x" 1 2\n"y" 3 4', skip_columns=["1"]).columns == ["a", "b"]
    assert read("price\n1,5\n2,25").values.tolist() == [[1.5], [2.25]]
    assert read("400,410\n1,2", header=True, decimal="point").columns == ["400", "410"]
    assert read("id,a,b,c\nx,1,2,3", skip_columns=["id", "3"]).values.tolist() == [[1, 3]]


def test_a_header_of_numbers_is_noticed(read):
    body = "3,1,4,1\n5,9,2,6\n5,3,5,8\n"
    assert "--header" in read("400,410,420,430\n" + body).notes[0]
    assert read("0,1,2,3\n" + body).values.shape == (3, 4)
    assert read(body + body).notes == []


def test_the_index_of_pandas_shows_a_header_of_numbers(read):
    table = read(",400,405\n0,0.5,0.25\n1,3,4\n")
    assert (table.columns, table.values.tolist()) == (["400", "405"], [[0.5, 0.25], [3, 4]])


def test_an_instruments_keys_are_not_the_names_of_two_columns(read):
    table = read("Gain,5\nOperator,Ann\n\nnm,counts\n400,0.5\n405,0.25\n")
    assert (table.columns, table.values.tolist()) == (["nm", "counts"], [[400, 0.5], [405, 0.25]])


def test_names_in_windows_1252_are_kept(read):
    names = ["Temp °C", "Dose µg", "Größe"]
    assert read(",".join(names) + "\n1,2,3\n", "cp1252").columns == names


def test_without_options_no_message_names_a_flag(tmp_path):
    for text in ("1,x,3\n4,5,6", "1,5\n2,25", "1,234;2\n3;4"):
        (tmp_path / "t.csv").write_text(text)
        with pytest.raises(InputError) as error:
            read_table(tmp_path / "t.csv")
        assert " --" not in str(error.value)


def test_empty_last_columns_are_gaps_where_the_model_has_them(read):
    assert read("1,2,,\n3,4,,", width=3).values.shape == (2, 3)
    assert read("1,2,,\n3,4,,").values.shape == (2, 2)


@given(
    arrays(
        float, st.tuples(st.integers(1, 4), st.integers(1, 4)), elements=st.floats(-1e300, 1e300)
    ),
    st.sampled_from([".csv", ".tsv", ".npy"]),
)
def test_what_is_written_reads_back_exactly(tmp_path, values, suffix):
    write_table(tmp_path / f"t{suffix}", Table(values))
    np.testing.assert_array_equal(read_table(tmp_path / f"t{suffix}").values, values)


def test_a_column_name_stays_text_in_a_spreadsheet(tmp_path):
    write_table(tmp_path / "t.csv", Table(np.ones((1, 2)), ["=cmd()", "-5"]))
    assert (tmp_path / "t.csv").read_text().startswith("'=cmd(),-5")
