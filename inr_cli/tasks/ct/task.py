"""What `inrfit ct` takes and writes."""

from pathlib import Path

from inr_cli.formats.kinds import MRC_NAMES
from inr_cli.formats.links import linked_files
from inr_cli.tasks.base import CompareRules, Task
from inr_cli.tasks.ct.settings import CtSettings

_SUFFIXES = (".npy", ".npz", ".tif", ".tiff", ".mat", ".h5", ".hdf5", ".hdf", ".nxs", ".nx")


def _outputs(settings: CtSettings) -> list[str]:
    names = ["reconstruction.npy", "reconstruction.tif", "reconstruction.png"]
    names += ["fbp.npy", "tv.npy", "pixels.npy"]
    return [*names, "sinogram.npy"] if settings.simulate else names


def check_input(path: Path, settings: CtSettings) -> None:
    from inr_cli.formats.scans import check_scan

    if not (settings.simulate or path.is_dir()):
        check_scan(path, settings.key)


TASK = Task(
    CtSettings,
    job="inr_cli.tasks.ct.job:CtJob",
    model="inr_cli.tasks.ct.model:CtModel",
    outputs=_outputs,
    suffixes=(*_SUFFIXES, *MRC_NAMES),
    headline=("psnr", "ssim", "held_out_error", "sinogram_error"),
    comparison=CompareRules("inr_cli.tasks.ct.figure:compared"),
    check_input=check_input,
    linked_files=linked_files,
    checkpoint=3,
)
