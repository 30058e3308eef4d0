"""benchmarks/gpu.py, whose CPU half runs anywhere."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "gpu.py"


def test_every_case_gives_figures_on_tiny_inputs():
    command = [sys.executable, SCRIPT, "--tiny", "--devices", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    rows = [line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line[:1] == "|"]
    assert len(rows) == 2 + 26, done.stderr
    assert not [row for row in rows if "failed" in row], done.stderr
    assert all(float(cell) > 0 for row in rows[2:] for cell in row[2:])
