"""What `inrfit linearizer fit` takes and writes."""

from inr_cli.apps.linearizer.settings import LinearizerSettings
from inr_cli.tasks.base import Task

TASK = Task(
    LinearizerSettings,
    job="inr_cli.apps.linearizer.job:LinearizerJob",
    model="inr_cli.apps.linearizer.fitted:FittedLinearizer",
    outputs=lambda _: ["samples.png", "previews/[01][0-9]0.png"],
    checkpoint=2,
    headline=("psnr", "ssim"),
)
