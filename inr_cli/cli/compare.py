"""`inrfit compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from inr_cli.cli.flags import RUN, fit_options, with_flags


@with_flags("params", "tile", "single", *RUN)
def compare(
    task: Annotated[str, Argument(metavar="TASK", help="image, audio, ct or pde.")],
    input: Annotated[Path, Argument(metavar="INPUT", help="One file.")],
    models: Annotated[
        str, Option(metavar="A,B,C", help="The models.")
    ] = "lrnn,siren,spder,hermite",
    seeds: Annotated[int, Option(metavar="N", min=1, max=100, help="Runs of each.")] = 3,
    truth: Annotated[Path | None, Option(metavar="FILE", help="CT: the true slice.")] = None,
    **flags: Any,
) -> None:
    """Compare models at equal parameters, and equal --steps or --time."""
    from inr_cli.cli import display
    from inr_cli.runs import compare as comparison
    from inr_cli.runs.run import Interrupted
    from inr_cli.runs.setup import Request

    request = Request(task, input, out=flags["out"], **fit_options(flags | {"truth": truth}))
    names = [name.strip() for name in models.split(",") if name.strip()]
    try:
        with display.Bar(flags["quiet"]) as bar:
            folder, table = comparison.compare(request, names, seeds, bar)
    except Interrupted as stop:
        if flags["json"]:
            display.print_failure(task, input, "Interrupted.")
        display.tell("Interrupted. The same command goes on from here.")
        raise typer.Exit(128 + stop.signal) from None
    if flags["json"]:
        display.print_json(table | {"folder": str(folder)})
    else:
        display.print_table(*comparison.as_text(table))
        display.console().print()
        display.print_facts([("folder", folder)])
    raise typer.Exit(int(any(row["failed"] for row in table["models"])))
