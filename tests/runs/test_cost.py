"""A large input keeps its default, and is told what that costs."""

import numpy as np
import pytest
from PIL import Image

import inr_cli
from inr_cli import process
from inr_cli.fitting import cost
from inr_cli.runs.setup import Request, Setup


def test_the_default_does_not_change_with_size(tmp_path, samples):
    Image.new("RGB", (4000, 3000)).save(tmp_path / "large.png")
    large, small = (
        Setup(Request("image", p)) for p in (tmp_path / "large.png", samples / "astronaut.png")
    )
    assert large.values == 36_000_000 and large.settings == small.settings


def test_a_long_fit_says_what_it_costs_once(inrfit, samples, monkeypatch):
    flags = ("image", samples / "cameraman.png", "--max-side", 32, "--no-figure", "--force")
    monkeypatch.setattr(cost, "_MEASURED_SECONDS", 0)
    monkeypatch.setattr(cost, "_LONG_SECONDS", 1e6)
    assert "roughly" not in inrfit(*flags).err
    monkeypatch.setattr(cost, "_LONG_SECONDS", 0)
    said = inrfit(*flags).err
    assert said.count("roughly") == 1 and "GB of memory" in said and "--preset fast" in said


def test_what_cannot_fit_is_refused_before_it_is_decoded(inrfit, monkeypatch, tmp_path):
    Image.new("RGB", (4000, 3000)).save("large.png")
    monkeypatch.setattr(cost, "memory_limit", lambda: 2e9)
    monkeypatch.setattr(Image.Image, "load", None)
    done = inrfit("image", "large.png")
    assert done.code == 2 and "3.2 GB" in done.err and "--preset fast" in done.err
    assert not (tmp_path / "runs").exists()


def test_a_volume_is_refused_by_the_networks_that_it_needs(monkeypatch):
    noise = np.random.default_rng(0).random((20, 20, 20))
    monkeypatch.setattr(cost, "memory_limit", lambda: cost._peak_bytes(8000, 8000))
    assert inr_cli.fit("volume", 0 * noise, preset="exact", save=False).report["reached_target"]
    with pytest.raises(inr_cli.InputError, match="of memory"):
        inr_cli.fit("volume", noise, preset="exact", save=False)


def test_a_schedulers_limit_counts(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/old\n0::/job/step\n",
        "sys/fs/cgroup/memory/old/memory.limit_in_bytes": "7000\n",
        "sys/fs/cgroup/job/memory.max": "5000\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert sorted(process._cgroup_limits(tmp_path)) == [5000, 7000]
