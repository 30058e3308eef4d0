"""What `inrfit volume` takes and writes."""

from pathlib import Path

from inr_cli.fitting.settings import MaskedSettings
from inr_cli.formats.links import linked_files
from inr_cli.tasks.base import CompareRules, Task

_SUFFIXES = (
    ".npy .npz .h5 .hdf5 .nc .tif .tiff .nii .nii.gz .dcm .mp4 .m4v .mov .mkv .webm .avi .mpg .gif"
)
# Beside reconstruction.npy: the input's own format, or the nearest that keeps what it said.
OWN_SUFFIX = {
    "npz": ".npz",
    "hdf5": ".h5",
    "netcdf": ".nc",
    "tiff": ".tif",
    "slices": ".tif",
    "nifti": ".nii.gz",
    "dicom": ".nii.gz",
}
_WRITTEN = {".npy", ".mp4", ".mkv", *OWN_SUFFIX.values()}  # a video's depends on its depth


class VolumeSettings(MaskedSettings):
    channels: bool = False  # the last axis is no coordinate
    labels: bool | None = None  # the values name regions, and must be exact; None: told from them
    key: str | None = None  # the array's name in a .npz or HDF5 file


def _inputs_among(files: list[Path]) -> list[Path]:
    from inr_cli.formats.slices import inputs_among

    return inputs_among(files, TASK.suffixes)


def check_input(path: Path, settings: VolumeSettings) -> None:
    from inr_cli.formats.volumes import check_volume

    check_volume(path, settings.key)


TASK = Task(
    VolumeSettings,
    job="inr_cli.tasks.volume.job:VolumeJob",
    model="inr_cli.tasks.volume.model:VolumeModel",
    outputs=lambda _: [f"reconstruction{end}" for end in sorted(_WRITTEN)],
    suffixes=tuple(_SUFFIXES.split()),
    inputs_among=_inputs_among,
    headline=("psnr",),
    comparison=CompareRules("inr_cli.tasks.volume.figure:compared", {"labels": False}, True),
    signal="inr_cli.tasks.volume.reading:read_values",
    check_input=check_input,
    linked_files=linked_files,
    checkpoint=4,
    targets=("target_psnr",),
)
