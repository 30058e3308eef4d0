"""The operations that a GPU would be asked for, counted without one.

An operation is a Triton launch, or one of torch's that is no view and no bare allocation. A step
runs on the `meta` device. A whole fit needs values, so it runs on the CPU in a GPU's chunks, and
each fused call counts as what Triton's would take.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import torch
from harness import CAMERAMAN, SAMPLES, check, finish
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from inr_cli.fitting import fit
from inr_cli.fitting.plan import plan
from inr_cli.formats.images import read_image
from inr_cli.kernels import compute, workers
from inr_cli.kernels.backend import Backend, backend
from inr_cli.kernels.cpu import ops as cpu_ops
from inr_cli.kernels.gpu import ops
from inr_cli.runs.resolve import resolve
from inr_cli.solvers.scheduler import Goal
from inr_cli.solvers.tiles import GUIDED, TileLearner
from inr_cli.tasks.ct.job import CtJob
from inr_cli.tasks.ct.reconstruction import SlabFit
from inr_cli.tasks.ct.scaled import ScaledScan, Views
from inr_cli.terms.between import Between
from inr_cli.terms.patches import Patches
from inr_cli.terms.samples import GridSamples

COUNTS = Counter()
FREE = ("empty", "new_empty", "empty_like", "_unsafe_view", "lift_fresh")
PICTURE = torch.from_numpy(read_image(CAMERAMAN).floats()[None, ..., 0]).float()


class Counting(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        COUNTS["free" if operation.is_view or name in FREE else name] += 1
        return operation(*args, **kwargs or {})


class Unchecked(Backend):
    """A self-check needs values."""

    def _check(self, name, *_):
        self.ops = ops
        return self.has(name)


def report(name, work, most):
    work()
    COUNTS.clear()
    with Counting():
        work()
    free = COUNTS.pop("free", 0)
    print(f"{name}, beside {free:,} views and allocations:", dict(COUNTS.most_common(6)))
    check("operations", COUNTS.total(), at_most=most)


def tile_step(meta, cpu):
    settings = resolve("image", None)
    chosen = plan(PICTURE.shape[1:], 1, False, settings)
    real = fit.tile_learner(
        chosen, GridSamples(PICTURE), fit.FitOptions(settings, cpu, goal=Goal(1e-12))
    )
    patches, scheduler = Patches(PICTURE.to("meta"), chosen.layout), real.scheduler
    learner = TileLearner(
        chosen.ladder, patches, None, scheduler, real.settings, meta, Between(patches)
    )
    scheduler.age[:] = 1
    tiles = np.flatnonzero(scheduler.ladder.exact[scheduler.rung])
    report("a default tile step", lambda: learner.step(GUIDED, tiles), 60)


def whole_fit(cpu):
    def counted(name):
        real = getattr(cpu_ops, name)

        def call(*arguments):
            getattr(ops, name)(*arguments)
            with _disable_current_modes():
                return real(*arguments)

        setattr(cpu_ops, name, call)

    def upload(self, tensor):
        COUNTS["upload"] += 1
        return tensor

    counted("marquardt_step")
    compute.Compute.upload = upload
    settings = resolve("image", "fast")
    chosen = plan(PICTURE.shape[1:], 1, False, settings)
    options = fit.FitOptions(settings, cpu, goal=Goal(10 ** (-settings.target_psnr / 10)))
    report("a whole fast fit", lambda: fit.fit(chosen, [GridSamples(PICTURE)], options), 5000)


def ct_step(meta, cpu):
    settings = resolve("ct", None)
    job = CtJob(SAMPLES / "sinogram.npy", settings, cpu)
    scaled = ScaledScan(job.scan, settings, cpu)
    scaled.compute, scaled.used = meta, Views(scaled.used.index, job.scan, meta)
    work = SlabFit(scaled, job.slabs[0], 0.01, 0.01, 1, "", None)
    estimate = torch.rand(job.plan.layout.shape, device="meta")
    terms = work.terms(scaled.used, estimate)
    learner = fit.descent_learner(work.init(estimate), terms, fit.FitOptions(settings, meta))
    report("a CT step", lambda: learner.step(0.5), 120)


if __name__ == "__main__":
    ops.launch = lambda *_, **__: COUNTS.update(["launch"])
    workers.share = lambda work, jobs, _: [work(job) for job in jobs]  # modes stay in one thread
    on_cpu = compute.Compute(torch.device("cpu"), backend("numba"), 1, 2 << 30)
    on_meta = replace(on_cpu, device=torch.device("meta"), kernels=Unchecked("triton"))
    tile_step(on_meta, on_cpu)
    ct_step(on_meta, on_cpu)
    whole_fit(on_cpu)
    finish()
