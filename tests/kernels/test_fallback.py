"""What happens when a kernel or a device lets the run down."""

import os
import subprocess
import sys

import pytest
import torch

from inr_cli.errors import FitError, InputError
from inr_cli.kernels import backend as backend_module
from inr_cli.kernels import compute as compute_module
from inr_cli.kernels.backend import REFERENCE, Backend
from inr_cli.kernels.compute import Compute
from inr_cli.kernels.cpu import ops


def wrong(chain, theta, x):
    return x[:, :1]


def broken(*_):
    raise RuntimeError("ptxas failed")


@pytest.mark.parametrize(("kernel", "why"), [(wrong, "differs from its twin"), (broken, "ptxas")])
def test_a_bad_kernel_is_replaced_and_reported(
    inrfit, samples, monkeypatch, no_figures, kernel, why
):
    monkeypatch.setattr(ops, "evaluate_chain", kernel)
    monkeypatch.setattr(compute_module, "backend_for", lambda _: Backend("numba"))
    done = inrfit("image", samples / "cameraman.png", "--max-side", 32, "--device", "cpu", "--json")
    assert done.code == 0 and done.report["written"]["exact"]
    assert why in done.err
    assert any("'evaluate_chain' failed its self-check" in text for text in done.report["warnings"])


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError, RuntimeError("MPS backend out of memory")]
)
def test_out_of_memory_halves_the_chunk_and_loses_nothing(meta, error):
    def work(part):
        if part.stop - part.start > 30:
            raise error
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
backend("numba").say = print
backend("numba").wave(torch.ones(1, 1, 3), "sine")
print(len(wave_forward.stats.cache_hits), len(wave_forward.stats.cache_misses))
"""
    Backend("numba").wave(torch.ones(1, 1, 3), "sine")
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == ["1", "0"]


def test_the_cache_is_keyed_by_every_source_and_the_cpu(tmp_path, monkeypatch):
    from inr_cli.kernels.cpu import layers, simd

    keys = set()
    for text in ("LANES = 8", "LANES = 16"):
        (tmp_path / "helper.py").write_text(text)
        keys.add(simd._cache_key(tmp_path))
    monkeypatch.setattr(simd.binding, "get_host_cpu_name", lambda: "another")
    assert len({*keys, simd._cache_key(tmp_path)}) == 3
    assert simd._CACHE_KEY in layers.wave_forward._cache._impl.filename_base


@pytest.mark.skipif(sys.platform != "linux", reason="only there is fork a usual way to start")
def test_a_forked_worker_fits_after_its_parent():
    script = """
import multiprocessing, numpy, inr_cli
def work():
    picture = numpy.random.default_rng(0).random((200, 200))
    inr_cli.fit("image", picture, save=False, threads=2, steps=1, device="cpu")
work()
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join(100)
child.kill()
raise SystemExit(child.exitcode != 0)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_auto_passes_by_a_gpu_that_does_not_work(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    compute = compute_module.select("auto")
    assert compute.device.type == "cpu" and "no kernel image" in compute.warnings()[0]
    with pytest.raises(InputError, match="no kernel image"):
        compute_module.select("cuda")


def test_auto_takes_the_cpu_on_a_mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert compute_module.select("auto").device.type == "cpu"


def test_jobs_share_a_gpus_memory_and_tf32_is_off_only_meanwhile(monkeypatch):
    monkeypatch.setattr("inr_cli.kernels.devices._why_unusable", lambda _: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 32, 1 << 33))
    alone, shared = (compute_module.select("auto", jobs=jobs, job=jobs - 1) for jobs in (1, 8))
    assert (alone.device.index, shared.device.index) == (0, 1)
    assert alone.chunk_bytes == 4 * shared.chunk_bytes
    with alone.configured():
        assert torch.backends.cudnn.conv.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"


@pytest.mark.parametrize("part", ["forward", "backward"])
def test_a_triton_kernel_that_fails_on_a_new_shape_gives_way_to_its_twin(monkeypatch, part):
    monkeypatch.setitem(backend_module._MODULES, "triton", ops.__name__)
    kernels, u = Backend("triton"), torch.randn(1, 2, 5, requires_grad=True)
    assert kernels.usable("wave", "sine", u)
    checked = kernels.compile_seconds
    monkeypatch.setattr(ops, f"wave_{part}", broken)
    (grad,) = torch.autograd.grad(kernels.wave(u, "sine").sum(), u)
    assert torch.allclose(grad, u.cos(), atol=1e-5) and "ptxas" in kernels.failures["wave"]
    assert kernels.compile_seconds > checked


def test_a_library_leaves_the_process_as_it_was(samples, tmp_path):
    script = f"""
import threading, torch, inr_cli, inr_cli.nn, inr_cli.process
inr_cli.process.tune = None
torch.set_num_threads(3)
state = torch.get_rng_state()
path, out = {str(samples / "cameraman.png")!r}, {str(tmp_path)!r}
inr_cli.fit("image", path, max_side=16, out=out, threads=2, figure=False).load().render()
print(torch.get_num_threads(), torch.equal(state, torch.get_rng_state()))
later = threading.Thread(target=lambda: print(torch.get_num_threads()))
later.start()
later.join()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "3",
        "True",
        "3",
    ]


def test_a_first_use_says_that_it_compiles_and_compiles_only_what_it_needs(tmp_path):
    script = """
import torch
from inr_cli.kernels.backend import backend
from inr_cli.kernels.cpu.layers import wave_backward
backend("numba").say = print
backend("numba").wave(torch.ones(1, 1, 3), "sine")
print(len(wave_backward.signatures))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    out = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert out.startswith("Compiling") and out.splitlines()[1:] == ["0"]
