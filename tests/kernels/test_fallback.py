"""What happens when a kernel or a device lets the run down."""

import subprocess
import sys

import pytest
import torch

from inr_cli.errors import FitError
from inr_cli.kernels import compute as compute_module
from inr_cli.kernels.backend import REFERENCE, Backend
from inr_cli.kernels.compute import Compute
from inr_cli.kernels.cpu import ops


def wrong(u, v, kind):
    return u.sum(2)


def broken(u, v, kind):
    raise RuntimeError("ptxas failed")


@pytest.mark.parametrize(("kernel", "why"), [(wrong, "differs from its twin"), (broken, "ptxas")])
def test_a_bad_kernel_is_replaced_and_reported(
    inrfit, samples, monkeypatch, no_figures, kernel, why
):
    monkeypatch.setattr(ops, "product_forward", kernel)
    monkeypatch.setattr(compute_module, "backend_for", lambda _: Backend("numba"))
    done = inrfit("image", samples / "cameraman.png", "--max-side", 32, "--device", "cpu", "--json")
    assert done.code == 0 and done.report["written"]["exact"]
    assert why in done.err
    assert any("'product' failed its self-check" in text for text in done.report["warnings"])


def test_out_of_memory_halves_the_chunk_and_loses_nothing(meta):
    def work(part):
        if part.stop - part.start > 30:
            raise torch.OutOfMemoryError
        return list(range(100))[part]

    parts = meta.chunked(work, 100, 1 << 20)
    assert [len(part) for part in parts] == [25] * 4
    assert [item for part in parts for item in part] == list(range(100))
    assert "ran out of memory" in meta.warnings()[0]


def test_out_of_memory_for_one_item_is_a_clear_error(meta):
    def work(part):
        raise torch.OutOfMemoryError

    with pytest.raises(FitError, match="--device cpu"):
        meta.chunked(work, 100, 1 << 20)


def test_mps_hands_float64_to_the_cpu_with_a_notice():
    mps = torch.device("mps")
    assert compute_module.backend_for(mps) is REFERENCE
    compute = Compute(mps, REFERENCE).for_float64()
    assert compute.device.type == "cpu" and "float64" in compute.warnings()[0]


def test_kernels_come_from_the_cache_in_a_second_process():
    script = """
import torch
from inr_cli.kernels.backend import backend
from inr_cli.kernels.cpu.layers import wave_forward
backend("numba").wave(torch.ones(1, 1, 3), "sine")
print(len(wave_forward.stats.cache_hits), len(wave_forward.stats.cache_misses))
"""
    Backend("numba").wave(torch.ones(1, 1, 3), "sine")
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["1", "0"]
