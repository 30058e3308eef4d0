"""The Triton kernels without a GPU. The interpreter is chosen at import, hence the processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")
HERE = Path(__file__).parent


def python(*arguments, **environment):
    base = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=base | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def test_every_kernel_conforms_under_the_interpreter():
    output = python("-m", "pytest", "-q", HERE / "interpreted.py", TRITON_INTERPRET="1")
    assert "passed" in output and "skipped" not in output


def test_every_kernel_compiles_for_sm80_and_sm90_without_tf32(cache):
    from inr_cli.kernels.gpu import layers

    # Triton keys its cache on a kernel's source, so only a changed kernel is compiled again.
    output = python(HERE / "compile_for_gpus.py", TRITON_CACHE_DIR=str(cache.mkdir("triton")))
    results = [json.loads(line) for line in output.splitlines()]
    kernels = [name for name in vars(layers) if name.endswith(("_forward", "_backward"))]
    kernels += ["evaluate", "gradient", "marquardt_step", "variation"]
    assert {(r["kernel"], r["sm"]) for r in results} == {
        (k, sm) for k in kernels for sm in (80, 90)
    }
    assert all(result["bytes"] > 0 and not result["tf32"] for result in results)
