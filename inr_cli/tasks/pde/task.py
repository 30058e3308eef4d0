"""What `inrfit pde` takes and writes."""

from pathlib import Path

from inr_cli.formats.yamlfile import beside, read_mapping
from inr_cli.tasks.base import CompareRules, Task
from inr_cli.tasks.pde.settings import PdeSettings


def linked_files(path: Path) -> list[Path]:
    """The reference and the data that a spec names. A missing file fails later, if it is needed."""
    spec = read_mapping(path)
    data = spec.get("data")
    names = [spec.get("reference"), *(data if isinstance(data, list) else [data])]
    files = (beside(path, name) for name in names if isinstance(name, str))
    return [file for file in files if file.is_file()]


TASK = Task(
    PdeSettings,
    job="inr_cli.tasks.pde.job:PdeJob",
    model="inr_cli.tasks.pde.model:PdeModel",
    outputs=lambda _: ["reconstruction.npz"],
    suffixes=(".yaml", ".yml"),
    headline=("relative_l2", "psnr", "ssim", "residual"),
    comparison=CompareRules(
        "inr_cli.tasks.pde.figure:compared", {"params": 1500, "single": True}, True
    ),
    linked_files=linked_files,
    array_suffix=None,
    targets=("tolerance",),
    checkpoint=3,
)
