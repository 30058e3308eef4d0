"""What `inrfit pde` takes and writes."""

from pathlib import Path, PureWindowsPath

from inr_cli.formats.yamlfile import read_mapping
from inr_cli.tasks.base import CompareRules, Task
from inr_cli.tasks.pde.settings import PdeSettings


def linked_files(path: Path) -> list[Path]:
    """The reference that a spec names. One that is missing fails later, if it is needed."""
    name = read_mapping(path).get("reference")
    reference = path.parent / PureWindowsPath(name).as_posix() if isinstance(name, str) else None
    return [reference] if reference and reference.is_file() else []


TASK = Task(
    PdeSettings,
    job="inr_cli.tasks.pde.job:PdeJob",
    model="inr_cli.tasks.pde.model:PdeModel",
    outputs=lambda _: ["reconstruction.npz"],
    suffixes=(".yaml", ".yml"),
    headline=("relative_l2", "psnr", "ssim", "residual"),
    comparison=CompareRules("inr_cli.tasks.pde.figure:compared", {"params": 1500}, True),
    linked_files=linked_files,
    targets=("tolerance",),
)
