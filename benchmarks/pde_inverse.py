"""Solve inverse problems and random ODE systems with the defaults, and print the errors.

python benchmarks/pde_inverse.py [--data FOLDER] [NAME ...]

FOLDER holds burgers.npz, with the arrays x, t and u[t, x]. Without it, that problem is left out.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.linalg import expm

import inr_cli

SAMPLES = Path(__file__).parent.parent / "samples"


def solve(spec: str | Path, options: argparse.Namespace, **data: np.ndarray):
    """Of a spec's file, or of its text and its data."""
    folder = Path(tempfile.mkdtemp(dir=options.scratch))
    if isinstance(spec, str):
        (folder / "spec.yaml").write_text(spec + ("\ndata: data.npz" if data else ""))
        np.savez(folder / "data.npz", **data)
        spec = folder / "spec.yaml"
    flags = {"device": "cpu", "threads": options.threads, "figure": False}
    return inr_cli.fit("pde", spec, out=folder / "run", **flags)


def describe(report: dict, truth: dict[str, float]) -> str:
    parts = [
        f"{name} {fitted['value']:.7g} ± {fitted['std']:.2g} ({fitted['value'] / true - 1:+.1e})"
        for (name, true), fitted in zip(
            truth.items(), report["pde"]["parameters"].values(), strict=True
        )
    ]
    return f"{', '.join(parts)}; {report['seconds']['fit']:.1f} s"


def lorenz(options: argparse.Namespace) -> str:
    report = solve(SAMPLES / "lorenz.yaml", options).report
    return describe(report, {"sigma": 10, "rho": 28, "beta": 8 / 3})


def burgers(options: argparse.Namespace) -> str:
    """2,000 values with noise of 1% of their standard deviation, from a guess 31 times too high."""
    if not options.data:
        return "needs --data"
    reference, random = np.load(options.data / "burgers.npz"), np.random.default_rng(options.seed)
    chosen = random.choice(reference["u"].size, 2000, replace=False)
    grids = (*np.meshgrid(reference["x"], reference["t"]), reference["u"])
    x, t, u = (grid.ravel()[chosen] for grid in grids)
    u = u + 0.01 * u.std() * random.standard_normal(len(u))
    spec = (SAMPLES / "burgers.yaml").read_text()
    spec = spec.replace("constants: {nu: 0.01/pi}", "parameters: {nu: 0.1}")
    return describe(solve(spec, options, x=x, t=t, u=u).report, {"nu": 0.01 / np.pi})


def source(options: argparse.Namespace) -> str:
    """100 values of u, exact and then with 1% noise, and no conditions."""
    spec = "variables: {x: [-1, 1]}\nunknowns: [u, q]\nequations: -u'' = q\n"
    spec += "exact: {q: -laplacian(sin(pi*x) + 0.2*x^2*cos(4*x))}"
    x, noise = np.linspace(-1, 1, 100), np.random.default_rng(options.seed).standard_normal(100)
    u = np.sin(np.pi * x) + 0.2 * x**2 * np.cos(4 * x)
    reports = (solve(spec, options, x=x, u=u + s * u.std() * noise).report for s in (0, 0.01))
    return "relative L2 of q: " + " and ".join(
        f"{report['metrics']['relative_l2']:.1e} in {report['seconds']['fit']:.1f} s"
        for report in reports
    )


def coverage(options: argparse.Namespace) -> str:
    """A damped oscillator from 40 values with noise of 0.03, and no conditions."""
    spec = "variables: {t: [0, 6]}\nparameters: {c: 1, k: 2}\nunknowns: u\n"
    spec += "equations: u'' + c*u' + k*u = 0"
    t, truth, hits = np.linspace(0, 6, 40), {"c": 0.4, "k": 4.04}, {"c": 0, "k": 0}
    for seed in range(options.seed, options.seed + 20):
        noise = 0.03 * np.random.default_rng(seed).standard_normal(len(t))
        report = solve(spec, options, t=t, u=np.exp(-0.2 * t) * np.cos(2 * t) + noise).report
        for name, fitted in report["pde"]["parameters"].items():
            hits[name] += abs(fitted["value"] - truth[name]) <= 2 * fitted["std"]
    return f"of 20 fits, the truth is within two standard errors in {hits}"


def systems(options: argparse.Namespace) -> str:
    """40 linear systems of 2 to 4 unknowns. Each unknown and t has a unit from 1e-6 to 1e6."""
    errors, random = [], np.random.default_rng(options.seed)
    for _ in range(40):
        count, end = random.integers(2, 5), 10.0 ** random.integers(-6, 7)
        scales, names = 10.0 ** random.integers(-6, 7, count), "abcd"[:count]
        start = random.integers(1, 100, count) / 100
        rates = random.uniform(-5, 5, (count, count)) * (random.random((count, count)) < 0.7)
        lines = [f"variables: {{t: [0, {end}]}}", f"unknowns: [{', '.join(names)}]", "equations:"]
        for name, row in zip(names, rates * scales[:, None] / scales / end, strict=True):
            terms = (f"{factor:.17g}*{other}" for factor, other in zip(row, names, strict=True))
            lines.append(f"- {name}' = {' + '.join(terms)}")
        values = (f"{name} = {x:.3g}" for name, x in zip(names, start * scales, strict=True))
        lines.append(f"conditions: {{t = 0: [{', '.join(values)}]}}")
        shares = np.linspace(0, 1, 200)
        truth = np.array([expm(rates * share) @ start for share in shares])
        misses = solve("\n".join(lines), options).load().at(shares * end) / scales - truth
        errors.append((np.linalg.norm(misses, axis=0) / np.linalg.norm(truth, axis=0)).max())
    return f"worst unknown's relative L2: median {np.median(errors):.1e}, most {max(errors):.1e}"


def main() -> None:
    problems = {run.__name__: run for run in (lorenz, burgers, source, coverage, systems)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(problems), help=", ".join(problems))
    parser.add_argument("--data", type=Path, help="the folder of reference solutions")
    parser.add_argument("--seed", type=int, default=0, help="of the data")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as options.scratch:
        for name in options.names:
            print(f"{name}: {problems[name](options)}", flush=True)


if __name__ == "__main__":
    main()
