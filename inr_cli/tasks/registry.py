"""The table of tasks."""

import importlib

from inr_cli.errors import unknown
from inr_cli.tasks.base import Task

TASKS = {
    "image": "inr_cli.tasks.image.task",
    "audio": "inr_cli.tasks.audio.task",
    "volume": "inr_cli.tasks.volume.task",
    "points": "inr_cli.tasks.points.task",
    "shape": "inr_cli.tasks.shape.task",
    "ct": "inr_cli.tasks.ct.task",
    "pde": "inr_cli.tasks.pde.task",
    "inverse": "inr_cli.tasks.inverse.task",
    "dataset": "inr_cli.tasks.dataset.task",
    "linearizer": "inr_cli.apps.linearizer.task",
    "vn": "inr_cli.apps.vn.task",
}


def find_task(name: str) -> Task:
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return importlib.import_module(TASKS[name]).TASK
