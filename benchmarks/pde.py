"""Solve the sample specs with the default settings, and print a Markdown table.

python benchmarks/pde.py [--data FOLDER] [--old CHECKOUT] [NAME ...]

FOLDER holds burgers.npz, allen_cahn.npz, holes.npz and cavity.npz. Without it, those four are
scored by their estimates alone. With an earlier CHECKOUT, that solves each spec too.
"""

import argparse
from pathlib import Path

from harness import SAMPLES, check, finish, fit

NAMES = [
    *("poisson", "poisson4", "helmholtz", "heat", "wave", "disc", "kovasznay", "burgers"),
    *("allen_cahn", "beam", "schrodinger", "strip", "plate", "holes", "cavity"),
    *("corner", "layer", "poisson16", "ball"),
]
MOST_ERROR = {"corner": 1e-5, "layer": 1e-5, "poisson16": 1e-4, "ball": 1e-5}
MOST_GIGABYTES = 2


def solve(name: str, data: Path | None, source: Path | None = None, **flags: object) -> dict:
    """The report for a sample, for one of the specs beside this script, or for a spec file."""
    spec = Path(name) if name.endswith(".yaml") else SAMPLES / f"{name}.yaml"
    if not spec.exists():
        spec = Path(__file__).with_name(f"pde_{name}.yaml")
    if data and (data / f"{name}.npz").exists():
        flags["reference"] = data / f"{name}.npz"
    words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    return fit("pde", spec, *words, "--device=cpu", "--no-figure", source=source)


def row(name: str, report: dict) -> str:
    metrics, model = report["metrics"], report["model"]
    scores = (metrics.get(key) for key in ("relative_l2", "estimated_error", "residual"))
    cells = [
        f"`{Path(name).stem}`",
        model["name"],
        *("" if score is None else f"{score:.1e}" for score in scores),
        f"{model['networks']:,}",
        f"{report['seconds']['fit']:.1f} s",
        f"{report['wall']:.1f} s",
        f"{report['gigabytes']:.1f} GB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, help="names, or spec files")
    parser.add_argument("--data", type=Path, help="the folder of reference solutions")
    parser.add_argument("--old", type=Path, help="an earlier checkout")
    parser.add_argument("--models", default="lrnn", help="separated by commas")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--set", help="one setting, such as single=true")
    options = parser.parse_args()

    print("| spec | model | relative L2 | estimate | residual | tiles | fit | command | memory |")
    print("| --- " * 9 + "|")
    for name in options.names:
        for model in options.models.split(","):
            flags = {"model": model, "seed": options.seed, "threads": options.threads}
            report = solve(name, options.data, set=options.set, **flags)
            print(row(name, report), flush=True)
            if options.old:
                print(row(f"{name}, old", solve(name, options.data, options.old, **flags)))
            if name in MOST_ERROR:
                check(f"{name}, error", report["metrics"]["relative_l2"], MOST_ERROR[name])
            if name == "poisson16":
                check(f"{name}, GB", report["gigabytes"], MOST_GIGABYTES)
    finish()


if __name__ == "__main__":
    main()
