"""What `inrfit vn fit` takes and writes."""

from pathlib import Path

from inr_cli.apps.vn.settings import VnSettings
from inr_cli.formats.tables import check_table
from inr_cli.tasks.base import Task


def check_input(path: Path, settings: VnSettings) -> None:
    check_table(path, settings.table)


TASK = Task(
    VnSettings,
    job="inr_cli.apps.vn.job:VnJob",
    model="inr_cli.apps.vn.fitted:FittedNetwork",
    outputs=lambda _: ["atoms.npy", "atoms.csv", "background.npy", "background.csv"],
    check_input=check_input,
    checkpoint=2,
)
