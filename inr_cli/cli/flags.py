"""The flags that commands share, each defined once, and the way to give a command flags."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from inr_cli.errors import InputError
from inr_cli.fields.models import MODELS

Command = Callable[..., None]
Inputs = Annotated[list[Path], Argument(metavar="INPUT...", help="Files, folders or patterns.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file or a run folder.")]

# The panels of --help, in order. The first has the few flags that a newcomer needs.
FIRST, INPUT, STOPPING, TUNING, OUTPUT = "Options", "Input", "Stopping", "Tuning", "Output"
HARDWARE, BATCH = "Machine", "Many inputs"


class Flag(NamedTuple):
    """A flag of the kind `bool` is a switch. Any other is None unless given, or its default."""

    kind: Any
    metavar: str
    help: str
    panel: str = FIRST
    default: Any = None
    more: dict[str, Any] | None = None  # for `typer.Option`

    def parameter(self, name: str) -> inspect.Parameter:
        option = Option(
            f"--{name.replace('_', '-')}",
            metavar=self.metavar or None,
            help=self.help,
            rich_help_panel=self.panel,
            show_default=False,
            **self.more or {},
        )
        kind, default = (bool, False) if self.kind is bool else (self.kind | None, self.default)
        annotation = Annotated[kind, option]  # type: ignore[valid-type]
        return inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
        )


class Decimal(StrEnum):
    auto = "auto"
    point = "point"
    comma = "comma"


def switch(text: str, panel: str = FIRST) -> Flag:
    return Flag(bool, "", text, panel)


def _preset_names() -> list[str]:
    from inr_cli.runs.presets import descriptions

    return sorted({name for _, name, _ in descriptions()})


def _offering(names: Callable[[], Any]) -> dict[str, Any]:
    def complete(incomplete: str) -> list[str]:
        return [name for name in names() if name.startswith(incomplete)]

    return {"autocompletion": complete}


_COUNT = {"min": 1, "max": 1024}
_MODELS = (
    f"{', '.join(MODELS)}, or your own FILE.py:CLASS. "
    "Default: lrnn; for volume, points and shape, siren."
)
_PRESETS = "Such as fast; see 'inrfit presets'. A run's config.yaml is one too."
_TRUTH = "The clean signal, which is only scored against. A folder's files pair up by name."
_DEVICES = "auto (default) takes a CUDA GPU that works, or else the CPU."
_SHARED = {
    "model": Flag(str, "NAME", _MODELS, more=_offering(lambda: MODELS)),
    "plugin": Flag(Path, "FILE.py", "The file of a model's own activation or network. It is run."),
    "preset": Flag(str, "NAME|FILE", _PRESETS, more=_offering(_preset_names)),
    "params": Flag(str, "N", "Parameter budget, never exceeded, such as 200k."),
    "out": Flag(Path, "DIR", "The run folder, for one input. Default: a new one in runs/."),
    "steps": Flag(int, "N", "Stop after this many steps.", STOPPING),
    "time": Flag(float, "SECONDS", "Stop after fitting for this long.", STOPPING),
    "target_psnr": Flag(float, "DB", "Stop at this PSNR.", STOPPING),
    "single": switch("One network for the whole signal.", TUNING),
    "tile": Flag(int, "N", "Tile side, or window length.", TUNING),
    "holdout": Flag(float, "F", "Never train on this share of the samples, and score it.", TUNING),
    "init": Flag(Path, "RUN", "Start from the weights of this run or model file.", TUNING),
    "mask": Flag(Path, "FILE|FOLDER", "Fill the values where this is not zero.", INPUT),
    "truth": Flag(Path, "FILE|FOLDER", _TRUTH, INPUT),
    "denoise": switch("The input is noisy: fit the picture behind the noise.", INPUT),
    "upscale": Flag(int, "N", "Fit a picture N times as wide, whose means are the input.", INPUT),
    "operator": Flag(str, "FILE.py:NAME", "The forward operator, a torch module. It is run."),
    "loss": Flag(str, "NAME", "l2 (default), l1, huber, or your own FILE.py:NAME.", TUNING),
    "direct": switch("Train one network through the measurement, with no prior.", TUNING),
    "seed": Flag(int, "N", "Default: 0.", TUNING),
    "set": Flag(list[str], "KEY=VALUE", "Change any setting of config.yaml. Repeatable.", TUNING),
    "out_root": Flag(Path, "DIR", "The parent of the run folders. Default: runs.", OUTPUT),
    "json": switch("Print one line of JSON for each outcome, and nothing else.", OUTPUT),
    "quiet": switch("Show no progress.", OUTPUT),
    "force": switch("Fit again, and replace other files of the same names.", OUTPUT),
    "no_figure": switch("Write no summary.png and no report.html.", OUTPUT),
    "device": Flag(str, "auto|cpu|cuda[:N]|mps", _DEVICES, HARDWARE, "auto"),
    "threads": Flag(int, "N", "CPU threads. Default: all cores.", HARDWARE, more=_COUNT),
    "backend": Flag(str, "auto|reference", "reference is plain torch.", HARDWARE),
    "jobs": Flag(int, "N", "Fit this many inputs at once, over cores or GPUs.", BATCH, 1, _COUNT),
    "shard": Flag(str, "I/N", "Do only the I-th of N shares, counting from 0.", BATCH),
    "slurm": switch("Submit a Slurm job array, and wait for it.", BATCH),
    "slurm_set": Flag(list[str], "KEY=VALUE", "Such as partition=gpu. Repeatable.", BATCH),
}

_TEXT = "CSV and TSV"
TABLE = {
    "header": switch("The first row is a header, even if numbers.", _TEXT),
    "decimal": Flag(Decimal, "point|comma", "Where the file leaves it open.", _TEXT),
    "skip_column": Flag(list[str], "NAME|N", "Leave out a column. Repeatable.", _TEXT),
}

MACHINE = ("device", "threads", "backend")
WRITING = ("out_root", "json", "quiet", "force", "no_figure")
RUN = ("preset", "set", "seed", "steps", "time", "out", *WRITING, *MACHINE)
MANY = ("jobs", "shard", "slurm", "slurm_set")
FIELD = ("model", "params", *RUN, *MANY)
_NOT_SETTINGS = {"preset", "set", "out", "device", "threads", *WRITING, *MANY}


def with_flags(*names: str, **own: Flag) -> Callable[[Command], Command]:
    """Give a command shared flags and flags of its own. It receives them in its `**flags`."""
    flags = own | {name: flag for name, flag in _SHARED.items() if name in names}

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        parameters += [flag.parameter(name) for name, flag in flags.items()]
        command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def table_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Takes them out of `flags`."""
    header, decimal, skip = (flags.pop(name) for name in TABLE)
    given = {"header": header, "decimal": decimal and decimal.value, "skip_columns": skip}
    return {name: value for name, value in given.items() if value}


def fit_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The fields of a `Request`. Any flag that is not about the run itself is a setting."""
    from inr_cli.runs.resolve import parse_assignments

    if flags.get("out") and flags.get("out_root"):
        raise InputError("Give --out for the run folder itself, or --out-root for its parent.")
    given = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in flags.items()
        if name not in _NOT_SETTINGS and value is not None and value is not False
    }
    return {
        "preset": flags.get("preset"),
        "settings": parse_assignments(flags.get("set") or []),
        "flags": given,
        "out_root": flags.get("out_root") or Path("runs"),
        "device": flags["device"],
        "threads": flags["threads"],
        "force": flags["force"],
        "figure": not flags["no_figure"],
    }
