"""`inrfit vn`."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from inr_cli.cli.applying import check_outputs, open_model, option, print_summary
from inr_cli.cli.fitting import fit_one
from inr_cli.cli.flags import RUN, with_flags
from inr_cli.cli.tools import ModelPath
from inr_cli.errors import unknown

app = typer.Typer(
    no_args_is_help=True,
    help="Learn the recurring parts of a table's rows; then fill gaps, forecast and decompose.",
)


class Decimal(StrEnum):
    auto = "auto"
    point = "point"
    comma = "comma"


_PANEL: dict[str, Any] = {"rich_help_panel": "CSV and TSV"}
Data = Annotated[
    Path,
    Argument(
        metavar="DATA", help="A row for each sample: CSV, TSV, .npy, .npz, or a picture folder."
    ),
]
Header = Annotated[
    bool, Option("--header", help="The first row is a header, even if numbers.", **_PANEL)
]
DecimalMark = Annotated[
    Decimal | None, option("point|comma", "Where the file leaves it open.", **_PANEL)
]
Skipped = Annotated[list[str] | None, option("NAME|N", "Leave out a column. Repeatable.", **_PANEL)]


def _table_options(header: bool, decimal: Decimal | None, skip: list[str] | None) -> dict[str, Any]:
    given = {"header": header, "decimal": decimal and decimal.value, "skip_columns": skip}
    return {name: value for name, value in given.items() if value}


@app.command()
@with_flags(*RUN)
def fit(
    data: Data,
    targets: Annotated[Path | None, option("FILE", "Learn to predict these, row for row.")] = None,
    atoms: Annotated[int | None, option("N", "Atoms in the first layer. Default: chosen.")] = None,
    k: Annotated[
        int | None, Option("--k", metavar="K", help="Atoms in a row. Default: chosen.")
    ] = None,
    layers: Annotated[int | None, option("L", "Default: 1.")] = None,
    standardize: Annotated[
        bool, Option("--standardize", help="Centre and scale each column. Default: chosen.")
    ] = False,
    header: Header = False,
    decimal: DecimalMark = None,
    skip_column: Skipped = None,
    **flags: Any,
) -> None:
    """Fit a Vector Network to a table of signals."""
    flags |= {"network.atoms": atoms, "network.k": k, "network.layers": layers}
    flags |= {"targets": targets, "training.standardize": standardize}
    fit_one("vn", data, flags | {"table": _table_options(header, decimal, skip_column) or None})


@app.command()
@with_flags("json", "device", "threads")
def infer(
    model: ModelPath,
    data: Data,
    out: Annotated[Path, option("FILE", "The rows, or the predicted targets: .csv, .tsv or .npy.")],
    forecast: Annotated[int, option("N", "Predict the model's last N columns.", min=0)] = 0,
    codes: Annotated[Path | None, option("FILE", "Save each row's weight on each atom.")] = None,
    k: Annotated[
        int | None, Option("--k", metavar="K", min=1, help="Atoms in a row. Default: chosen.")
    ] = None,
    keep_known: Annotated[
        bool, Option("--keep-known", help="Fill the gaps, and copy the other cells unchanged.")
    ] = False,
    header: Header = False,
    decimal: DecimalMark = None,
    skip_column: Skipped = None,
    **flags: Any,
) -> None:
    """Reconstruct rows with their gaps filled in, forecast them, or predict their targets."""
    from inr_cli.apps.vn import commands
    from inr_cli.formats.tables import SUFFIXES, TableOptions

    check_outputs([out, codes], SUFFIXES, [data, model])
    fitted = open_model(model, "vn", flags)
    options = TableOptions(**_table_options(header, decimal, skip_column))
    table = commands.read_rows(fitted, data, options, forecast)
    print_summary(commands.infer(fitted, table, out, codes, forecast, k, keep_known), flags["json"])


@app.command()
@with_flags("json", "quiet", "device", "threads")
def bench(
    problem: Annotated[
        str, Argument(metavar="PROBLEM", help="bumps, functions, nbody, digits or hierarchy.")
    ],
    layers: Annotated[
        list[int] | None,
        option("L", "A depth to try. Repeatable. Default: 1, 2 and 3.", min=1, max=8),
    ] = None,
    steps: Annotated[int, option("N", "Batches to learn from.", min=1)] = 300,
    seed: Annotated[int, option("N", "For the data and the models.", min=0, max=2**32 - 1)] = 0,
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
