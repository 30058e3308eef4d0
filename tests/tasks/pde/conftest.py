import pytest
import torch

import inr_cli
from inr_cli.equations.spec import read_spec
from inr_cli.kernels.compute import select


@pytest.fixture(autouse=True)
def one_thread():
    """These matrices are so small that more threads would only wait for each other."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def cpu():
    return select("cpu", threads=1)


@pytest.fixture
def spec(tmp_path):
    """Writes a spec, given as text or bytes, and returns its path."""

    def write(content):
        path = tmp_path / "spec.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def problem(spec):
    return lambda content: read_spec(spec(content))


@pytest.fixture
def solve(spec, tmp_path):
    """Solves a spec with the defaults, but for any flags, and returns the run."""
    options = {"out_root": tmp_path / "runs", "device": "cpu", "threads": 1, "figure": False}
    return lambda content, **flags: inr_cli.fit("pde", spec(content), **options | flags)
