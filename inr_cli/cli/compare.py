"""`inrfit compare`."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from inr_cli.cli.flags import RUN, TUNING, Inputs, fit_options, switch, with_flags
from inr_cli.errors import InputError

_TASKS = "image, audio, volume, points, shape, ct, pde or inverse; or suite, for a file of several."
_MODELS = "Built-in names, or your own FILE.py:CLASS."


@with_flags(
    *("params", "tile", "single", "target_psnr", "holdout", "jobs", *RUN),
    *("truth", "mask", "denoise", "upscale", "direct", "loss", "operator"),
    no_direct=switch(
        "A mask, noise and --upscale imply --direct. Restore on pixels instead.", TUNING
    ),
)
def compare(
    task: Annotated[str, Argument(metavar="TASK", help=_TASKS)],
    inputs: Inputs,
    models: Annotated[str, Option(metavar="A,B,C", help=_MODELS)] = "lrnn,siren,spder,hermite",
    seeds: Annotated[int, Option(metavar="N", min=1, max=100, help="Runs of each.")] = 3,
    **flags: Any,
) -> None:
    """Compare models at equal parameters, and equal --steps or --time."""
    from inr_cli.cli import display
    from inr_cli.runs import compare_table
    from inr_cli.runs.compare import ModelComparison
    from inr_cli.runs.run import Interrupted
    from inr_cli.runs.setup import Request
    from inr_cli.runs.suite import Suite

    direct = not flags.pop("no_direct")
    if flags["direct"] and not direct:
        raise InputError("Give either --direct or --no-direct.")
    if task == "suite" and len(inputs) > 1:
        raise InputError("A suite is one YAML file. List the inputs under its columns.")
    request = Request(task, inputs[0], out=flags["out"], **fit_options(flags))
    names = [name.strip() for name in models.split(",") if name.strip()]
    comparison = (
        Suite(request, names, seeds, direct)
        if task == "suite"
        else ModelComparison(request, inputs, names, seeds, direct)
    )
    for note in comparison.notes:
        display.tell(f"Warning: {note}", "yellow")
    try:
        with display.Bar(flags["quiet"], len(comparison.requests)) as bar:
            table = comparison.run(flags["jobs"], bar, bar.count)
    except Interrupted as stop:
        if flags["json"]:
            display.print_failure(task, inputs[0], "Interrupted.")
        display.tell("Interrupted. The same command goes on from here.")
        raise typer.Exit(128 + stop.signal) from None
    for failure in table["failures"]:
        display.tell("Failed: {input}, {model}, seed {seed}: {failure}".format(**failure), "red")
    if flags["json"]:
        display.print_json(table | {"folder": str(comparison.folder)})
    else:
        display.print_table(*compare_table.as_text(table))
        display.console().print()
        notes = [("note", note) for note in compare_table.notes(table)]
        display.print_facts([*notes, ("folder", comparison.folder)])
    raise typer.Exit(1 if table["failures"] else 0)
