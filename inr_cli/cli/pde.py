"""The command that solves a differential equation."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from inr_cli.cli.fit import Inputs
from inr_cli.cli.fitting import fit_inputs
from inr_cli.cli.flags import FIELD, with_flags

_REFERENCE = Option(
    metavar="FILE.npz",
    help="A solution to score against. It is never trained on.",
    rich_help_panel="Input",
    show_default=False,
)
_TOLERANCE = Option(
    metavar="R",
    help="Stop at this relative residual.",
    rich_help_panel="Stopping",
    show_default=False,
)


@with_flags(*FIELD)
def pde(
    inputs: Inputs,
    reference: Annotated[Path | None, _REFERENCE] = None,
    tolerance: Annotated[float | None, _TOLERANCE] = None,
    **flags: Any,
) -> None:
    """Solve differential equations, each written in a short YAML file."""
    fit_inputs("pde", inputs, flags | {"reference": reference, "tolerance": tolerance})
