from pathlib import Path

import numpy as np
import pytest

import inr_cli
from inr_cli.apps.vn import problems
from inr_cli.formats.images import write_image
from inr_cli.formats.tables import read_table

RNG = np.random.default_rng(0)
PARTS = np.sin(np.outer([1, 2, 3], np.linspace(0.3, 6, 12)))
WEIGHTS = (RNG.uniform(0.5, 1.5, (90, 3)) * np.eye(3)[np.arange(90) % 3]).round(3)
ROWS, SUMS = (WEIGHTS @ PARTS).round(4), np.array([[1, 1, 0], [0, 2, 1], [1, 1, 1]]) @ PARTS
FIT = ["--atoms=4", "--k=1", "--steps=25", "--threads=1", "--out=run", "--json"]
NAMES = [f"t{column}" for column in range(12)]


def write(name, rows, header=NAMES):
    lines = [",".join(map(str, row)).replace("nan", "") for row in [header, *rows] if len(row)]
    Path(name).write_text("\n".join(lines))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vn")
    write(folder / "rows.csv", ROWS)
    settings = {"network.atoms": 4, "network.k": 1}
    return inr_cli.fit(
        "vn", folder / "rows.csv", settings=settings, steps=25, out=folder / "run", threads=1
    )


def test_the_report_and_the_figure(model):
    report = model.report
    assert report["metrics"]["mse"] < 1e-5 < report["baselines"]["linear"]["mse"]
    assert report["metrics"]["active_atoms"] == 1
    assert sum(report["metrics"]["atom_usage"]) == pytest.approx(1)
    assert (model.folder / "summary.png").exists()


def test_a_spreadsheets_csv_gives_the_same_model(inrfit, no_figures, model):
    write("clean.csv", ROWS)
    lines = Path("clean.csv").read_text().replace(",", ";").replace(".", ",").splitlines()
    Path("excel.csv").write_text("\r\n;;;;;;;;;;;\r\n".join(lines), "utf-8-sig")
    assert inrfit("vn", "fit", "excel.csv", *FIT).report["metrics"] == model.report["metrics"]


def test_gaps_in_unseen_sums_are_filled(inrfit, model):
    gappy = np.where(np.eye(3, 12, 2), np.nan, SUMS)
    write("gaps.csv", gappy[:, ::-1], NAMES[::-1])
    done = inrfit("vn", "infer", model.folder, "gaps.csv", "--out=o.csv", "--codes=c.npy", "--json")
    assert (done.report["filled"], done.report["k"] >= 3) == (3, True)
    filled = read_table(Path("o.csv"))
    assert filled.columns == NAMES
    np.testing.assert_allclose(filled.values, SUMS, atol=0.02)
    np.testing.assert_allclose(
        np.load("c.npy") @ np.load(model.folder / "atoms.npy"), filled.values
    )
    inrfit("vn", "infer", model.folder, "gaps.csv", "--out=o.npy", "--keep-known")
    np.testing.assert_array_equal(np.load("o.npy")[~np.isnan(gappy)], gappy[~np.isnan(gappy)])


def test_a_forecast_never_sees_the_columns_it_predicts(inrfit, model):
    np.save("short.npy", SUMS[:, :9])
    np.save("spoilt.npy", np.where(np.arange(12) < 9, SUMS, 100))
    for name in ("short", "spoilt"):
        inrfit("vn", "infer", model.folder, f"{name}.npy", "--forecast=3", f"--out={name}-out.npy")
    np.testing.assert_allclose(np.load("short-out.npy"), SUMS, atol=0.05)
    np.testing.assert_array_equal(np.load("spoilt-out.npy"), np.load("short-out.npy"))


def test_targets_are_learnt_from_rows_with_gaps(inrfit, no_figures):
    np.save("x.npy", np.where(RNG.random(ROWS.shape) < 0.05, np.nan, ROWS))
    write("y.csv", WEIGHTS @ [[1000], [2000], [-500]], ["price"])
    assert inrfit("vn", "fit", "x.npy", "--targets=y.csv", *FIT).report["metrics"]["mse"] < 100
    np.save("new.npy", SUMS)
    inrfit("vn", "infer", "run", "new.npy", "--out=y.tsv")
    predicted = read_table(Path("y.tsv"))
    assert predicted.columns == ["price"]
    np.testing.assert_allclose(predicted.values[:, 0], [3000, 3500, 2500], rtol=0.03)


def test_a_header_of_numbers_is_known_again_from_the_model(inrfit, no_figures):
    wavelengths = range(400, 460, 5)
    write("rows.csv", ROWS, wavelengths)
    assert inrfit("vn", "fit", "rows.csv", "--header", *FIT).code == 0
    write("named.csv", SUMS[:2], wavelengths)
    write("bare.csv", SUMS[:2], [])
    write("short.csv", SUMS[:2, :9], wavelengths[:9])
    for given in (["named.csv"], ["bare.csv"], ["short.csv", "--forecast=3"]):
        inrfit("vn", "infer", "run", *given, f"--out={given[0]}.npy")
        np.testing.assert_allclose(np.load(f"{given[0]}.npy"), SUMS[:2], atol=0.05)


def test_a_folder_of_pictures_comes_back_as_pictures(inrfit, no_figures, tmp_path):
    for index, picture in enumerate(RNG.integers(0, 256, (12, 5, 6), np.uint8)):
        write_image(tmp_path / "in" / f"{index}.png", picture)
    assert inrfit("vn", "fit", "in", *FIT).code == 0
    inrfit("vn", "infer", "run", "in", "--out=o.npy")
    assert np.load("o.npy").shape == (12, 5, 6)


def test_a_model_of_format_1_keeps_its_output(fixtures):
    model = inr_cli.load(fixtures / "v1" / "vn.safetensors")
    expected = np.load(fixtures / "v1" / "vn.npz")
    found = model.infer(expected["given"], k=3)
    np.testing.assert_allclose(found.rows, expected["rows"], atol=1e-2)
    np.testing.assert_allclose(found.targets, expected["targets"], atol=1e-2)


def test_bench_sets_the_network_beside_equal_baselines(inrfit, monkeypatch):
    case = problems.Case(np.where(np.arange(12) < 9, SUMS, np.nan), SUMS)
    small = problems.BenchProblem(ROWS, {"sums": case}, problems.VnNetworkSettings(atoms=12, k=2))
    monkeypatch.setitem(problems.PROBLEMS, "functions", lambda _: small)
    done = inrfit("vn", "bench", "functions", "--layers=1", "--steps=10", "--json")
    network, mlp, ridge = done.report["results"]
    assert mlp["parameters"] == pytest.approx(network["parameters"], rel=0.15)
    assert max(network["mse"]["sums"], ridge["mse"]["sums"]) < 0.05 < mlp["mse"]["sums"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit ragged.csv", "row 3, column 12 is missing"),
        ("fit text.csv", "row 2, column 2 (t1): 'x'"),
        ("fit narrow.csv", "at least 10"),
        ("fit rows.csv --targets narrow.csv", "has 3 rows and rows.csv has 90"),
        ("infer {model} narrow.csv --out o.csv", "row 2, column 10 is missing"),
        ("infer {model} wide.csv --out o.csv", "row 1, column 13 is one too many"),
        ("infer {model} rows.csv --forecast 12 --out o.csv", "less than the model's 12"),
        ("infer {model} rows.csv --out rows.csv", "overwritten"),
        ("fit huge.csv", "too large to fit"),
        ("infer {model} huge.csv --out o.csv", "write NaN instead"),
        ("bench bump", "Did you mean 'bumps'"),
    ],
)
def test_bad_input_is_exit_2(inrfit, model, command, message):
    write("rows.csv", ROWS)
    write("ragged.csv", [ROWS[0], ROWS[1, :11], ROWS[2]])
    write("text.csv", [[1, "x", *ROWS[0, 2:]], ROWS[1]])
    write("narrow.csv", SUMS[:, :9], NAMES[:9])
    write("huge.csv", np.where(np.eye(90, 12), 1e200, ROWS))
    write("wide.csv", np.ones((2, 13)), [])
    done = inrfit("vn", *(word.format(model=model.folder) for word in command.split()))
    assert (done.code, message in done.err) == (2, True), done.err


def test_a_model_with_a_background_and_components_keeps_its_output(fixtures):
    expected = np.load(fixtures / "v2" / "vn.npz")
    found = inr_cli.load(fixtures / "v2" / "vn.safetensors").infer(expected["given"])
    assert found.sparsity.atom_weight is not None
    np.testing.assert_allclose(found.rows, expected["rows"], atol=1e-3)


def test_a_released_config_is_a_preset_and_its_sizes_are_obeyed(inrfit, no_figures):
    write("rows.csv", ROWS + 100)
    Path("config.yaml").write_text(
        "task: vn\nsteps: 3\nnetwork: {atoms: 5, k: 2, layers: 1, upper_atoms: 128}\n"
        "training: {batch: 128, revive: true, standardize: false}\n"
    )
    report = inrfit("vn", "fit", "rows.csv", "--preset=config.yaml", "--threads=1", "--json").report
    assert (report["model"]["atoms"], report["model"]["k"]) == ([5], 2)
    assert (report["steps"], report["backend"]) == (3, "reference")
