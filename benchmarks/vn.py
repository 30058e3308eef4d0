"""The figures of docs/vector-networks.md that `inrfit vn bench` does not print.

python benchmarks/vn.py planted       # recovery of a known dictionary, over five seeds
python benchmarks/vn.py interfaces    # two layers, with each interface between them
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import inr_cli
from inr_cli.apps.vn import bench, problems
from inr_cli.apps.vn.network import INTERFACES


def planted():
    for seed in range(5):
        rows, truth = problems.planted(np.random.default_rng(seed), 5000)
        with tempfile.TemporaryDirectory() as name:
            np.save(data := Path(name) / "rows.npy", rows)
            settings = {"network.atoms": 96, "network.k": 3, "seed": seed}
            run = inr_cli.fit("vn", data, settings=settings, out_root=name)
            atoms = run.load().atoms()
        cosines = np.abs(truth @ atoms.T / np.linalg.norm(atoms, axis=1)).max(axis=1)
        print(
            f"seed {seed}: {(cosines > 0.99).sum()} of 64 above 0.99, the worst at "
            f"{cosines.min():.4f}, in {run.report['seconds']['fit']:.1f} s"
        )


def interfaces():
    for name in ("bumps", "hierarchy"):
        problem = problems.PROBLEMS[name](np.random.default_rng(0))
        for interface in INTERFACES:
            network = problem.network.model_copy(update={"interface": interface})
            entries = bench.compare(
                replace(problem, network=network), [2], 300, 0, torch.device("cpu")
            )
            errors = ", ".join(f"{case} {mse:.3g}" for case, mse in next(entries).mse.items())
            print(f"{name}, {interface}: {errors}")


if __name__ == "__main__":
    parts = {"planted": planted, "interfaces": interfaces}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
