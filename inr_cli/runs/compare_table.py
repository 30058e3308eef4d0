"""A comparison's table for the terminal, Markdown and LaTeX. A user's text stays text in each."""

import re
from collections import defaultdict

from inr_cli.runs import scores
from inr_cli.runs.compare_summary import HELD_OUT, Row
from inr_cli.tasks.registry import find_task

_TARGET = ("reached_target", "steps_to_target", "seconds_to_target")
_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, these two would be its arguments
    "*": "{*}",
    "±": r"$\pm$",
}


def _cell(row: Row, key: str) -> str:
    value, spread = row.get(key), row.get(f"{key}_sd")
    if value is not None and key == "reached_target":
        return f"{value:.1%}"
    if value is not None and key.startswith("seconds"):
        return f"{value:.1f}"
    if spread is None:
        return scores.number(key, value)
    return f"{scores.number(key, value)} ± {scores.number(key, spread).removesuffix(' dB')}"


def as_text(table: Row) -> tuple[list[str], list[list[str]]]:
    """The header and the rows."""
    if "columns" in table:
        return _suite_as_text(table)
    models, rows = table["models"], [*table["models"], *table["baselines"]]
    optional = (*find_task(table["task"]).headline, "between", HELD_OUT[0], *_TARGET)
    keys = ["parameters", "steps", "seconds"]
    keys += [key for key in optional if any(row.get(key) is not None for row in models)]
    names = [f"{row['model']} (failed)" if row["failed"] else row["model"] for row in models]
    names += [scores.label(row["model"]) for row in table["baselines"]]
    cells = [[_cell(row, key) for key in keys] for row in rows]
    body = [[name, *row] for name, row in zip(names, cells, strict=True)]
    return ["model", *map(scores.label, keys)], body


def _suite_as_text(table: Row) -> tuple[list[str], list[list[str]]]:
    keys = {name: column["score"] for name, column in table["columns"].items()}

    def cells(row: Row) -> list[str]:
        own = ((row["cells"].get(name, {}), key) for name, key in keys.items())
        return [_cell(cell, key) + " (failed)" * bool(cell.get("failed")) for cell, key in own]

    body = [[row["model"], *cells(row)] for row in table["models"]]
    body += [[scores.label(row["model"]), *cells(row)] for row in table["baselines"]]
    return ["model", *(f"{name}, {scores.label(key)}" for name, key in keys.items())], body


def _runs(row: Row) -> str:
    return f"{row['inputs']:,} input(s) and {row['seeds']} seed(s)"


def notes(table: Row) -> list[str]:
    if "columns" not in table:
        return [f"Mean and standard deviation over {_runs(table['models'][0])}.", *table["notes"]]
    alike = defaultdict(list)
    for name, column in table["columns"].items():
        alike[_runs(column)].append(name)
    runs = "; ".join(f"{text} for {', '.join(names)}" for text, names in alike.items())
    return [f"Mean and standard deviation over {runs}.", *table["notes"]]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#@]", r"\\\g<0>", _printable(text))


def _latex(text: str) -> str:
    return _printable(text).translate(str.maketrans(_LATEX))


def as_markdown(table: Row) -> str:
    header, body = as_text(table)
    rows = [header, ["---", *["---:"] * (len(header) - 1)], *body]
    lines = [f"| {' | '.join(map(_markdown, row))} |" for row in rows]
    return "\n".join([*lines, "", *map(_markdown, notes(table)), ""])


def as_latex(table: Row) -> str:
    """A `tabular` and its notes, to be input into a `table`. It needs no package."""
    header, body = as_text(table)
    first, *rest = (" & ".join(map(_latex, row)) + r" \\" for row in [header, *body])
    begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    lines = [begin, r"\hline", first, r"\hline", *rest, r"\hline", r"\end{tabular}"]
    return "\n".join([*lines, "", *map(_latex, notes(table)), ""])
