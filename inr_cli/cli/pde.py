"""`inrfit pde`."""

from pathlib import Path
from typing import Any

from inr_cli.cli.fitting import fit_inputs
from inr_cli.cli.flags import FIELD, INPUT, STOPPING, TUNING, Flag, Inputs, switch, with_flags
from inr_cli.errors import InputError


@with_flags(
    *FIELD,
    "init",
    single=switch("One network with all its weights trained, as in the papers.", TUNING),
    check=switch("Fit nothing: draw the domain and its conditions, into --out FILE.png or runs/."),
    reference=Flag(Path, "FILE.npz", "A solution to score against. It is never trained on.", INPUT),
    tolerance=Flag(float, "R", "Stop at this relative residual.", STOPPING),
)
def pde(inputs: Inputs, **flags: Any) -> None:
    """Solve differential equations, each written in a short YAML file."""
    if flags.pop("check"):
        _check(inputs, flags)
    else:
        fit_inputs("pde", inputs, flags)


def _check(inputs: list[Path], flags: dict[str, Any]) -> None:
    from inr_cli.cli import display
    from inr_cli.formats.guard import Guard
    from inr_cli.runs.inputs import expand
    from inr_cli.runs.pages import write_figure
    from inr_cli.tasks.pde.sketch import Sketch

    root = flags["out_root"] or Path("runs")
    paths = expand("pde", inputs, root, [])
    if flags["out"] and len(paths) > 1:
        raise InputError(f"--out is one drawing, and there are {len(paths)} specs. Use --out-root.")
    drawings = [flags["out"] or root / f"{path.stem}-check.png" for path in paths]
    if len(set(drawings)) < len(drawings):
        raise InputError("Two specs have the same name. Check them one at a time, with --out.")
    guard = Guard(paths, flags["force"])
    guard.named([flags["out"]], (".png",))
    sketches = [Sketch(path) for path in paths]
    if not flags["out"]:
        guard.claim(root, drawings)
    for path, sketch, drawing in zip(paths, sketches, drawings, strict=True):
        write_figure(drawing, sketch.draw, path.name)
        for warning in sketch.warnings:
            display.tell(f"Warning: {warning}", "yellow")
        if flags["json"]:
            line = {"schema": 1, "task": "pde", "input": {"path": str(path)}}
            display.print_json(line | {"warnings": sketch.warnings, "drawing": str(drawing)})
        else:
            display.print_facts([*sketch.facts(), ("drawing", drawing)])
