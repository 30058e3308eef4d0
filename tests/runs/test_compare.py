"""`inrfit compare` over a folder."""

import csv
import json
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from inr_cli.runs import compare_table
from inr_cli.runs.batch import local
from inr_cli.runs.batch.item import Item
from inr_cli.runs.compare import ModelComparison
from inr_cli.runs.compare_summary import summarize
from inr_cli.runs.setup import Request, Run

COMMAND = "compare image in --models lrnn,siren --seeds 2 --steps 4 --out c --no-figure"


@pytest.fixture
def pictures(inrfit):
    """Two smooth pictures, and noise that no tight budget can fit."""
    Path("in").mkdir()
    y, x = np.mgrid[:16, :16] / 16
    for name, values in {"a": x * y, "b": np.sin(3 * x + y) ** 2}.items():
        write(f"in/{name}.png", values)
    write("in/noise.png", np.random.default_rng(0).random((16, 16)))


def write(name, values):
    Image.fromarray(np.uint8(255 * values)).save(name)


def reports(table, model):
    return [json.loads(Path("c", run, "report.json").read_text()) for run in table["runs"][model]]


def test_the_table_holds_the_statistics_of_the_runs(inrfit, pictures):
    done = inrfit(*COMMAND.split(), "--steps", 16, "--target-psnr", 22, "--json")
    with Path("c/compare.csv").open() as file:
        sheet = {row["model"]: row for row in csv.DictReader(file)}
    for row in done.report["models"]:
        found = reports(done.report, row["model"])
        psnr = np.reshape([report["metrics"]["psnr"] for report in found], (3, 2))
        assert row["psnr"] == pytest.approx(psnr.mean()) == float(sheet[row["model"]]["psnr"])
        assert row["psnr_sd"] == pytest.approx(psnr.std(ddof=1))
        assert row["psnr_seed_sd"] == pytest.approx(psnr.mean(0).std(ddof=1))
        reached = [report for report in found if report["metrics"]["psnr"] >= 22]
        assert 0 < len(reached) < 6 and row["reached_target"] == len(reached) / 6
        assert row["steps_to_target"] == round(np.mean([report["steps"] for report in reached]))
        for name in ("compare.md", "compare.tex"):
            assert f"{psnr.mean():.2f} dB" in Path("c", name).read_text(encoding="utf-8")
    assert Path("c/compare.png").stat().st_size > 10_000


def test_a_bad_file_fails_alone_and_an_interrupted_comparison_goes_on(
    inrfit, pictures, no_figures, monkeypatch
):
    Path("in/0.png").write_text("no picture")
    attempt, items = local.attempt, []

    def interrupting(*arguments):
        items.append(attempt(*arguments))
        if len(items) == 7:
            signal.raise_signal(signal.SIGINT)
        return items[-1]

    monkeypatch.setattr(local, "attempt", interrupting)
    assert inrfit(*COMMAND.split()).code == 130 and not Path("c/compare.json").exists()
    done = inrfit(*COMMAND.split(), "--json")
    assert [item.run.reused for item in items[11:]] == [True] * 3 + [False] * 9
    assert done.code == 1 and "0.png" in done.err and "0.png" in done.report["notes"][-1]
    assert [row["inputs"] for row in done.report["models"]] == [3, 3]


def test_a_plugin_is_compared_and_its_name_stays_text(inrfit, pictures):
    name = r"=$\a_&[x]<b>%$.py"
    Path(name).write_text("from torch.nn import Tanh")
    flags = ("--models", f"siren,{name}:Tanh", "--seeds", 1, "--steps", 3, "--out", "c")
    done = inrfit("compare", "image", "in/a.png", *flags, "--no-figure")
    assert done.code == 0 and f"{name}:Tanh" in done.out
    assert f"'{name}:Tanh" in Path("c/compare.csv").read_text()
    assert r"=\$\\a\_\&\[x\]\<b\>%\$.py:Tanh" in Path("c/compare.md").read_text(encoding="utf-8")
    escaped = r"=\$\textbackslash{}a\_\&{[}x]\textless{}b\textgreater{}\%\$.py:Tanh"
    assert escaped in Path("c/compare.tex").read_text(encoding="utf-8")


def test_a_models_tuning_does_not_raise_its_budget(samples, tmp_path):
    base = Request("ct", samples / "sinogram.npy", out=tmp_path)
    requests = ModelComparison(base, [base.input], ["siren", "hashgrid"], 1).requests
    assert [request.resolved().params_per_value for request in requests] == [0.4, 0.4]


def made_up(model, name, parameters, metrics):
    report = {"model": {"parameters": parameters}, "metrics": metrics, "baselines": {}, "seed": 0}
    report |= {"steps": 1, "seconds": {"fit": 1.0}, "stop_reason": "steps", "reached_target": None}
    return Item(Request("image", Path(name), flags={"model": model}), Run(Path(), report))


@pytest.mark.parametrize(("parameters", "equal"), [(1029, True), (1031, False)])
def test_every_table_says_if_the_budgets_differ(parameters, equal):
    items = {"a": [made_up("a", "x", 1000, {})], "b": [made_up("b", "x", parameters, {})]}
    table = summarize("image", Path(), items)
    assert table["equal_budgets"] == table["models"][0]["equal_budgets"] == equal
    for text in (compare_table.as_markdown(table), compare_table.as_latex(table)):
        assert ("not equal" not in text) == equal


def test_a_score_that_one_model_lacks_is_left_out_for_all():
    def runs(model, *levels):
        found = [{"psnr": level, "held_out": {"psnr": 9.0, "mse": 0.1}} for level in levels]
        return [made_up(model, name, 10, each) for name, each in zip("xy", found, strict=True)]

    table = summarize("image", Path(), {"a": runs("a", 30.0, 90.0), "b": runs("b", 31.0, None)})
    assert [row["psnr"] for row in table["models"]] == [30, 31] and "for y" in table["notes"][0]
    header, rows = compare_table.as_text(table)
    assert rows[0][header.index("held out PSNR")] == "9.00 dB ± 0.00"


@pytest.mark.parametrize("own", [[], ["--set", "params_per_value=2"]], ids=str)
def test_only_the_users_own_setting_is_said_to_have_no_effect(inrfit, pictures, no_figures, own):
    done = inrfit("compare", "image", "in/a.png", "--params", 200, "--steps", 2, *own)
    assert done.code == 0 and ("no effect" in done.err) == bool(own), done.err
