"""A step of each task stays on its device. On `meta`, a stray CPU tensor or a wait for a value is
an error; the tests marked `gpu` do the same on real hardware. The PDE, Linearizer and Vector
Network tests check their own steps."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import inr_cli
from inr_cli.fields.models import MODELS
from inr_cli.fitting import fit
from inr_cli.fitting.init import from_samples, init_tiles
from inr_cli.fitting.plan import plan
from inr_cli.kernels.compute import select
from inr_cli.runs.resolve import resolve
from inr_cli.solvers.scheduler import Goal, Ladder, TileScheduler
from inr_cli.solvers.tiles import EXACT, GUIDED, TIGHT, TileLearner
from inr_cli.tasks.ct.job import CtJob
from inr_cli.tasks.ct.reconstruction import SlabFit
from inr_cli.tasks.ct.scaled import ScaledScan, Views
from inr_cli.terms.between import Between
from inr_cli.terms.patches import Patches
from inr_cli.terms.samples import GridSamples

SHAPES = {"image": (40, 30), "audio": (500,)}
pytestmark = pytest.mark.usefixtures("no_figures")


class OneDevice(TorchDispatchMode):
    """Stricter than `meta` alone, whose matrix products and indexing accept a CPU operand."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and t.ndim]
        assert len({tensor.device for tensor in tensors}) <= 1, f"{operation} mixes devices"
        return operation(*args, **kwargs or {})


@pytest.fixture(params=["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def on(request, meta):
    return meta if request.param == "meta" else select("cuda")


def check_steps(on, step):
    """The first calls compile and check kernels. After that, none may wait for the device."""
    step(), step()
    if on.device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        with OneDevice():
            assert step().device.type == on.device.type
    finally:
        if on.device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")


def tile_learner(on, task, preset="default", planes=None, **options):
    """With equal tiles: sizing them needs values, which `meta` has not."""
    settings = resolve(task, preset, options)
    chosen = plan(SHAPES[task], 1, False, settings)
    planes = torch.rand(1, *SHAPES[task], device=on.device) if planes is None else planes
    patches, count = Patches(planes, chosen.layout), chosen.layout.networks
    ladder = Ladder(np.ones(1), np.array([preset == "default"]), np.zeros((count, 1)), 0)
    scheduler = TileScheduler(np.ones(count), np.ones(count), ladder, Goal())
    init = partial(init_tiles, patches, 0)
    return TileLearner(
        chosen.networks, patches, init, scheduler, settings.solver, on, Between(patches)
    )


@pytest.mark.parametrize("preset", ["default", "compact"])
@pytest.mark.parametrize("model", ["lrnn", "hermite"])
@pytest.mark.parametrize("task", SHAPES)
def test_a_tile_step(on, task, model, preset):
    learner, kinds = tile_learner(on, task, preset, model=model), (TIGHT, GUIDED, EXACT)
    learner.scheduler.age[1] = 1  # one starts, and one goes on
    check_steps(on, lambda: sum(learner.step(kind, np.arange(2)) for kind in kinds))


@pytest.mark.parametrize(("task", "model"), [("audio", "lrnn"), *(("image", m) for m in MODELS)])
def test_a_single_networks_step(on, task, model):
    settings = resolve(
        task, None, {"model": model, "single": True, "params": 2000}, {"solver.batch": 400}
    )
    samples = GridSamples(torch.rand(1, *SHAPES[task], device=on.device))
    init = from_samples(plan(SHAPES[task], 1, False, settings), samples, 0)
    learner = fit.descent_learner(init, [samples], fit.FitOptions(settings, on))
    check_steps(on, lambda: learner.step(0.5))


@pytest.mark.parametrize("single", [False, True])
def test_a_ct_step(on, cpu, samples, single):
    settings = resolve("ct", None, {"size": 32, "single": single, "stripes": True})
    job = CtJob(samples / "sinogram.npy", settings, cpu)
    scaled = ScaledScan(job.scan, settings, cpu)  # its scale is read from real values
    scaled.compute, scaled.used = on, Views(scaled.used.index, job.scan, on)
    work = SlabFit(scaled, job.slabs[0], 0.01, 0.01, 1, "", None)
    estimate = torch.rand(32, 32, device=on.device)
    terms = work.terms(scaled.used, estimate)
    learner = fit.descent_learner(work.init(estimate), terms, fit.FitOptions(settings, on))
    check_steps(on, lambda: learner.step(0.5))


def test_a_tile_step_that_runs_out_of_memory_gives_the_same_weights(cpu, monkeypatch):
    planes, tiles = torch.rand(1, *SHAPES["image"]), np.arange(6)
    whole, short = (tile_learner(cpu, "image", planes=planes, model="fourier") for _ in range(2))
    whole.step(GUIDED, tiles)
    solve = cpu.kernels.damped_step

    def small_memory(factors, damping):
        if len(damping) > 2:
            raise torch.OutOfMemoryError
        return solve(factors, damping)

    monkeypatch.setattr(cpu.kernels, "damped_step", small_memory)
    gpu_like = replace(cpu, device=torch.device("meta"))  # takes the path that retries
    gpu_like.chunked(lambda part: short.step(GUIDED, tiles[part]), 6, 1 << 20)
    assert (
        torch.allclose(short.pools[0].theta, whole.pools[0].theta, atol=1e-5) and gpu_like.notices
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("task", "name", "options", "key", "least"),
    [
        ("image", "cameraman.png", {}, "psnr", 120),
        ("image", "cameraman.png", {"single": True}, "psnr", 50),
        ("audio", "bach.wav", {}, "psnr", 120),
        ("ct", "sinogram_truth.npy", {"simulate": True}, "psnr", 30),
    ],
)
def test_whole_fits_on_a_gpu(samples, tmp_path, task, name, options, key, least):
    run = inr_cli.fit(task, samples / name, out=tmp_path, device="cuda", **options)
    assert run.report["metrics"][key] >= least and run.report["backend"] == "triton"
    assert not run.report["warnings"]
    assert abs(run.load("cuda").render() - run.load("cpu").render()).max() < 1e-4


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("task", "name", "steps", "key", "most"),
    [
        ("pde", "heat.yaml", 60, "relative_l2", 1e-4),
        ("linearizer", "digits.npz", 600, "mse", 0.04),
        ("vn", "spectra.csv", 100, "mse", 0.01),
    ],
)
def test_the_other_tasks_on_a_gpu(samples, tmp_path, task, name, steps, key, most):
    report = inr_cli.fit(task, samples / name, out=tmp_path, device="cuda", steps=steps).report
    assert report["metrics"][key] <= most and report["device"].startswith("cuda")


@pytest.mark.gpu
def test_a_real_shortage_of_memory(samples, tmp_path):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(150e6 / torch.cuda.mem_get_info()[1])
    try:
        report = inr_cli.fit("image", samples / "cameraman.png", out=tmp_path, device="cuda").report
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert report["written"]["exact"] and "ran out of memory" in report["warnings"][0]
