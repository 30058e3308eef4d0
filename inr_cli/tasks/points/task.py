"""What `inrfit points` takes and writes."""

from pydantic import Field

from inr_cli.fitting.settings import FieldSettings
from inr_cli.formats.delimited import TableOptions
from inr_cli.solvers.settings import SolverSettings
from inr_cli.tasks.base import CompareRules, Task


class PointsSettings(FieldSettings):
    inputs: str | None = None  # names or positions from 1, joined by commas; None: all the others
    values: str | None = None  # the same for the values; None: the last column that is no input
    holdout: float = Field(0.1, gt=0, le=0.5)  # the share of the rows that is scored; 4,000 at most
    table: TableOptions = TableOptions()

    def unread(self) -> dict[str, str]:
        solver = (f"solver.{key}" for key in SolverSettings.model_fields)
        return super().unread() | dict.fromkeys(solver, "the direct solver of 'points'")


TASK = Task(
    PointsSettings,
    job="inr_cli.tasks.points.job:PointsJob",
    model="inr_cli.tasks.points.model:PointsModel",
    outputs=lambda _: ["reconstruction.csv", "reconstruction.npz"],
    suffixes=(".csv", ".tsv", ".txt", ".xyz", ".dat", ".npy", ".npz"),
    headline=("held_out.psnr",),
    comparison=CompareRules("inr_cli.tasks.points.figure:compared", {"params": 4000}, True),
)
