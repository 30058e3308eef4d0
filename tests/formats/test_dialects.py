"""A table in any dialect is read as it was written, or refused with the flag that settles it."""

import csv
import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from inr_cli.errors import InputError
from inr_cli.formats.tables import TableOptions, read_table

NAMES = {
    "text": ["Größe", "T °C", "dose µg", "x", "y"],
    "numbers": ["400", "405", "410", "415", "420"],
}
PREAMBLES = {
    "none": [],
    "title": [["Measurements of Tuesday"], []],
    "comment": [["# saved by a script"]],
    "keys": [["Device", "FX-3"], ["Gain", "5"], []],
}
DIALECTS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t| "),
        "decimal": st.sampled_from(["point", "comma"]),
        "digits": st.sampled_from([".0f", ".1f", ".3f", "g", ".4e"]),
        "header": st.sampled_from([None, "text", "numbers"]),
        "index": st.sampled_from([None, "pandas", "R"]),
        "preamble": st.sampled_from(list(PREAMBLES)),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
    }
)
TABLES = arrays(
    float, st.tuples(st.integers(2, 6), st.integers(1, 5)), elements=st.floats(-5000, 5000)
)


def write(path, cells, names, dialect):
    mark = "," if dialect["decimal"] == "comma" else "."
    rows = [[cell.replace(".", mark) for cell in row] for row in cells]
    if names and dialect["index"] == "pandas":
        rows = [["", *names]] + [[k, *row] for k, row in enumerate(rows)]
    elif names and dialect["index"] == "R":
        rows = [names] + [[k, *row] for k, row in enumerate(rows, 1)]
    elif names:
        rows = [names, *rows]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect["separator"], quoting=dialect["quoting"])
    writer.writerows(PREAMBLES[dialect["preamble"]] + rows)
    path.write_bytes(
        text.getvalue().replace("\r\n", dialect["newline"]).encode(dialect["encoding"])
    )


@settings(max_examples=400)
@given(TABLES, DIALECTS)
def test_a_table_in_any_dialect(tmp_path, values, dialect):
    if values.shape[1] == 1:  # its name could be a title, and its index a column
        dialect |= {"header": dialect["header"] and "text", "index": None}
    cells = [[format(value, dialect["digits"]) for value in row] for row in values]
    names = NAMES[dialect["header"]][: values.shape[1]] if dialect["header"] else None
    write(tmp_path / "t", cells, names, dialect)
    # Only an index tells a header of numbers from a row of data.
    header = dialect["header"] == "numbers" and dialect["index"] != "pandas"
    try:
        table = read_table(tmp_path / "t", TableOptions(header=header))
    except InputError as error:
        assert "--decimal" in str(error) or (names and "--header" in str(error))
        decimal = dialect["decimal"] if "." in str(cells) else "point"
        table = read_table(tmp_path / "t", TableOptions(header=bool(names), decimal=decimal))
    np.testing.assert_array_equal(table.values, np.array(cells, float), strict=True)
    assert not names or table.columns == names
