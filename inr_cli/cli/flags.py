"""The flags that commands share, each defined once."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from inr_cli.errors import InputError
from inr_cli.fields.models import MODELS

Command = Callable[..., None]


def _flag(kind: Any, default: Any, panel: str, *names: str, **option: Any) -> tuple[Any, Any]:
    return Annotated[
        kind, Option(*names, rich_help_panel=panel, show_default=False, **option)
    ], default


_FLAGS = {
    "model": _flag(
        str | None,
        None,
        "Model",
        metavar="NAME",
        help=f"{', '.join(MODELS)}. Default: lrnn.",
    ),
    "preset": _flag(
        str | None,
        None,
        "Model",
        metavar="NAME|FILE",
        help="See 'inrfit presets'. A run's config.yaml is a preset too.",
    ),
    "set": _flag(
        list[str] | None,
        None,
        "Model",
        "--set",
        metavar="KEY=VALUE",
        help="Change any setting of config.yaml. Repeatable.",
    ),
    "params": _flag(
        str | None,
        None,
        "Model",
        metavar="N",
        help="Parameter budget, never exceeded, such as 200k.",
    ),
    "tile": _flag(int | None, None, "Model", metavar="N", help="Tile side, or window length."),
    "single": _flag(bool, False, "Model", "--single", help="One network for the whole signal."),
    "steps": _flag(int | None, None, "Stopping", metavar="N", help="Stop after this many steps."),
    "time": _flag(
        float | None, None, "Stopping", metavar="SECONDS", help="Stop after fitting for this long."
    ),
    "target_psnr": _flag(float | None, None, "Stopping", metavar="DB", help="Stop at this PSNR."),
    "out": _flag(Path | None, None, "Output", metavar="DIR", help="The run folder, for one input."),
    "out_root": _flag(
        Path | None,
        None,
        "Output",
        metavar="DIR",
        help="The parent of the run folders. Default: runs.",
    ),
    "json": _flag(
        bool,
        False,
        "Output",
        "--json",
        help="Print one line of JSON for each input, and nothing else.",
    ),
    "quiet": _flag(bool, False, "Output", "--quiet", help="Show no progress."),
    "force": _flag(bool, False, "Output", "--force", help="Replace a finished run."),
    "device": _flag(
        str,
        "auto",
        "Machine",
        metavar="auto|cpu|cuda[:N]|mps",
        help="auto (default) takes a GPU where there is one.",
    ),
    "threads": _flag(
        int | None,
        None,
        "Machine",
        metavar="N",
        min=1,
        max=1024,
        help="CPU threads. Default: all cores.",
    ),
    "backend": _flag(
        str | None, None, "Machine", metavar="auto|reference", help="reference is plain torch."
    ),
    "seed": _flag(int | None, None, "Model", metavar="N", help="Default: 0."),
    "jobs": _flag(
        int,
        1,
        "Many inputs",
        metavar="N",
        min=1,
        max=1024,
        help="Fit this many inputs at once, over cores or GPUs.",
    ),
    "shard": _flag(
        str | None,
        None,
        "Many inputs",
        metavar="I/N",
        help="Do only the I-th of N shares, counting from 0.",
    ),
    "slurm": _flag(
        bool, False, "Many inputs", "--slurm", help="Submit a Slurm job array, and wait for it."
    ),
    "slurm_set": _flag(
        list[str] | None,
        None,
        "Many inputs",
        "--slurm-set",
        metavar="KEY=VALUE",
        help="Such as partition=gpu, minutes=120 or group=50. Repeatable.",
    ),
}

MACHINE = ("device", "threads", "backend")
RUN = (
    "preset",
    "set",
    "seed",
    "steps",
    "time",
    "out",
    "out_root",
    "json",
    "quiet",
    "force",
    *MACHINE,
)
MANY = ("jobs", "shard", "slurm", "slurm_set")
FIELD = ("model", "params", *RUN, *MANY)


_NOT_SETTINGS = {"preset", "set", "out", "out_root", "json", "quiet", "force", "device", "threads"}


def fit_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Request`. Any flag that is not about the run itself is a setting."""
    from inr_cli.runs.resolve import parse_assignments

    if flags.get("out") and flags.get("out_root"):
        raise InputError("Give --out for the run folder itself, or --out-root for its parent.")
    given = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in flags.items()
        if name not in {*_NOT_SETTINGS, *MANY} and value is not None and value is not False
    }
    return {
        "preset": flags.get("preset"),
        "settings": parse_assignments(flags.get("set") or []),
        "flags": given,
        "out_root": flags.get("out_root") or Path("runs"),
        "device": flags["device"],
        "threads": flags["threads"],
        "force": flags["force"],
    }


def with_flags(*names: str) -> Callable[[Command], Command]:
    """Give a command shared flags. It receives them in its `**flags`."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        shared = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind
            )
            for name, (kind, default) in _FLAGS.items()
            if name in names
        ]
        command.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own + shared}
        return command

    return decorate
