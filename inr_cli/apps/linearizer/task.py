"""What `inrfit linearizer fit` takes and writes."""

from pathlib import Path

from inr_cli.apps.linearizer.settings import LinearizerSettings
from inr_cli.tasks.base import Task


def check_input(path: Path, _: LinearizerSettings) -> None:
    from inr_cli.formats.datasets import array_shape, holds_array

    if not path.is_dir() and holds_array(path):
        array_shape(path)


TASK = Task(
    LinearizerSettings,
    job="inr_cli.apps.linearizer.job:LinearizerJob",
    model="inr_cli.apps.linearizer.fitted:FittedLinearizer",
    outputs=lambda _: ["samples.png", "previews/[01][0-9]0.png"],
    check_input=check_input,
    checkpoint=2,
    headline=("psnr", "ssim"),
)
