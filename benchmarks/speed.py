"""What a user waits for, against `import torch` and against an earlier checkout.

DATA holds the Kodak pictures; see docs/benchmarks.md.
"""

import argparse
import compileall
import json
import os
import resource
import sys
from pathlib import Path
from unittest import mock

from between import worker
from harness import CAMERAMAN, INRFIT, SCRATCH, check, finish, fit, measured, paper_steps
from scale import crops

import inr_cli


def commands(data, old):
    def seconds(*command):
        return min(measured(*command)[2] for _ in range(5))

    compileall.compile_dir(Path(inr_cli.__file__).parent, quiet=1)  # as pip has done for torch
    unit, run = seconds(sys.executable, "-c", "import torch"), SCRATCH / "run"
    print(f"import torch: {unit:.2f} s")
    default = ("image", CAMERAMAN, "--out", run, "--quiet")
    check("the default command", seconds(*INRFIT, *default, "--force") / unit, at_most=1.6)
    quick = {
        "finished": default,
        "info": ("info", run),
        "help": ["--help"],
        "typo": ("image", "no"),
    }
    for name, words in quick.items():
        check(name, seconds(*INRFIT, *words) / unit, at_most=0.6)


def first_run(data, old):
    """CPU seconds, which on a busy machine say more than the report's."""

    def cold(source):
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(SCRATCH / f"cache-{bool(source)}")):
            first, second = (cpu_fit(CAMERAMAN, "--max-side", 32, source=source) for _ in range(2))
        return first - second

    before, after = cold(old), cold(None)
    print(f"a first run compiles for {after:.1f} s, and OLD's for {before:.1f} s")
    check("compiling", after / before, at_most=0.5)


def cpu_seconds(*command, source=None):
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    measured(*command, source=source)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def cpu_fit(*words, source=None):
    flags = ("--quiet", "--force", "--threads", 1, "--out-root", SCRATCH)
    return cpu_seconds(*INRFIT, "image", *words, *flags, source=source)


def defaults(data, old):
    new, earlier = worker(None), worker(old)

    def timed(process, path, **flags):
        request = {"input": str(path), "out": str(SCRATCH / f"run{process.pid}"), **flags}
        print(json.dumps(request), file=process.stdin, flush=True)
        report = json.loads(process.stdout.readline())
        name = f"{path.name}, {report['model']['name']}{', OLD' * (process is earlier)}"
        scores = ", ".join(f"{key} {report['metrics'].get(key)}" for key in ("psnr", "between"))
        print(f"{name}: {report['cpu']:.2f} s, {scores}")
        check("exact", report["written"]["exact"], at_least=1)
        return report["cpu"]

    for path in (data / "images/kodim13.png", CAMERAMAN):
        seconds = timed(new, path)
        check("time", seconds / timed(earlier, path), at_most=0.8)
    check("Hermite, over LRNN", timed(new, CAMERAMAN, model="hermite") / seconds, at_most=1.5)
    for process in (new, earlier):
        process.communicate()


def paper(data, old):
    steps = paper_steps("cpu", ("ours", "products", "own-products"))
    check("a step, against torch's products", steps["ours"][0] / steps["products"][0], at_most=1.8)
    print(f"and {steps['ours'][0] / steps['own-products'][0]:.2f} times those on inrfit's kernel")


def batch(data, old):
    command = [*INRFIT, "image", crops(data, SCRATCH / "crops", 1000, 32), "--preset", "fast"]
    command += ["--jobs", 2, "--quiet", "--out-root"]
    before = measured(*command, SCRATCH / "old", source=old)[2]
    drawn = measured(*command, SCRATCH / "new")[2]
    bare = measured(*command, SCRATCH / "bare", "--no-figure")[2]
    print(f"1,000 pictures: {before:.0f} s before, {drawn:.0f} s now, {bare:.0f} s with no figures")
    check("time", drawn / before, at_most=1)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (commands, first_run, defaults, paper, batch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("old", type=Path, help="a checkout of commit f5fbcd9")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for source in (options.old, None):  # fills the kernel caches
        fit("image", CAMERAMAN, "--max-side", 32, source=source)
    for name in options.only:
        parts[name](options.data, options.old)
    finish()
