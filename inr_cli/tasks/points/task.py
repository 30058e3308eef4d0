"""What `inrfit points` takes and writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from inr_cli.fitting.settings import FieldSettings
from inr_cli.formats.delimited import TableOptions
from inr_cli.tasks.base import CompareRules, Task

MOST_ROWS = 2_000_000


def _as_words(value: Any) -> Any:
    """From Python or YAML: a position, or a list of names and positions."""
    if value is None or isinstance(value, str):
        return value
    return tuple(map(str, value)) if isinstance(value, Iterable) else str(value)


Columns = Annotated[str | tuple[str, ...] | None, BeforeValidator(_as_words)]


class PointsSettings(FieldSettings):
    inputs: Columns = None  # names, or positions in the file from 1; None: all the others
    values: Columns = None  # the same for the values; None: the last column that is no input
    holdout: float = Field(0.1, gt=0, le=0.5)  # the share of the places, or blocks, in a fold
    table: TableOptions = TableOptions()

    def unread(self) -> dict[str, str]:
        solver = (f"solver.{key}" for key in type(self.solver).model_fields)
        return super().unread() | dict.fromkeys(solver, "the direct solver of 'points'")


def check_input(path: Path, settings: PointsSettings) -> None:
    from inr_cli.formats.tables import check_table

    check_table(path, settings.table, MOST_ROWS)


TASK = Task(
    PointsSettings,
    job="inr_cli.tasks.points.job:PointsJob",
    model="inr_cli.tasks.points.model:PointsModel",
    outputs=lambda _: ["reconstruction.csv", "reconstruction.npz"],
    suffixes=(".csv", ".tsv", ".txt", ".xyz", ".dat", ".npy", ".npz"),
    check_input=check_input,
    headline=("held_out.psnr",),
    comparison=CompareRules("inr_cli.tasks.points.figure:compared", {"params": 4000}, True),
    checkpoint=3,
)
