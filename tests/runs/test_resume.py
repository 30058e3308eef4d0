"""Interruptions of every kind: nothing is lost, and nothing half-written is left."""

import errno
import json
import signal
from pathlib import Path

import pytest
import torch
from filelock import FileLock

import inr_cli
from inr_cli.formats.models import read_model
from inr_cli.runs.listener import Listener

pytestmark = pytest.mark.usefixtures("no_figures")
NETWORK = f"{Path(__file__).parents[2]}/samples/networks.py:FourierFeatures"
CASES = {
    "tiles": ("image", "astronaut.png", {"max_side": 40}),
    "blend": ("image", "astronaut.png", {"max_side": 40, "preset": "compact", "steps": 10}),
    "single": (
        "image",
        "cameraman.png",
        {"max_side": 64, "single": True, "steps": 30, "params": 3000},
    ),
    "restored": ("image", "cameraman.png", {"max_side": 20, "denoise": True, "upscale": 2}),
    "audio": ("audio", "bach.wav", {"duration": 0.1, "preset": "compact", "steps": 12}),
    "volume": ("volume", "vortex.npy", {"params": 1500, "steps": 10}),
    "direct": (
        "image",
        "cameraman.png",
        {"max_side": 20, "denoise": True, "direct": True, "steps": 30, "model": NETWORK},
    ),
    "ct": ("ct", "sinogram.npy", {"size": 32, "steps": 30, "views_per_step": 20}),
}


class At(Listener):
    def __init__(self, step, action):
        self.step, self.action, self.first = step, action, None

    def progress(self, stage):
        # These are checkpointed only when they are done.
        if stage.name.startswith(("pixel", "alignment", "denoise", "upscale")):
            return
        self.first = self.first or stage.outcome.steps
        if stage.outcome.steps == self.step:
            self.step = None  # a step may come in parts
            self.action()


def crash():
    raise MemoryError


@pytest.mark.parametrize("ending", ["signal", "crash"])
@pytest.mark.parametrize("case", CASES)
def test_a_resumed_fit_equals_an_uninterrupted_one(samples, tmp_path, monkeypatch, case, ending):
    task, name, options = CASES[case]

    def fit(out, listener=None):
        return inr_cli.fit(
            task, samples / name, out=tmp_path / out, listener=listener, device="cpu", **options
        )

    if ending == "crash":
        monkeypatch.setattr("inr_cli.runs.trainer.CHECKPOINT_SECONDS", 0)
        monkeypatch.setattr("inr_cli.runs.trainer._CHECKPOINT_COST", 0)
    with pytest.raises((KeyboardInterrupt, MemoryError)):
        fit(
            "cut", At(6, crash if ending == "crash" else lambda: signal.raise_signal(signal.SIGINT))
        )
    watcher = At(None, None)
    resumed, whole = fit("cut", watcher), fit("whole")
    assert watcher.first >= 6 and resumed.report["steps"] == whole.report["steps"]
    a, b = read_model(resumed.folder).tensors, read_model(whole.folder).tensors
    assert all(torch.equal(a[key], b[key]) for key in b)
    assert not (resumed.folder / "checkpoint.safetensors").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_best_so_far(inrfit, samples, tmp_path, monkeypatch, number):
    monkeypatch.setattr(
        "inr_cli.cli.display.Bar.progress", At(3, lambda: signal.raise_signal(number)).progress
    )
    done = inrfit("image", samples / "cameraman.png", "--max-side", 64, "--out", "run")
    report = json.loads((tmp_path / "run" / "report.json").read_text())
    assert done.code == 128 + number and report["stop_reason"] == "interrupted"
    assert report["metrics"]["psnr"] > 20 and (tmp_path / "run" / "reconstruction.png").exists()


def test_a_folder_has_one_writer(inrfit, samples, tmp_path):
    (tmp_path / "run").mkdir()
    with FileLock(tmp_path / "run" / ".lock"):
        done = inrfit("image", samples / "cameraman.png", "--out", "run")
    assert done.code == 2 and "Another process" in done.err


def test_a_full_disk_is_a_clear_error_and_the_rerun_completes(
    inrfit, samples, tmp_path, monkeypatch
):
    command, write = (
        ("image", samples / "cameraman.png", "--max-side", 16, "--out", "run"),
        Path.write_bytes,
    )

    def write_half(path, data):
        if bytes(data[:4]) == b"\x89PNG":
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        done = inrfit(*command)
    assert done.code == 2 and "No space left" in done.err
    assert not [*(tmp_path / "run").glob("re*"), *(tmp_path / "run").glob(".partial*")]
    assert inrfit(*command, "--json").report["written"]["exact"]
