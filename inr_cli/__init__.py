"""Fit implicit neural representations. `fit` and `load` are the public interface, with `nn`.

Nothing heavy is imported until one of them is called, which keeps `inrfit --help` quick.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inr_cli.errors import FitError, InputError, InrError
from inr_cli.runs.listener import Callback, Listener, Status
from inr_cli.version import __version__

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from inr_cli.runs.setup import Run

__all__ = ["FitError", "InputError", "InrError", "Status", "__version__", "fit", "load"]


def fit(
    task: str,
    input: "str | os.PathLike[str] | ArrayLike",
    *,
    preset: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    out_root: str | Path = "runs",
    device: str = "auto",
    threads: int | None = None,
    force: bool = False,
    figure: bool = True,
    save: bool = True,
    rate: int | None = None,
    progress: Callable[[Status], object] | None = None,
    listener: Listener | None = None,
    **flags: Any,
) -> "Run":
    """Fit a file, a NumPy array or a tensor, and return the run with its report.

    `settings` takes dotted keys, as `--set` does. Any other keyword is a flag of the command, such
    as `model="siren"` or `params="200k"`. An array of sound needs its `rate`. A setting that
    names a file, such as `mask`, also takes an array, and `init` takes a run. With `save=False`
    nothing is written. `progress` is called with a `Status` several times a second.

    Bad input raises `InputError`. Ctrl-C saves the best result so far and then raises
    `KeyboardInterrupt`.

    >>> import numpy as np
    >>> picture = np.random.default_rng(0).integers(0, 256, (16, 24), np.uint8)
    >>> run = fit("image", picture, save=False)
    >>> run.report["reached_target"]
    True
    >>> run.load().render(scale=2).shape
    (32, 48)
    """
    from inr_cli.runs.run import execute
    from inr_cli.runs.setup import Request, input_path, with_files
    from inr_cli.runs.truths import paired

    request = Request(
        task,
        input_path(task, input, rate),
        None if preset is None else str(preset),
        with_files(task, settings or {}),
        with_files(task, flags),
        None if out is None else Path(out),
        Path(out_root),
        device,
        threads,
        force,
        figure=figure,
        save=save,
    )
    return execute(paired([request])[0], Callback(progress, listener) if progress else listener)


def load(
    path: str | Path,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    plugin: str | Path | None = None,
) -> Any:
    """Open a model file or a run folder. A fitted field has `render`, `at` and `module`.

    A model that was fitted with `model="FILE.py:NAME"` needs that file as `plugin`.

    >>> import numpy as np, tempfile, torch
    >>> y, x = np.indices((32, 32))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model = load(fit("image", np.sin(x / 4) + y / 10, out=folder).folder, "cpu")
    >>> round(model.at([[2 * np.pi, 5]]).item(), 2)
    1.5
    >>> point = torch.tensor([[4 * np.pi, 5]], requires_grad=True)
    >>> (slope,) = torch.autograd.grad(model.module()(point).sum(), point)
    >>> [round(value, 2) for value in slope[0].tolist()]
    [-0.25, 0.1]
    """
    from inr_cli.runs.setup import load

    return load(path, device, backend, threads, plugin)
