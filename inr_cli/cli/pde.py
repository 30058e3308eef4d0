"""`inrfit pde`."""

from pathlib import Path
from typing import Any

from inr_cli.cli.fitting import fit_inputs
from inr_cli.cli.flags import FIELD, INPUT, STOPPING, Flag, Inputs, with_flags


@with_flags(
    *FIELD,
    reference=Flag(Path, "FILE.npz", "A solution to score against. It is never trained on.", INPUT),
    tolerance=Flag(float, "R", "Stop at this relative residual.", STOPPING),
)
def pde(inputs: Inputs, **flags: Any) -> None:
    """Solve differential equations, each written in a short YAML file."""
    fit_inputs("pde", inputs, flags)
