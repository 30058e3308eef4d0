"""Text, YAML and CSV, as people really save them."""

import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.errors import InputError
from inr_cli.formats.sheets import write_csv
from inr_cli.formats.text import read_text
from inr_cli.formats.yamlfile import parse, read_mapping

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]


@given(
    st.lists(
        st.sampled_from(["°C", "µg", "Größe", "Å", "Ø", "€", "m²", "θ", "温度", "x"]), max_size=3
    ),
    st.lists(st.sampled_from(["1", "-2.5", "0,25", "30°"]), min_size=1, max_size=4),
    st.sampled_from([*ENCODINGS, "utf-16-le", "utf-32", "utf-32-be"]),
)
def test_a_short_text_keeps_its_letters(tmp_path, names, numbers, encoding):
    data = (";".join(names) + "\n" + ";".join(numbers) + "\n").encode(encoding, "ignore")
    (tmp_path / "a").write_bytes(data)
    assert read_text(tmp_path / "a") == data.decode(encoding)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_yaml_in_any_encoding(tmp_path, encoding, newline):
    text = "nu:\t1e-3  # µ\n\nno: [010, 1.10]\non:\n"
    (tmp_path / "a").write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_mapping(tmp_path / "a") == {"nu": "1e-3", "no": ["010", "1.10"], "on": None}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 1\na: 2", "line 2: 'a' is given twice"),
        ("a:\n\tb: 1", "line 2.*spaces, not tabs"),
        ("a:1", "space after the colon"),
        ("a: 1\n---\nb: 2", "second document"),
        ("a: *u", "single quotes"),
        ("a: " + "[" * 100, "nested"),
        (BOMB, "values"),
        ("\0\1\2\3\4", "not a text file"),
    ],
    ids=range(8),
)
def test_bad_yaml_names_the_cause(tmp_path, text, cause):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_mapping(tmp_path / "a")


def test_a_merge_key():
    assert parse("- &a {x: 1, y: 2}\n- {y: 3, <<: *a}", "")[1] == {"x": "1", "y": "3"}


def test_a_tag_constructs_nothing():
    assert parse("a: !!python/object/apply:math.sqrt [4]", "") == {"a": ["4"]}


@given(st.text(":-[]{},&*!|>'\"#?a1 \n\t", max_size=30))
def test_any_text_is_plain_data_or_a_clear_error(text):
    try:
        assert isinstance(parse(text, "source"), dict | list | str | None)
    except InputError as error:
        assert str(error).startswith("source")


def test_csv_holds_no_formula(tmp_path):
    write_csv(tmp_path / "a", [{"a": "=1+1", "b": "x;@y", "c": -1.5, "d": float("inf"), "e": "-2"}])
    with (tmp_path / "a").open() as file:
        assert list(csv.reader(file))[1] == ["'=1+1", "x;'@y", "-1.5", "", "-2"]
