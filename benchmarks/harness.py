"""What the benchmarks of images, audio, CT, single networks, batches and the GPU share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLES = Path(__file__).resolve().parent.parent / "samples"
CAMERAMAN = SAMPLES / "cameraman.png"
INRFIT = [sys.executable, "-P", "-m", "inr_cli"]
_scratch = tempfile.TemporaryDirectory(prefix="inrfit-benchmark-")
SCRATCH = Path(_scratch.name)
missed = []


def measured(*command, source=None):
    """Run a command: its output, exit code, wall seconds and peak memory in GB. `source` is
    the checkout of another version of inrfit."""
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return output, process.returncode, time.perf_counter() - start, gigabytes


def fit(*arguments, root=SCRATCH, source=None):
    """One fit in a process of its own: the report, with `wall` and `gigabytes` added."""
    flags = ["--json", "--quiet", "--force", "--out-root", root]
    output, _, wall, gigabytes = measured(*INRFIT, *arguments, *flags, source=source)
    return json.loads(output) | {"wall": wall, "gigabytes": gigabytes}


def check(name, value, at_most=None, at_least=None):
    met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    bounds = [
        f"{word} {x:g}"
        for word, x in (("at most", at_most), ("at least", at_least))
        if x is not None
    ]
    print(f"  {'ok  ' if met else 'MISS'} {name}: {value:.6g} ({', '.join(bounds)})", flush=True)
    if not met:
        missed.append(name)


def finish():
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)


def paper_steps(device, ways=("ours", "products", "own-products", "plain", "compiled")):
    """The result of paper_step.py for each way, with its process's peak memory."""
    results = {}
    for way in ways:
        output, _, _, gigabytes = measured(
            sys.executable, Path(__file__).with_name("paper_step.py"), way, device
        )
        found = json.loads(output)
        results[way] = found["seconds"], found["device_gigabytes"] or gigabytes
        print(f"a step, {way}: {results[way][0]:.4g} s, {results[way][1]:.2f} GB", flush=True)
    print(f"ours takes {results['ours'][0] / results['products'][0]:.2f} times the products alone")
    return results
