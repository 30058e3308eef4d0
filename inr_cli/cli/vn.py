"""`inrfit vn`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from inr_cli.cli.applying import check_outputs, open_model, print_summary
from inr_cli.cli.fitting import fit_one
from inr_cli.cli.flags import RUN, TABLE, Flag, switch, table_options, with_flags
from inr_cli.cli.tools import ModelPath
from inr_cli.errors import unknown

app = typer.Typer(
    no_args_is_help=True,
    help="Learn the recurring parts of a table's rows; then fill gaps, forecast and decompose.",
)


Data = Annotated[
    Path,
    Argument(
        metavar="DATA", help="A row for each sample: CSV, TSV, .npy, .npz, or a picture folder."
    ),
]
_FIT_SETTINGS = {
    "atoms": "network.atoms",
    "k": "network.k",
    "layers": "network.layers",
    "standardize": "training.standardize",
}


@app.command()
@with_flags(
    *RUN,
    targets=Flag(Path, "FILE", "Learn to predict these, row for row."),
    atoms=Flag(int, "N", "Atoms in the first layer. Default: chosen."),
    k=Flag(int, "K", "Atoms in a row. Default: chosen."),
    layers=Flag(int, "L", "Default: 1."),
    standardize=switch("Centre and scale each column. Default: if their units seem to differ."),
    **TABLE,
)
def fit(data: Data, **flags: Any) -> None:
    """Fit a Vector Network to a table of signals."""
    flags["table"] = table_options(flags) or None
    fit_one("vn", data, {_FIT_SETTINGS.get(name, name): value for name, value in flags.items()})


@app.command()
@with_flags(
    "json",
    "device",
    "threads",
    forecast=Flag(int, "N", "Predict the model's last N columns.", default=0, more={"min": 0}),
    codes=Flag(Path, "FILE", "Save each row's weight on each atom."),
    k=Flag(int, "K", "Atoms in a row. Default: chosen.", more={"min": 1}),
    keep_known=switch("Fill the gaps, and copy the other cells unchanged."),
    **TABLE,
)
def infer(
    model: ModelPath,
    data: Data,
    out: Annotated[
        Path, Option(metavar="FILE", help="The rows, or the predicted targets: .csv, .tsv or .npy.")
    ],
    **flags: Any,
) -> None:
    """Reconstruct rows with their gaps filled in, forecast them, or predict their targets."""
    from inr_cli.apps.vn import commands
    from inr_cli.formats.tables import SUFFIXES, TableOptions

    check_outputs([out, flags["codes"]], SUFFIXES, [data, model])
    fitted = open_model(model, "vn", flags)
    options = TableOptions(**table_options(flags))
    table = commands.read_rows(fitted, data, options, flags["forecast"])
    own = {name: flags[name] for name in ("codes", "forecast", "k", "keep_known")}
    print_summary(commands.infer(fitted, table, out, **own), flags["json"])


@app.command()
@with_flags("json", "quiet", "device", "threads")
def bench(
    problem: Annotated[
        str,
        Argument(metavar="PROBLEM", help="bumps, functions, nbody, rollouts, digits or hierarchy."),
    ],
    layers: Annotated[
        list[int] | None,
        Option(metavar="L", help="A depth to try. Repeatable. Default: 1, 2 and 3.", min=1, max=8),
    ] = None,
    steps: Annotated[int, Option(metavar="N", help="Batches to learn from.", min=1)] = 300,
    seed: Annotated[
        int, Option(metavar="N", help="For the data and the models.", min=0, max=2**32 - 1)
    ] = 0,
    **flags: Any,
) -> None:
    """Train on single parts and test on their combinations, beside an MLP and a linear model."""
    import numpy as np

    from inr_cli.apps.vn.bench import compare, table
    from inr_cli.apps.vn.problems import PROBLEMS
    from inr_cli.cli import display
    from inr_cli.kernels.compute import select
    from inr_cli.runs.report import strict

    if problem not in PROBLEMS:
        raise unknown("problem", problem, PROBLEMS)
    device = select(flags["device"], "reference", flags["threads"]).device
    generated, entries = PROBLEMS[problem](np.random.default_rng(seed)), []
    for entry in compare(generated, sorted(set(layers or [1, 2, 3])), steps, seed, device):
        entries.append(entry)
        if not flags["quiet"]:
            display.tell(f"Scored: {entry.method}")
    if flags["json"]:
        results = [asdict(entry) for entry in entries]
        display.print_json(strict({"problem": problem, "seed": seed, "results": results}))
    else:
        display.print_table(*table(entries))
