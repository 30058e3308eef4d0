"""The figures of docs/benchmarks.md on Vector Networks that `inrfit vn bench` does not print.

python benchmarks/vn.py planted       # recovery of a known dictionary, over five seeds
python benchmarks/vn.py interfaces    # two layers, with each interface between them
python benchmarks/vn.py tables [CSV]  # default fits of digits, wine and a table of your own
python benchmarks/vn.py peaks         # default fits of single peaks, tested on sums of two
python benchmarks/vn.py defaults      # default fits of the problems of `inrfit vn bench`
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from harness import SCRATCH, check, finish
from sklearn.datasets import load_digits, load_wine

import inr_cli
from inr_cli.apps.vn import bench, problems
from inr_cli.apps.vn.network import INTERFACES
from inr_cli.formats.tables import TableOptions, read_table

# Of the distance from the centre, in widths.
SHAPES = {
    "gaussian": lambda u: np.exp(-u * u / 2),
    "lorentzian": lambda u: 1 / (1 + u * u),
    "skewed": lambda u: np.exp(1 - u - np.exp(-u)),
    "raised cosine": lambda u: np.cos(np.pi * u.clip(-2.5, 2.5) / 5) ** 2,
}


def default_fit(rows, targets=0):
    np.save(data := SCRATCH / "rows.npy", rows[:, : rows.shape[1] - targets])
    settings = {}
    if targets:
        np.save(SCRATCH / "targets.npy", rows[:, -targets:])
        settings["targets"] = str(SCRATCH / "targets.npy")
    started = time.process_time()
    run = inr_cli.fit("vn", data, settings=settings, out_root=SCRATCH, threads=1)
    chosen = {key: run.report["model"][key] for key in ("atoms", "k", "background", "standardized")}
    print(f"  {chosen}, {time.process_time() - started:.0f} CPU s", flush=True)
    return run.load()


def ridge_fill(train, given, alpha):
    """Regress each row's gaps on its known entries. It shares no code with the product."""
    mean, covariance, filled = train.mean(0), np.cov(train.T), given.copy()
    for row in filled:
        known = ~np.isnan(row)
        damped = covariance[known][:, known] + alpha * np.eye(known.sum())
        weights = np.linalg.solve(damped, (row - mean)[known])
        row[~known] = mean[~known] + covariance[~known][:, known] @ weights
    return filled


def hidden(rng, rows, share):
    return problems.Case(np.where(rng.random(rows.shape) < share, np.nan, rows), rows)


def tuned_ridge(rng, train, given):
    """The penalty is chosen by five-fold cross-validation on the training rows."""
    alphas = train.var(0).mean() * 10.0 ** np.arange(-7, 1, 0.5)
    errors = np.zeros(len(alphas))
    for fold in np.array_split(np.arange(len(train)), 5):
        case, rest = hidden(rng, train[fold[:40]], 0.3), np.delete(train, fold, axis=0)
        errors += [case.mse(ridge_fill(rest, case.given, alpha)) for alpha in alphas]
    return ridge_fill(train, given, alphas[errors.argmin()])


def tables(options):
    """30% of the entries of a fifth of the rows are hidden. The fit never sees those rows."""
    named = {"wine": load_wine().data, "digits": load_digits().data}
    if options.table:
        named[options.table.name] = read_table(options.table, TableOptions(header=True)).values
    for name, rows in named.items():
        for seed in range(options.seeds):
            print(f"{name}, split {seed}")
            rng = np.random.default_rng(seed)
            test, train = np.split(rng.permutation(rows), [len(rows) // 5])
            case = hidden(rng, np.tile(test, (max(1, 200 // len(test)), 1)), 0.3)
            # Wine's columns have unlike units, so its ridge and its errors are standardised.
            scale = train.std(0) if name == "wine" else 1
            scaled = problems.Case(case.given / scale, case.truth / scale)
            estimate = default_fit(train).infer(case.given).rows
            ridge = tuned_ridge(rng, train / scale, scaled.given)
            print(f"  MSE {case.mse(estimate):.3g}, ridge regression {case.mse(ridge * scale):.3g}")
            check("over ridge", scaled.mse(estimate / scale) / scaled.mse(ridge), at_most=1.1)


def peaks(options):
    """1,000 training peaks on 128 points, 2 to 5 wide. 40% of each of 500 sums are hidden."""
    points = np.arange(128)

    def draw(shape, count):
        centre, width, height = rng.uniform([10, 2, 0.5], [118, 5, 1.5], (count, 3)).T[..., None]
        return height * shape((points - centre) / width)

    for name, shape in SHAPES.items():
        for seed in range(options.seeds):
            print(f"{name}, seed {seed}")
            rng = np.random.default_rng(seed)
            case = hidden(rng, draw(shape, 500) + draw(shape, 500), 0.4)
            lines = [np.interp(points, points[~np.isnan(r)], r[~np.isnan(r)]) for r in case.given]
            error = case.mse(default_fit(draw(shape, 1000)).infer(case.given).rows)
            check("over linear interpolation", error / case.mse(np.array(lines)), at_most=0.15)


def defaults(_):
    for name in ("bumps", "functions", "nbody"):
        print(name)
        problem = problems.PROBLEMS[name](np.random.default_rng(0))
        model = default_fit(problem.train, problem.targets)
        for label, case in problem.cases.items():
            found = model.infer(case.given[:, : model.description.inputs])
            print(f"  {label}: {case.mse(np.hstack([found.rows, found.targets])):.3g}", flush=True)


def planted(_):
    for seed in range(5):
        rows, truth = problems.planted(np.random.default_rng(seed), 5000)
        np.save(data := SCRATCH / "rows.npy", rows)
        settings = {"network.atoms": 96, "network.k": 3, "seed": seed}
        run = inr_cli.fit("vn", data, settings=settings, out_root=SCRATCH)
        atoms = run.load().atoms()
        cosines = np.abs(truth @ atoms.T / np.linalg.norm(atoms, axis=1)).max(axis=1)
        print(
            f"seed {seed}: {(cosines > 0.99).sum()} of 64 above 0.99, the worst at "
            f"{cosines.min():.4f}, in {run.report['seconds']['fit']:.1f} s"
        )


def interfaces(_):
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
    parts = {part.__name__: part for part in (planted, interfaces, tables, peaks, defaults)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("table", type=Path, nargs="?", help="a CSV file with a header")
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    parts[options.part](options)
    finish()
