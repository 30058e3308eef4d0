"""`inrfit vn infer`: from a model and a table to the files and the figures."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.apps.vn.fitted import FittedNetwork, VnDescription
from inr_cli.errors import InputError
from inr_cli.formats.delimited import Column
from inr_cli.formats.tables import Table, TableOptions, read_table, write_table


def read_rows(fitted: FittedNetwork, path: Path, options: TableOptions, forecast: int) -> Table:
    """A table of the model's columns, in its order. It may stop short of those to forecast."""
    description, wanted = fitted.description, fitted.description.inputs
    choose = partial(_without_skipped, description, forecast)
    read = partial(read_table, path, width=wanted, picture=description.row_shape, choose=choose)
    table = read(options)
    if not table.columns and _repeats_header(table.values[0], description.columns or ()):
        with_header = options.model_copy(update={"header": True})
        table = read(with_header)
    if table.values.shape == (wanted, 1) or table.values.shape == description.row_shape:
        table = Table(table.values.reshape(1, -1), notes=table.notes)  # a single sample
    if table.values.shape[1] < wanted and np.isnan(table.values[:, wanted - forecast :]).all():
        table.values = table.values[:, : wanted - forecast]  # a delimiter ended each row
        table.columns = table.columns and table.columns[: wanted - forecast]
    found = table.values.shape[1]
    if found not in (wanted, wanted - forecast) and forecast < wanted:
        fault = "is missing" if found < wanted else "is one too many"
        remedy = f"To predict the rest, add --forecast {wanted - found}."
        raise InputError(
            f"{path}, row {table.first_row}, column {min(found, wanted) + 1} {fault}: the table "
            f"has {found} columns and the model {wanted}. "
            + (remedy if found < wanted else "Drop some with --skip-column.")
        )
    names = list(description.columns or ())[:found]
    if names and table.columns and table.columns != names:
        if sorted(table.columns) == sorted(set(names)):
            table.values = table.values[:, [table.columns.index(name) for name in names]]
            table.columns = names
            table.notes.append("The columns were put in the model's order, by their names.")
        else:
            table.notes.append("The columns' names are not the model's; they were taken in order.")
    return table


def _without_skipped(
    description: VnDescription, forecast: int, columns: list[Column]
) -> list[Column]:
    """Less those that the fit skipped: by name, or else by position if the table is as wide."""
    positions, names = {x for x, _ in description.skipped}, {x for _, x in description.skipped if x}
    names -= set(description.columns or ())
    if any(column.name in names for column in columns):
        return [column for column in columns if column.name not in names]
    others = [column for column in columns if column.position not in positions]
    widths = (description.inputs, description.inputs - forecast)
    is_wide = len(others) in widths and len(columns) != description.inputs
    return (
        others
        if is_wide or any(x.content != "number" for x in set(columns) - set(others))
        else columns
    )


def _repeats_header(row: np.ndarray, names: Sequence[str]) -> bool:
    """Whether `row` is the model's header of numbers, such as wavelengths, or the start of it."""
    try:
        header = [float(name.replace(",", ".")) for name in names]
    except ValueError:
        return False
    row = row[~np.isnan(row)]
    return min(len(row), len(header)) > 1 and set(header[: len(row)]) <= set(row)


def infer(
    fitted: FittedNetwork,
    table: Table,
    out: Path,
    codes: Path | None = None,
    forecast: int = 0,
    k: int | None = None,
    keep_known: bool = False,
) -> dict[str, Any]:
    description, values = fitted.description, table.values
    if forecast and description.targets:
        raise InputError("This model predicts targets. For --forecast, fit one without --targets.")
    found = fitted.infer(values, forecast, k)
    given = description.inputs - forecast
    errors = np.ma.masked_invalid(np.square(found.rows[:, : values.shape[1]] - values))
    summary = {
        "rows": len(values),
        "filled": int(errors[:, :given].mask.sum()),
        **asdict(found.sparsity),
        "active_atoms": float(np.count_nonzero(found.codes, axis=1).mean()),
        "known_mse": _mean(errors[:, :given]),
        "forecast_mse": _mean(errors[:, given:]),
        "out": str(out),
        "warnings": table.notes + _without_numbers(values[:, :given]) + _not_carried(table, out),
    }
    if description.targets:
        count, named = description.targets, any(column.name for column in table.text)
        names = description.target_columns or [f"target {n + 1}" for n in range(count * named)]
        leading = {x._replace(position=k): table.text[x] for k, x in enumerate(table.text, 1)}
        write_table(out, Table(found.targets, list(names), text=leading))
    else:
        if keep_known:
            np.copyto(found.rows[:, :given], values[:, :given], where=~np.isnan(values[:, :given]))
        whole = values.shape[1] == description.inputs
        columns = table.columns if whole else list(description.columns or ())
        order = sorted([*table.read, *table.text])  # an index without a name is not among them
        text = {x._replace(position=order.index(x) + 1): cells for x, cells in table.text.items()}
        write_table(out, Table(found.rows, columns, description.row_shape, text=text))
    if codes:
        write_table(codes, Table(found.codes))
    return summary


def _mean(errors: np.ma.MaskedArray) -> float | None:
    return float(errors.mean()) if errors.count() else None


def _not_carried(table: Table, out: Path) -> list[str]:
    lost = table.text and out.suffix.lower() == ".npy"
    return [f"{out.name} lacks the skipped columns. A .csv file keeps them."] if lost else []


def _without_numbers(values: np.ndarray) -> list[str]:
    empty = np.isnan(values).all(axis=1).sum()
    return [f"{empty:,} row(s) hold no number, so their output says nothing."] if empty else []
