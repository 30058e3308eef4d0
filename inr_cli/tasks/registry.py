"""The table of tasks. A task's code is imported when it is first used."""

import importlib

from inr_cli.errors import unknown
from inr_cli.tasks.base import Task

_IMAGES = ".png .jpg .jpeg .tif .tiff .gif .webp .bmp .avif .heic .heif .pgm .ppm .pbm .jp2 .tga"
_SOUNDS = ".wav .flac .ogg .oga .opus .mp3 .aif .aiff .au .caf .m4a .aac .webm"

# Each task's name, and the suffixes of the files that it takes from a folder.
TASKS: dict[str, list[str]] = {
    "image": _IMAGES.split(),
    "audio": _SOUNDS.split(),
    "ct": [".npy", ".npz", ".tif", ".tiff", ".mat", ".h5", ".hdf5", ".hdf"],
    "pde": [".yaml", ".yml"],
    "linearizer": [],  # here a folder is one input
    "vn": [],
}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return importlib.import_module(f"inr_cli.tasks.{name}.task").TASK
