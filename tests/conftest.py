import gc
import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import torch
import typer
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from inr_cli import process
from inr_cli.cli.app import main
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.compute import Compute, select

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
# Hypothesis also draws the constants of whatever source has been imported, so an example would
# depend on the tests that ran before.
providers._get_local_constants = lambda: providers._local_constants

ROOT = Path(__file__).parent.parent


def pytest_configure():
    """Each xdist worker keeps to one core. Threads that wait for a busy core are very slow."""
    process.tune()
    typer.main.get_command = cache(typer.main.get_command)  # a call would rebuild every command
    worker = os.environ.get("PYTEST_XDIST_WORKER")
    if worker and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})


def pytest_collection_finish():
    gc.freeze()  # torch's million objects need not be searched for cycles again and again


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if item.get_closest_marker("slurm") and not os.environ.get("INRFIT_TEST_SLURM"):
        pytest.skip("run tests/slurm.sh")


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def report(self):
        """The one line that --json prints."""
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture
def inrfit(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, with an empty folder as the working directory."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Finished(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes longer than a small fit, so tests that do not look at the figure skip it."""

    def blank(path, *_):
        path.write_bytes(b"")
        return b""

    monkeypatch.setattr("inr_cli.runs.pages.write_figure", blank)


@pytest.fixture
def coarse_maps(monkeypatch):
    """Likewise, the grid that a fit of points writes takes longer than a small fit."""
    from inr_cli.tasks.points.model import LENGTHS

    for axes, length in {1: 256, 2: 64, 3: 16, 5: 4}.items():
        monkeypatch.setitem(LENGTHS, axes, length)


@pytest.fixture(scope="session")
def samples():
    return ROOT / "samples"


@pytest.fixture(scope="session")
def fixtures():
    return ROOT / "tests" / "fixtures"


@pytest.fixture
def cpu():
    return select("cpu")


@pytest.fixture
def meta():
    """A device without data: a stray CPU tensor, or a wait for a value, is an error on it."""
    return Compute(torch.device("meta"), REFERENCE, chunk_bytes=1 << 28)
