"""`inrfit linearizer`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from inr_cli.cli.applying import check_outputs, open_model, print_summary
from inr_cli.cli.fitting import fit_one
from inr_cli.cli.flags import RUN, Flag, ModelPath, with_flags
from inr_cli.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    help="Learn a set of pictures; then generate in one step, invert, project and mix styles.",
)

_FLAGS = ("json", "device", "threads")
_SUFFIXES = (".png", ".npy", ".jpg", ".jpeg", ".tif", ".tiff")
_DATA_HELP = "A folder of pictures, a .npy or .npz file, or an IDX file."
_OUT_HELP = "A .png grid, or floats in a .npy file."

Data = Annotated[Path, Argument(metavar="DATA", help=_DATA_HELP)]
Out = Annotated[Path, Option(metavar="FILE", help=_OUT_HELP)]
Seed = Annotated[int, Option(metavar="N", help="Chooses the noise.", min=0)]


class Method(StrEnum):
    euler = "euler"
    rk4 = "rk4"


@app.command()
@with_flags(
    *RUN,
    size=Flag(str, "N|WxH", "Crop and resize the pictures to this."),
    rank=Flag(int, "N", "The rank of the matrix. Default: 24."),
    style=Flag(list[Path], "DIR", "Learn a style from these restyled copies of DATA. Repeatable."),
)
def fit(data: Data, **flags: Any) -> None:
    """Fit a generator; with --preset projector a projector; with --style a stylizer."""
    flags["network.rank"] = flags.pop("rank")
    if style := flags.pop("style"):
        flags |= {"styles": [str(path) for path in style], "preset": flags["preset"] or "style"}
    fit_one("linearizer", data, flags)


@app.command()
@with_flags(*_FLAGS)
def sample(
    model: ModelPath,
    out: Out,
    count: Annotated[int, Option(metavar="N", help="How many pictures.", min=1)] = 64,
    seed: Seed = 0,
    steps: Annotated[
        int | None,
        Option(metavar="N", help="Run the stepwise sampler, for comparison.", min=1, max=100_000),
    ] = None,
    collapse: Annotated[
        int | None,
        Option(metavar="N", help="Collapse the matrix anew from N steps.", min=1, max=100_000),
    ] = None,
    method: Annotated[
        Method | None,
        Option(metavar="euler|rk4", help="For --steps and --collapse. Default: the model's."),
    ] = None,
    noise: Annotated[
        Path | None, Option(metavar="FILE", help="Start from the noise that invert saved.")
    ] = None,
    **flags: Any,
) -> None:
    """Generate pictures in one step."""
    from inr_cli.apps.linearizer import commands

    check_outputs([out], _SUFFIXES, [model, noise])
    if noise and steps:
        raise InputError("--noise goes through the one-step matrix. Drop --steps.")
    fitted = open_model(model, "linearizer", flags)
    stored = fitted.description.collapse
    scheme: Any = method.value if method else stored.method
    if collapse or (method and not steps):
        fitted.collapse(collapse or stored.steps, scheme)
    if noise:
        summary = commands.sample_noise(fitted, out, noise)
    else:
        summary = commands.sample(fitted, out, count, seed, steps, scheme)
    print_summary(summary | {"out": str(out)}, flags["json"])


@app.command()
@with_flags(*_FLAGS)
def invert(
    model: ModelPath,
    data: Data,
    out: Annotated[Path | None, Option(metavar="FILE", help=_OUT_HELP)] = None,
    noise: Annotated[
        Path | None, Option(metavar="FILE", help="Save each picture's noise, as .npy.")
    ] = None,
    **flags: Any,
) -> None:
    """Find each picture's noise through the pseudo-inverse, and score the picture it gives."""
    from inr_cli.apps.linearizer import commands

    check_outputs([out], _SUFFIXES, [model, data])
    check_outputs([noise], [".npy"], [model, data])
    check_outputs([out, noise], [], [])
    summary = commands.invert(open_model(model, "linearizer", flags), data, out, noise)
    print_summary(summary | {"out": out and str(out)}, flags["json"])


@app.command()
@with_flags(*_FLAGS)
def interpolate(
    model: ModelPath,
    out: Out,
    pictures: Annotated[
        list[Path] | None,
        Argument(metavar="[PICTURES]...", help="Files or sets of pictures. Default: samples."),
    ] = None,
    frames: Annotated[int, Option(metavar="N", help="Pictures in a row.", min=2, max=1000)] = 9,
    rows: Annotated[int, Option(metavar="N", help="The most rows.", min=1, max=1000)] = 8,
    seed: Seed = 0,
    **flags: Any,
) -> None:
    """Morph each picture into the next, along the line between their noises."""
    from inr_cli.apps.linearizer import commands

    check_outputs([out], _SUFFIXES, [model, *(pictures or [])])
    fitted = open_model(model, "linearizer", flags)
    summary = commands.interpolate(fitted, pictures or [], out, frames, rows, seed)
    print_summary(summary | {"out": str(out)}, flags["json"])


@app.command()
@with_flags(*_FLAGS)
def project(model: ModelPath, data: Data, out: Out, **flags: Any) -> None:
    """Take any pictures to the data, with a model from 'fit --preset projector'."""
    from inr_cli.apps.linearizer import commands

    check_outputs([out], _SUFFIXES, [model, data])
    summary = commands.project(open_model(model, "linearizer", flags), data, out)
    print_summary(summary | {"out": str(out)}, flags["json"])


@app.command()
@with_flags(*_FLAGS)
def stylize(
    model: ModelPath,
    data: Annotated[Path, Argument(metavar="DATA", help="A picture, a folder or an array.")],
    out: Annotated[
        Path, Option(metavar="FILE|DIR", help="A picture or .npy file; for a folder, a folder.")
    ],
    mix: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=WEIGHT]",
            help="A style to apply. Repeatable. Default: all, in equal parts.",
        ),
    ] = None,
    sweep: Annotated[
        int | None,
        Option(metavar="N", help="N mixtures in a row, first style to last.", min=2, max=100),
    ] = None,
    **flags: Any,
) -> None:
    """Apply or mix styles, with a model from 'fit --style DIR'."""
    from inr_cli.apps.linearizer import commands

    if mix and sweep:
        raise InputError("--sweep chooses its own mixtures. Drop it, or drop --mix.")
    check_outputs([] if data.is_dir() else [out], _SUFFIXES, [model, data])
    fitted = open_model(model, "linearizer", flags)
    summary = commands.stylize(fitted, data, out, mix or [], sweep)
    print_summary(summary | {"out": str(out)}, flags["json"])
