"""A large input keeps its default, and is told what that costs."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image

import inr_cli
from inr_cli import loop, process
from inr_cli.fitting import cost
from inr_cli.fitting.fit import FitOptions, fit
from inr_cli.fitting.plan import plan
from inr_cli.runs.resolve import resolve
from inr_cli.runs.setup import Request, Setup
from inr_cli.terms.samples import GridSamples


def test_the_default_does_not_change_with_size(tmp_path, samples):
    Image.new("RGB", (4000, 3000)).save(tmp_path / "large.png")
    large, small = (
        Setup(Request("image", p)) for p in (tmp_path / "large.png", samples / "astronaut.png")
    )
    assert large.values == 36_000_000 and large.settings == small.settings


@pytest.mark.parametrize(("seconds", "times"), [(3, 0), (600, 1)])
def test_a_long_fit_says_what_it_costs_once(cpu, seconds, times):
    settings, said = resolve("image", None), []
    samples = GridSamples(torch.rand(1, 32, 32, generator=torch.Generator().manual_seed(0)))

    class Slow:
        """A trainer on a machine whose first step takes so long."""

        say = said.append

        def run(self, learner, limits, name, display, watch):
            clock = itertools.count(0, seconds).__next__
            return loop.run(learner, loop.Limits(3), observe=watch, clock=clock)

    fit(plan((32, 32), 1, False, settings), [samples], FitOptions(settings, cpu, Slow()))
    assert len(said) == times
    assert all("GB of memory" in text and "--preset fast" in text for text in said)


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
