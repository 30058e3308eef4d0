"""Fit implicit neural representations. `fit` and `load` are the public interface, with `nn`.

Nothing heavy is imported until one of them is called, which keeps `inrfit --help` quick.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inr_cli.errors import FitError, InputError, InrError
from inr_cli.version import __version__

if TYPE_CHECKING:
    from inr_cli.runs.listener import Listener
    from inr_cli.runs.setup import Run

__all__ = ["FitError", "InputError", "InrError", "__version__", "fit", "load"]


def fit(
    task: str,
    input: str | Path,
    *,
    preset: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    out_root: str | Path = "runs",
    device: str = "auto",
    threads: int | None = None,
    force: bool = False,
    figure: bool = True,
    listener: "Listener | None" = None,
    **flags: Any,
) -> "Run":
    """Fit one input, write its run folder, and return that with its report.

    `settings` takes dotted keys, as `--set` does. Any other keyword is a flag of the command, such
    as `model="siren"` or `params="200k"`. Bad input raises `InputError`. Ctrl-C saves the best
    result so far and then raises `KeyboardInterrupt`.
    """
    from inr_cli.runs.run import execute
    from inr_cli.runs.setup import Request

    request = Request(
        task,
        Path(input),
        None if preset is None else str(preset),
        settings or {},
        flags,
        None if out is None else Path(out),
        Path(out_root),
        device,
        threads,
        force,
        figure=figure,
    )
    return execute(request, listener)


def load(
    path: str | Path,
    device: str = "auto",
    backend: str = "auto",
    threads: int | None = None,
    plugin: str | Path | None = None,
) -> Any:
    """Open a model file or a run folder. A fitted field has `render`, `render_to` and `at`.

    A model that was fitted with `model="FILE.py:NAME"` needs that file as `plugin`.
    """
    from inr_cli.runs.setup import load

    return load(path, device, backend, threads, plugin)
