"""Every task and the four main models, on a CUDA GPU and on the CPU, side by side.

Each fit has a process of its own, so it has its own peak memory, and a failure costs one cell.
Without a GPU, only the CPU's half runs.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from harness import SAMPLES, check, finish, missed, paper_steps

import inr_cli
from inr_cli import process
from inr_cli.errors import explain
from inr_cli.runs.scores import flatten

MODELS = ("lrnn", "siren", "spder", "hermite")
MOST_LOST_DB, MOST_ERROR_RATIO = 1.5, 5  # on the GPU against the CPU; about what seeds differ by
ENOUGH_DB = 120  # a fit stops there, so more ranks nothing


class Case(NamedTuple):
    task: str
    sample: str
    score: str  # a key of the report's metrics
    flags: dict
    tiny: dict  # replace them with --tiny
    repeats: int = 1  # of a picture, along each axis


def cases():
    picture, few = {"max_side": 16}, {"steps": 3}
    scan = {"simulate": True, "views": 40}
    each_model = {
        "image": Case("image", "cameraman.png", "psnr", {}, picture),
        "audio": Case("audio", "bach.wav", "psnr", {"duration": 1}, {"duration": 0.01}),
        "ct": Case("ct", "sinogram_truth.npy", "psnr", scan, {"size": 16, "views": 8, "steps": 12}),
        "pde": Case("pde", "heat.yaml", "relative_l2", {}, {"params": 200, "steps": 40}),
    }
    found = {
        f"{name} {model}": case._replace(flags=case.flags | {"model": model})
        for name, case in each_model.items()
        for model in MODELS
    }
    short = {"single": True, "params": "50k", "steps": 400}
    single = picture | {"params": 900, "steps": 12}
    flow = {"size": 8, "network.rank": 4, "network.flow_couplings": 2, "collapse.steps": 3} | few
    atoms = {"network.atoms": 8, "network.k": 2} | few
    return found | {
        "image 1024²": Case("image", "cameraman.png", "psnr", {}, picture, repeats=4),
        "image fast": Case("image", "cameraman.png", "psnr", {"preset": "fast"}, picture),
        "image single": Case("image", "cameraman.png", "psnr", short, single),
        "image holdout": Case("image", "cameraman.png", "held_out.psnr", {"holdout": 0.2}, picture),
        "image denoise": Case(
            "image", "cameraman.png", "held_out.psnr", {"denoise": True, "holdout": 0.1}, picture
        ),
        "volume": Case("volume", "vortex.npy", "psnr", {}, {"params": 400} | few),
        "points": Case("points", "heights.csv", "held_out.psnr", {}, {"params": 200}),
        "shape": Case("shape", "knot.obj", "chamfer", {}, {"params": 500, "resolution": 16}),
        "linearizer": Case("linearizer", "digits.npz", "mse", {"steps": 300}, flow),
        "vn": Case("vn", "spectra.csv", "mse", {"steps": 100}, atoms),
    }


def source(case):
    if case.repeats == 1:
        return SAMPLES / case.sample
    from imageio.v3 import imread

    return np.tile(imread(SAMPLES / case.sample), (case.repeats, case.repeats))


def measure(case, device):
    """The score, the seconds of fitting and of the whole call, and the peak gigabytes."""
    process.tune()
    start = time.perf_counter()
    try:
        report = inr_cli.fit(
            case.task, source(case), device=device, save=False, **case.flags
        ).report
    except Exception as error:
        return explain(error)
    seconds = time.perf_counter() - start
    fallbacks = [warning for warning in report["warnings"] if "self-check" in warning]
    if problem := report["failure"] or " ".join(fallbacks):
        return problem
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    peak = torch.cuda.max_memory_allocated() if device == "cuda" else peak
    return flatten(report["metrics"])[case.score], report["seconds"]["fit"], seconds, peak / 1e9


def in_a_process(case, device):
    """The figures, or else why there are none."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "inr_cli.runs.fitting"])
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(measure, case, device).result()
    except Exception as error:
        return explain(error)


def as_good(score, on_gpu, on_cpu):
    if score.endswith("psnr"):
        return on_gpu >= min(on_cpu - MOST_LOST_DB, ENOUGH_DB)
    return on_gpu <= MOST_ERROR_RATIO * on_cpu


def compare(name, case, devices):
    found, cells = {device: in_a_process(case, device) for device in devices}, [name, case.score]
    problems = [f"on {device}: {x}" for device, x in found.items() if isinstance(x, str)]
    for figures in found.values():
        failed = isinstance(figures, str)
        cells += ["failed", "", "", ""] if failed else [f"{x:.4g}" for x in figures]
    if name == "image lrnn" and isinstance(found.get("cuda"), tuple):
        check("seconds for the cameraman on the GPU", found["cuda"][1], at_most=1)
    both = len(found) == 2 and not problems
    if both and not as_good(case.score, found["cuda"][0], found["cpu"][0]):
        problems.append("the GPU's score is worse than the CPU's")
    print("| " + " | ".join(cells) + " |", flush=True)
    missed.extend(f"{name}, {problem}" for problem in problems)


def paper_step():
    steps = paper_steps("cuda", ("ours", "products", "plain"))
    check("times faster than plain torch", steps["plain"][0] / steps["ours"][0], at_least=3)
    check("share of plain torch's memory", steps["ours"][1] / steps["plain"][1], at_most=0.25)


def main():
    available = ["cuda", "cpu"] if torch.cuda.device_count() else ["cpu"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="cases with these in their names")
    parser.add_argument("--devices", nargs="+", choices=available, default=available)
    parser.add_argument("--tiny", action="store_true", help="only to see that everything runs")
    options, start = parser.parse_args(), time.perf_counter()
    gpu = torch.cuda.get_device_name() if "cuda" in options.devices else "no GPU"
    print(f"{gpu}; {process.available_cores()} CPU cores; torch {torch.__version__}\n")
    figures = ("score", "fit s", "call s", "GB")
    header = ["case", "score", *(f"{d} {figure}" for d in options.devices for figure in figures)]
    print("| " + " | ".join(header) + " |\n" + "| --- " * len(header) + "|")
    for name, case in cases().items():
        if any(word in name for word in options.only):
            flags = case.flags | case.tiny if options.tiny else case.flags
            compare(name, case._replace(flags=flags), options.devices)
    if "cuda" in options.devices and any(word in "paper step" for word in options.only):
        paper_step()
    check("minutes in all", (time.perf_counter() - start) / 60, at_most=8)
    finish()


if __name__ == "__main__":
    main()
