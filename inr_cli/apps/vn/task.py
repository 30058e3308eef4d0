"""What `inrfit vn fit` takes and writes."""

from inr_cli.apps.vn.settings import VnSettings
from inr_cli.tasks.base import Task

TASK = Task(
    VnSettings,
    job="inr_cli.apps.vn.job:VnJob",
    model="inr_cli.apps.vn.fitted:FittedNetwork",
    outputs=lambda _: ["atoms.npy", "atoms.csv", "background.npy", "background.csv"],
    checkpoint=2,
)
