"""Your own network and measurement: `python benchmarks/research.py DATA [--only PART...]`.

The part `mri` needs SigPy for its baseline.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch
import yaml
from harness import CAMERAMAN, INRFIT, SAMPLES, SCRATCH, check, finish, measured
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.restoration import wiener

import inr_cli
from inr_cli import process
from inr_cli.fields.models import allowing_plugin
from inr_cli.fitting.fit import FitOptions, descent_learner
from inr_cli.fitting.init import from_estimate
from inr_cli.formats.ownership import read_comparison
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.compute import select
from inr_cli.runs.setup import Request
from inr_cli.tasks.inverse.job import InverseJob, truth_scores

KODAK = ("kodim07", "kodim13", "kodim23")  # none of which was tuned on
SIDE = 160
BLUR, MRI = (f"{SAMPLES}/operators.py:{name}" for name in ("Blur", "Mri"))
COLUMNS = {
    "fitting": {"task": "image", "inputs": "clean", "settings": {"single": True}},
    "denoising": {"task": "image", "inputs": "noisy", "settings": {"denoise": True}},
    "inpainting": {"task": "image", "inputs": "holed", "settings": {"mask": "masks"}},
    "enlarging": {"task": "image", "inputs": "small", "settings": {"upscale": 2}},
}
GAIN = """
import torch
from operators import Blur

class Twice(Blur):
    def __init__(self, data):
        super().__init__(data[0])
        self.gain = torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, picture):
        blurred = super().forward(picture)
        return torch.stack([blurred, self.gain * blurred])
"""


def fit(task, source, **options):
    return inr_cli.fit(task, source, save=False, threads=1, device="cpu", **options).report


def crop(data, name, side=SIDE):
    picture = np.asarray(Image.open(data / "images" / f"{name}.png"))
    top, left = (np.array(picture.shape[:2]) - side) // 2
    return picture[top : top + side, left : left + side]


def write_suite(data):
    random = np.random.default_rng(0)
    for name in KODAK:
        clean, missing = crop(data, name), random.random((SIDE, SIDE)) > 0.25
        versions = {
            "clean": clean,
            "noisy": clean + random.normal(0, 25, clean.shape),
            "holed": clean * ~missing[..., None],
            "masks": 255 * missing,
            "small": clean.reshape(SIDE // 2, 2, SIDE // 2, 2, 3).mean((1, 3)),
        }
        for folder, values in versions.items():
            (SCRATCH / folder).mkdir(exist_ok=True)
            pixels = np.uint8(np.clip(np.rint(values), 0, 255))
            Image.fromarray(pixels).save(SCRATCH / folder / f"{name}.png")
    columns = {k: v | ({} if k == "fitting" else {"truth": "clean"}) for k, v in COLUMNS.items()}
    scan = {"simulate": True, "size": 128, "views": 30, "noise": 0.01, "direct": True}
    chest = str((data / "ct/chest_512_hu.npy").absolute())
    columns["CT"] = {"task": "ct", "inputs": chest, "settings": scan}
    (path := SCRATCH / "suite.yaml").write_text(yaml.dump({"columns": columns}, sort_keys=False))
    return path


def table(data, out):
    flags = ["--seeds", 1, "--threads", 1, "--quiet", "--no-figure", "--out", out]
    measured(*INRFIT, "compare", "suite", write_suite(data), *flags)
    print((out / "compare.md").read_text(encoding="utf-8"))
    found = read_comparison(out)
    baselines = {row["model"]: row["cells"] for row in found["baselines"]}
    for column, baseline, least in (("denoising", "input", 5), ("inpainting", "biharmonic", -1)):
        best = max(row["cells"][column]["psnr"] for row in found["models"])
        gain = best - baselines[baseline][column]["psnr"]
        check(f"{column}, the best model over {baseline}, dB", gain, at_least=least)


def plugin(data, _):
    cases = {
        "image": (crop(data, "kodim23"), {"params": 20_000}),
        "audio": (data / "audio/gt_counting.wav", {"start": 1, "duration": 0.5, "params": 11_000}),
        "ct": (data / "ct/chest_512_hu.npy", {"simulate": True, "size": 96, "views": 30}),
    }
    for task, (source, options) in cases.items():
        ours, theirs = (
            fit(task, source, model=model, single=True, **options)["metrics"]["psnr"]
            for model in ("siren", f"{SAMPLES}/networks.py:Siren")
        )
        print(f"{task}: siren {ours:.2f} dB, the plug-in {theirs:.2f}")
        check(f"{task}, the plug-in over siren, dB", theirs - ours, at_most=1, at_least=-1)


def show(name, report):
    ours, pixels = report["metrics"]["psnr"], report["baselines"]["pixels"]["psnr"]
    print(f"{name}: {ours:.2f} dB, on pixels {pixels:.2f}, {report['seconds']['fit']:.0f} s")
    return ours


def mri(data, _):
    from sigpy.mri import app

    with np.load(path := data / "mri/brain.npz") as arrays:
        kspace, truth = arrays["kspace"] / np.abs(arrays["kspace"]).max(), arrays["reference"]

    def psnr(image):
        return truth_scores(truth.astype(float), image.astype(complex), True)["psnr"]

    coils = np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(kspace, (1, 2))), (1, 2))
    maps = app.EspiritCalib(kspace, calib_width=20, show_pbar=False).run()
    weights = (1e-4, 3e-4, 1e-3, 3e-3)
    wavelet = {w: psnr(app.L1WaveletRecon(kspace, maps, w, show_pbar=False).run()) for w in weights}
    print(f"zero filling: {psnr(np.linalg.norm(coils, axis=0)):.2f} dB; l1-wavelet: {wavelet}")
    check("MRI, dB", show("MRI", fit("inverse", path, operator=MRI, truth=path)), at_least=35)


def best_wiener(blurred, truth):
    """Of mirrored planes, with its balance chosen against the truth."""
    kernel, errors = gaussian_filter(np.pad([[1.0]], 8), 2), []
    planes = np.pad(np.atleast_3d(blurred), ((32, 32), (32, 32), (0, 0)), "symmetric")
    for balance in np.geomspace(1e-4, 1, 25):
        sharp = np.dstack([wiener(plane, kernel, balance) for plane in np.moveaxis(planes, 2, 0)])
        errors.append(np.mean((sharp[32:-32, 32:-32].clip(0, 1) - np.atleast_3d(truth)) ** 2))
    return -10 * np.log10(min(errors))


def blur(data, _):
    random, pictures = np.random.default_rng(0), {"cameraman": np.asarray(Image.open(CAMERAMAN))}
    for name, pixels in (pictures | {name: crop(data, name) for name in KODAK[1:]}).items():
        truth = pixels / 255
        blurred = gaussian_filter(truth, 2, axes=(0, 1)) + random.normal(0, 0.01, truth.shape)
        ours, other = (
            show(name, fit("inverse", blurred, operator=BLUR, truth=truth)),
            best_wiener(blurred, truth),
        )
        check(f"{name}, over the best Wiener filter's {other:.2f}, dB", ours - other, at_least=0.5)


def gain(data, _):
    (SCRATCH / "operators.py").write_bytes((SAMPLES / "operators.py").read_bytes())
    (SCRATCH / "gain.py").write_text(GAIN)
    blurred = gaussian_filter(crop(data, "kodim07", 96).mean(2) / 255, 2)
    for true in (0.6, 1.7):
        twice = np.random.default_rng(0).normal([blurred, true * blurred], 0.01)
        report = fit("inverse", twice, operator=f"{SCRATCH}/gain.py:Twice")
        error = abs(report["operator"]["parameters"]["gain"] / true - 1)
        check(f"a gain of {true}, relative error", error, at_most=0.02)


def seconds_a_step(steps, count=15):
    """Of the processor: for each, the least of three turns."""
    times = [[] for _ in steps]
    for _ in range(3):
        for step, own in zip(steps, times, strict=True):
            start = time.process_time()
            for _ in range(count):
                step()
            own.append((time.process_time() - start) / count)
    return [min(own) for own in times]


def plain_loop(job, init):
    """The same weights and operator, with torch's Adam and nothing fused."""
    (layout, banks), module = (init.field.layout, init.field.banks), job.operator.module
    thetas = [bank.theta.clone().requires_grad_() for bank in banks]
    optimizer, target = torch.optim.Adam(thetas, 1e-3), job.problem.term.data
    x = torch.cartesian_prod(*(torch.linspace(-1, 1, axis.tile) for axis in layout.axes)).T[None]
    (down, across), (high, wide) = layout.counts, (axis.tile for axis in layout.axes)
    if (network := banks[0].network).model.whole:
        own = network.model.build(2, network.outputs, network.width)
        optimizer = torch.optim.Adam(own.parameters(), 1e-3)

    def step():
        if network.model.whole:
            tiles = own(x[0].T).T[None]
        else:
            each = zip(banks, thetas, strict=True)
            tiles = torch.cat([bank.network(theta, x, REFERENCE) for bank, theta in each], 1)
        planes = tiles.reshape(down, across, -1, high, wide).permute(2, 0, 3, 1, 4)
        grid = planes.reshape(2, down * high, -1)[:, : layout.shape[0], : layout.shape[1]]
        optimizer.zero_grad()
        torch.view_as_real(module(torch.complex(*grid)) - target).square().sum().backward()
        optimizer.step()

    return step


def step(data, _):
    """Ours has its prior and its own solver, and the plain loop neither."""
    path, compute = data / "mri/brain.npz", select("cpu", threads=1)
    for model in ("lrnn", f"{SAMPLES}/networks.py:Siren"):
        request = Request("inverse", path, flags={"operator": MRI, "model": model})
        with compute.configured(), allowing_plugin(request.plugin):
            job = InverseJob(path, request.resolved(), compute)
            init = from_estimate(job.plan, job.problem.rough, 0)
            terms, options = job.problem.terms(0.02), FitOptions(job.settings, compute)
            learner = descent_learner(init, terms, options)
            ours, plain = seconds_a_step([lambda x=learner: x.advance(0.1), plain_loop(job, init)])
        name = f"a step of {model.rpartition(':')[2]}, {1e3 * ours:.0f} ms over {1e3 * plain:.0f}"
        check(name, ours / plain, at_most=1.5)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (plugin, table, mri, blur, gain, step)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--out", type=Path, default=SCRATCH / "table", help="Keeps the table's runs."
    )
    arguments = parser.parse_args()
    process.tune()
    sys.stdout.reconfigure(line_buffering=True)
    for name in arguments.only:
        parts[name](arguments.data, arguments.out)
    finish()
