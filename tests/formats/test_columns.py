"""Which columns of a table are read: positions, labels, dates, and markers for no data."""

import csv
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import inr_cli
from inr_cli import InputError
from inr_cli.equations.measurements import read_data
from inr_cli.equations.spec import read_spec
from inr_cli.formats.tables import read_table
from inr_cli.runs.resolve import resolve
from inr_cli.tasks.points.reading import read_scattered

X, Y = np.random.default_rng(0).random((2, 40)).round(4)
V = (np.sin(3 * X) + Y**2).round(5)
TIMES = [datetime(2024, 2, 27, tzinfo=UTC) + timedelta(hours=5 * k) for k in range(40)]
COLUMNS = {
    "id": range(1, 41),
    "site": [f"Well {k % 7}, north" for k in range(40)],
    "code": [f"{k:03}" for k in range(40)],
    "crew": ["=Ann"] * 20 + ["Bo"] * 20,
    "day": [f"{time:%d/%m/%Y}" for time in TIMES],
    "time": [time.isoformat() for time in TIMES],
    "x": X,
    "y": Y,
    "v": V,
    "w": X * Y,
}


def write(path, names, above=(), header=True, **others):
    rows = zip(*((COLUMNS | others)[name] for name in names.split()), strict=True)
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([*above, *[names.split()] * header, *rows])
    return Path(path)


def read(path, **flags):
    return read_scattered(path, resolve("points", None, flags))


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("inputs", ["2,3", [2, 3], ("x", 3), np.array([2, 3])])
def test_positions_are_the_files(tmp_path, inputs):
    flags = {"table.skip_columns": ["1"], "inputs": inputs, "values": 4}
    write(tmp_path / "a.csv", "id x y v w")
    np.save(tmp_path / "a.npy", np.column_stack([COLUMNS["id"], X, Y, V, X * Y]))
    for name in ["a.csv"] if "x" in str(inputs) else ["a.csv", "a.npy"]:
        data = read(tmp_path / name, **flags)
        np.testing.assert_array_equal(np.hstack([data.points, data.values]).T, [X, Y, V])


@pytest.mark.parametrize("above", [(), [["Survey of 2024"], []]])
@pytest.mark.parametrize("header", [True, False])
def test_unused_text_and_dates_are_ignored(tmp_path, above, header):
    path = write(tmp_path / "a.csv", "site day x time y crew v", above, header)
    data = read(path, inputs="3,5", values="7")
    np.testing.assert_array_equal(np.hstack([data.points, data.values]).T, [X, Y, V])


def test_by_default_labels_are_ignored_but_no_column_that_may_be_meant(tmp_path):
    data = read(write(tmp_path / "a.csv", "site x y v"))
    assert (data.inputs, data.outputs) == (["x", "y"], ["v"]) and "site" in str(data.notes)
    with pytest.raises(InputError, match=r"'27/02/2024'.* as 2024-01-31"):
        read(write(tmp_path / "b.csv", "day x v"))
    with pytest.raises(InputError, match="mm' is not a finite number"):
        read(write(tmp_path / "c.csv", "x y v", v=[f"{v} mm" for v in V]))
    with pytest.raises(InputError, match="'lost' is not a finite number"):
        read(write(tmp_path / "d.csv", "x y v", v=[*V[1:], "lost"]))


def test_a_row_of_totals_is_no_sample(tmp_path):
    path = write(tmp_path / "a.csv", "site x v")
    path.write_text(f"{path.read_text()}Total,{X.sum()},{V.sum()}\n")
    data = read(path)
    assert data.values[:, 0].tolist() == V.tolist() and "row 42" in data.notes[0]


def test_iso_dates_are_time(tmp_path):
    hours = 5.0 * np.arange(40)
    shifted = [(time + timedelta(hours=2)).strftime("%Y-%m-%d %H:%M+02:00") for time in TIMES]
    path = write(tmp_path / "a.csv", "v time", time=shifted, v=np.sin(hours / 30))
    run = inr_cli.fit("points", path, out=tmp_path / "run", figure=False)
    assert run.load().at([TIMES[0].timestamp() + 3600 * 52]).item() == pytest.approx(
        np.sin(52 / 30), abs=1e-3
    )
    assert [row[0] for row in rows_of(run.folder / "reconstruction.csv")] == ["time", *shifted]


def test_the_ends_of_a_domain_far_from_zero_differ():
    rows = np.column_stack([1.7e12 + 1000 * X, X**2])
    with pytest.raises(InputError, match=r"1699999999\d{3}.* ≤ 1 ≤ 17000000010\d\d"):
        inr_cli.fit("points", rows, save=False).load().at([0])


def test_a_name_with_dollars_is_text_in_the_figure(inrfit):
    name = r"$\frac_^$"
    write("a.csv", f"x {name} v{name}", **{name: Y, f"v{name}": V})
    assert inrfit("points", "a.csv", "--out", "run").code == 0 and Path("run/summary.png").exists()


def test_a_marker_is_a_gap_but_a_measurement_is_none(tmp_path):
    marked, deep = np.where(X < 0.2, -9999, V), np.linspace(-9999, -20, 40)
    table = read_table(write(tmp_path / "a.csv", "x y v", y=deep, v=marked))
    np.testing.assert_array_equal(table.values.T, [X, deep, np.where(X < 0.2, np.nan, V)])
    assert table.notes == [
        f"In column 'v', {(X < 0.2).sum()} cell(s) of -9999 were taken to mean 'no data'."
    ]


@pytest.mark.parametrize(
    ("names", "cause"),
    [("site x day u", ""), ("x U", "Did you mean 'u'"), ("x u_measured", "'u'"), ("x w", "needs")],
)
def test_pde_data_may_have_other_columns(tmp_path, names, cause):
    spec = "variables: {x: [0, 1]}\nunknowns: u\nequations: u' = u\ndata: a.csv\n"
    path = write(tmp_path / "a.csv", "x u", u=V)
    (tmp_path / "a.yaml").write_text(spec)
    problem = read_spec(tmp_path / "a.yaml")
    write(path, names, u=V, U=V, u_measured=V)
    if cause:
        with pytest.raises(InputError, match=cause):
            read_data(problem, path)
    else:
        data = read_data(problem, path)
        assert sorted(data.values[:, 0]) == sorted(V) and "site, day" in data.notes[0]


@pytest.fixture(scope="module")
def vn_model(tmp_path_factory):
    path = write(tmp_path_factory.mktemp("vn") / "a.csv", "code x y site v w")
    settings = {"table.skip_columns": ["1", "site"], "network.atoms": 8, "network.k": 3}
    return inr_cli.fit(
        "vn", path, settings=settings, steps=5, out=path.parent / "run", figure=False
    ).folder


@pytest.mark.parametrize(
    ("names", "header"),
    [
        ("code x y site v w", True),
        ("site x y v w", True),
        ("code x y site v w", False),
        ("x y v w", False),
    ],
)
def test_vn_remembers_skipped_columns_and_carries_them(inrfit, vn_model, names, header):
    write("a.csv", names, header=header)
    assert inrfit("vn", "infer", vn_model, "a.csv", "--keep-known", "--out", "b.csv").code == 0
    assert rows_of("b.csv") == rows_of("a.csv")


def test_measurements_that_are_mostly_not_detected_are_no_labels(tmp_path):
    rows = (f"{x},{2 * x},{'ND' if k % 3 else k}" for k, x in enumerate(X))
    (tmp_path / "a.csv").write_text("\n".join(["x,depth,conc", *rows]))
    with pytest.raises(InputError, match=r"conc.*'ND'"):
        inr_cli.fit("points", tmp_path / "a.csv", save=False)


def test_a_column_may_have_two_markers(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[X, np.r_[-9999, -999, V[2:]]])
    assert np.isnan(read_table(tmp_path / "a.npy").values[:, 1]).nonzero()[0].tolist() == [0, 1]
