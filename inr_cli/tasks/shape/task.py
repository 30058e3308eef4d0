"""What `inrfit shape` takes and writes."""

from pathlib import Path

from pydantic import Field

from inr_cli.fitting.distance.settings import DistanceSettings
from inr_cli.formats.delimited import TableOptions
from inr_cli.tasks.base import CompareRules, Task


class ShapeSettings(DistanceSettings):
    points: bool = False  # ignore the file's faces
    truth: Path | None = None  # a mesh, which is only scored against
    resolution: int | None = Field(None, ge=8, le=4096)  # the surface's cells a side; None: 96-384
    table: TableOptions = TableOptions()

    def other_inputs(self) -> list[Path]:
        return [self.truth] if self.truth else []


def check_input(path: Path, settings: ShapeSettings) -> None:
    from inr_cli.formats.meshes import check_shape

    check_shape(path, settings.table)


TASK = Task(
    ShapeSettings,
    job="inr_cli.tasks.shape.job:ShapeJob",
    model="inr_cli.tasks.shape.model:ShapeModel",
    outputs=lambda _: ["reconstruction.ply"],
    suffixes=(".obj", ".ply", ".stl", ".off", ".glb", ".xyz", ".npy", ".csv", ".tsv"),
    check_input=check_input,
    headline=("chamfer", "iou", "normal_consistency"),
    comparison=CompareRules("inr_cli.tasks.shape.figure:compared", {"params": 20_000}, True),
    targets=("tolerance",),
)
