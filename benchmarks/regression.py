"""Fit small cases of every task, model and solver with two versions of inrfit, and compare their
report keys, output files and scores. No key or file may be lost. A score may not fall below the
old version's worst seed by more than the spread between its seeds.

    python benchmarks/regression.py 3931cf7            # against the working tree
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean

from harness import SAMPLES, SCRATCH, check, finish

ROOT = Path(__file__).parent.parent
SEEDS = (0, 1, 2)
MODELS = "lrnn,siren,spder,hermite,fourier,tropical,wire,finer,gauss,relu,hashgrid"
SMALL = {
    "image": ("astronaut.png", "psnr", {"max_side": 32, "params": 2400, "steps": 10}),
    "audio": ("bach.wav", "snr", {"duration": 0.03, "params": 900, "steps": 10}),
    "ct": ("sinogram.npy", "sinogram_error", {"size": 32, "steps": 40}),
    "pde": ("poisson.yaml", "relative_l2", {"params": 200, "steps": 20}),
    "linearizer": ("digits.npz", "mse", {"steps": 60}),
    "vn": ("spectra.csv", "gap_mse", {"steps": 30}),
}
LEAST_SPREAD = 0.01  # of a score, where the seeds happen to agree


def cases():
    for model in MODELS.split(","):
        yield "image", {"model": model}
        yield "image", {"model": model, "single": True, "steps": 40}
        yield "audio", {"model": model}
    for model in ("lrnn", "siren", "spder", "hermite"):
        yield "ct", {"model": model}
        yield "pde", {"model": model}
    for solver in ("soap", "adam"):
        yield "image", {"solver": solver, "steps": 40}
        yield "audio", {"single": True, "solver": solver, "steps": 40}
        yield "ct", {"single": True, "solver": solver}
        yield "pde", {"preset": solver}
    yield "image", {"params": None, "steps": None}
    yield "image", {"preset": "paper", "params": None, "steps": 3}
    yield "linearizer", {}
    yield "vn", {}


def keys(tree, prefix=""):
    for key, value in tree.items():
        yield prefix + key
        yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) else ()


def observe():
    """Runs in a process that imports the version under test."""
    import inr_cli

    found = {}
    for task, options in cases():
        name, score, small = SMALL[task]
        runs = [
            inr_cli.fit(task, SAMPLES / name, out_root=SCRATCH, seed=seed, **small | options)
            for seed in SEEDS
        ]
        found[f"{task} {options}"] = {
            "keys": list(keys(runs[0].report)),
            "files": sorted(path.name for path in runs[0].folder.iterdir()),
            "scores": [run.report["metrics"][score] for run in runs],
            "sign": 1 if score.endswith("snr") else -1,
        }
    print(json.dumps(found))


def observed(version):
    """`version` is a commit, a checkout, or a file with the output of --observe."""
    source = Path(version)
    if source.is_file():
        return json.loads(source.read_text())
    if not source.is_dir():
        source = SCRATCH / version
        source.mkdir()
        archive = subprocess.check_output(["git", "archive", version], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True)
    environment = os.environ | {"PYTHONPATH": str(source)}
    command = [sys.executable, __file__, "--observe"]
    return json.loads(subprocess.check_output(command, env=environment))


def compare(old, new):
    for case, before in old.items():
        after, scores = new[case], [before["sign"] * score for score in before["scores"]]
        print(f"{case}: {mean(before['scores']):.4g} before, {mean(after['scores']):.4g} after")
        if lost := set(before["keys"]) - set(after["keys"]):
            check(f"{case}: lost keys {sorted(lost)}", len(lost), at_most=0)
        if lost := set(before["files"]) - set(after["files"]):
            check(f"{case}: lost files {sorted(lost)}", len(lost), at_most=0)
        if added := set(after["files"]) - set(before["files"]):
            print(f"  new files: {sorted(added)}")
        spread = max(max(scores) - min(scores), LEAST_SPREAD * abs(scores[0]))
        shortfall = (min(scores) - before["sign"] * mean(after["scores"])) / spread
        check(f"{case}: spreads below the worst seed", shortfall, at_most=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", nargs="?")
    parser.add_argument("new", nargs="?", default=ROOT)
    parser.add_argument("--observe", action="store_true", help="print this version's results")
    options = parser.parse_args()
    if options.observe:
        observe()
    else:
        compare(observed(options.old), observed(options.new))
        finish()
