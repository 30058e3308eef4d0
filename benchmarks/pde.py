"""Solve the sample specs with the default settings, and print a Markdown table.

python benchmarks/pde.py [--data FOLDER] [NAME ...]

FOLDER holds burgers.npz, allen_cahn.npz, holes.npz and cavity.npz. Without it, those four are
scored by their residuals alone.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "samples"
NAMES = [
    *("poisson", "poisson4", "helmholtz", "heat", "wave", "disc", "kovasznay"),
    *("burgers", "allen_cahn", "beam", "schrodinger", "strip", "plate", "holes", "cavity"),
]


def solve(name: str, data: Path | None, **flags: object) -> dict:
    """The report for a sample, for one of the specs beside this script, or for a spec file."""
    spec = Path(name) if name.endswith(".yaml") else SAMPLES / f"{name}.yaml"
    if not spec.exists():
        spec = Path(__file__).with_name(f"pde_{name}.yaml")
    if data and (data / f"{name}.npz").exists():
        flags["reference"] = str(data / f"{name}.npz")
    words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "inr_cli", "pde", spec, "--out-root", folder, *words]
        run = subprocess.run(
            [*command, "--device=cpu", "--json", "--quiet"], stdout=subprocess.PIPE
        )
    return json.loads(run.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES, help="names, or spec files")
    parser.add_argument("--data", type=Path, help="the folder of reference solutions")
    parser.add_argument("--models", default="lrnn", help="separated by commas")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--time", type=float, help="a limit for each solve, in seconds")
    options = parser.parse_args()

    print("| spec | model | relative L2 | residual | parameters | steps | stop | seconds |")
    print("| --- " * 8 + "|")
    for name in options.names:
        for model in options.models.split(","):
            flags = {"model": model, "seed": options.seed, "threads": options.threads}
            report = solve(name, options.data, time=options.time, **flags)
            error = report["metrics"].get("relative_l2")
            cells = [
                Path(name).stem,
                model,
                "-" if error is None else f"{error:.1e}",
                f"{report['metrics']['residual']:.1e}",
                f"{report['model']['parameters']:,}",
                str(report["steps"]),
                report["stop_reason"],
                f"{report['seconds']['fit']:.1f}",
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
