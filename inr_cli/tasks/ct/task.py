"""What `inrfit ct` takes and writes."""

from inr_cli.tasks.base import CompareRules, Task
from inr_cli.tasks.ct.settings import CtSettings


def _outputs(settings: CtSettings) -> list[str]:
    names = ["reconstruction.npy", "reconstruction.tif", "reconstruction.png", "fbp.npy", "tv.npy"]
    return [*names, "sinogram.npy"] if settings.simulate else names


TASK = Task(
    CtSettings,
    job="inr_cli.tasks.ct.job:CtJob",
    model="inr_cli.tasks.ct.model:CtModel",
    outputs=_outputs,
    suffixes=(".npy", ".npz", ".tif", ".tiff", ".mat", ".h5", ".hdf5", ".hdf", ".nxs", ".nx"),
    headline=("psnr", "ssim", "held_out_error", "sinogram_error"),
    comparison=CompareRules("inr_cli.tasks.ct.figure:compared"),
    checkpoint=2,
)
