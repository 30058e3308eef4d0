"""What makes two requests the same run."""

import json

import pytest

import inr_cli
from inr_cli.runs import presets
from inr_cli.runs.listener import Listener
from inr_cli.runs.setup import Request, Setup

SMALL = {"max_side": 16, "figure": False}


@pytest.fixture
def retune(monkeypatch):
    read, default = presets._read_built_in, presets.FOLDER / "image" / "default.yaml"

    def retuned(path):
        return read(path) | ({"margin": 2, "params_per_value": 4} if path == default else {})

    return lambda: monkeypatch.setattr(presets, "_read_built_in", retuned)


@pytest.mark.parametrize("where", ["out", "out_root"])
@pytest.mark.parametrize("preset", [None, "fast"])
def test_retuning_a_default_disowns_no_run(samples, tmp_path, retune, where, preset):
    options = SMALL | {where: tmp_path, "preset": preset}
    first = inr_cli.fit("image", samples / "cameraman.png", **options)
    retune()
    assert Request("image", samples, preset).resolved().margin == 2
    again = inr_cli.fit("image", samples / "cameraman.png", **options)
    assert again.reused and (again.folder, again.report) == (first.folder, first.report)


def test_a_checkpoint_of_other_tuning_is_not_resumed(samples, retune):
    request = Request("image", samples / "cameraman.png")
    before = Setup(request).folder.identity
    retune()
    after = Setup(request).folder.identity
    assert before.id == after.id and before.settings_id != after.settings_id


def test_the_id_follows_what_was_asked_and_not_its_spelling(samples, tmp_path):
    def run_id(preset=None, settings=None, **flags):
        request = Request("image", samples / "cameraman.png", preset, settings or {}, flags)
        return Setup(request).folder.identity.id

    own = tmp_path / "own.yaml"
    own.write_text("base: fast\nparams: 20k\n")
    assert run_id() == run_id("default", model="lrnn", seed=0)
    assert run_id(str(own)) == run_id("fast", params=20_000) == run_id("fast", {"params": "20k"})
    others = [run_id(), run_id("fast"), run_id(seed=1), run_id(model="siren"), run_id(str(own))]
    others += [run_id(settings={"target_psnr": None}), run_id(settings={"solver.damping": 0.3})]
    assert len(set(others)) == len(others)


def test_a_runs_config_repeats_it(samples, tmp_path):
    first = inr_cli.fit("image", samples / "cameraman.png", preset="fast", out=tmp_path, **SMALL)
    asked = {"max_side": 16, "model.name": "lrnn", "seed": 0}
    assert first.report["request"] == {"preset": "fast", "settings": asked}
    options = {"preset": tmp_path / "config.yaml", "out": tmp_path, "figure": False}
    assert inr_cli.fit("image", samples / "cameraman.png", **options).reused


def test_reusing_the_run_of_another_version_says_so(samples, tmp_path):
    report = inr_cli.fit("image", samples / "cameraman.png", out=tmp_path, **SMALL).report
    report["versions"]["inrfit"] = "0.2.9"
    (tmp_path / "report.json").write_text(json.dumps(report))
    listener, said = Listener(), []
    listener.say = said.append
    run = inr_cli.fit("image", samples / "cameraman.png", out=tmp_path, listener=listener, **SMALL)
    assert run.reused and "inrfit 0.2.9" in said[0]
