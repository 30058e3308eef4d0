"""The commands that fit nothing: render, info, metrics, presets and doctor."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import inr_cli
from inr_cli.cli.flags import MACHINE, with_flags
from inr_cli.errors import InputError

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file or a run folder.")]


def _numbers(flag: str, text: str, kind: type, example: str) -> list[Any]:
    try:
        return [kind(part) for part in re.split(r"[,x×\s]+", text.strip())]
    except ValueError:
        raise InputError(f"{flag} takes numbers such as {example}, not '{text}'.") from None


@with_flags(*MACHINE)
def render(
    model: ModelPath,
    out: Annotated[
        Path, Option(metavar="FILE", help="Its suffix gives the format; .npy is floats.")
    ],
    scale: Annotated[float | None, Option(metavar="F", help="Enlarge by this factor.")] = None,
    size: Annotated[str | None, Option(metavar="WxH", help="The size of the result.")] = None,
    rate: Annotated[int | None, Option(metavar="HZ", help="The sample rate.")] = None,
    at: Annotated[Path | None, Option(metavar="POINTS.npy", help="A row for each point.")] = None,
    crop: Annotated[
        str | None,
        Option(metavar="BOX", help="LEFT,TOP,WIDTH,HEIGHT in pixels; START,DURATION in seconds."),
    ] = None,
    **flags: Any,
) -> None:
    """Evaluate a saved model at any size, crop, sample rate or list of points."""
    from inr_cli.cli.display import print_facts, tell
    from inr_cli.formats.arrays import read_npy, write_npy
    from inr_cli.tasks.model import FieldModel

    if sum(option is not None for option in (scale, size, rate, at)) > 1 or (at and crop):
        raise InputError(
            "Give only one of --scale, --size, --rate and --at, and no --crop with --at."
        )
    if at and out.suffix.lower() != ".npy":
        raise InputError("--at writes an array of values. Name the --out file .npy.")
    loaded = inr_cli.load(model, flags["device"], flags["backend"] or "auto", flags["threads"])
    if not isinstance(loaded, FieldModel):
        raise InputError(f"{model} is not a field. Use 'inrfit linearizer' or 'inrfit vn' with it.")
    if at:
        values = loaded.at(read_npy(at))
        write_npy(out, values)
        shape = values.shape
    else:
        options = {
            "scale": scale,
            "rate": rate,
            "size": size and _numbers("--size", size, int, "1024x768"),
            "crop": crop and _numbers("--crop", crop, float, "0,0,64,64"),
        }
        shape = loaded.render_to(out, **{k: v for k, v in options.items() if v not in (None, "")})
    for warning in loaded.compute.warnings():
        tell(f"Warning: {warning}", "yellow")
    print_facts([("wrote", f"{out}, shape {shape}")])


@with_flags("json")
def info(model: ModelPath, **flags: Any) -> None:
    """Describe a saved model."""
    from inr_cli.cli.display import print_facts, print_json
    from inr_cli.runs.inspect import describe_model

    description = describe_model(model)
    if flags["json"]:
        print_json(description)
        return
    facts = {
        k: v
        for key, value in description.items()
        for k, v in (value if isinstance(value, dict) else {key: value}).items()
    }
    print_facts(
        (key.replace("_", " "), _short(value)) for key, value in facts.items() if value is not None
    )


def _short(value: Any) -> str:
    return (
        f"{value:,}"
        if type(value) is int
        else f"{value:.6g}"
        if type(value) is float
        else str(value)[:200]
    )


@with_flags("json")
def metrics(
    reference: Annotated[Path, Argument(metavar="A", help="The reference.")],
    estimate: Annotated[Path, Argument(metavar="B", help="What is scored against it.")],
    data_range: Annotated[
        float | None, Option(metavar="R", help="For a picture's PSNR and SSIM.")
    ] = None,
    **flags: Any,
) -> None:
    """Score one picture, recording or .npy array against another."""
    from inr_cli.cli.display import print_json, print_table
    from inr_cli.runs.scores import score_table, strict
    from inr_cli.tasks.scoring import score_files

    scores = strict(score_files(reference, estimate, data_range))
    if flags["json"]:
        print_json(scores)
    else:
        print_table(*score_table({estimate.name: scores}))


def presets(
    name: Annotated[str | None, Argument(metavar="[TASK/NAME]", help="Print this preset.")] = None,
) -> None:
    """List the built-in presets, or print one."""
    from inr_cli.cli.display import print_table
    from inr_cli.runs.presets import built_in_path, descriptions

    if name:
        print(built_in_path("image", name).read_text(encoding="utf-8"), end="")
    else:
        print_table(["task", "preset", "description"], descriptions(), numbers=False)


@with_flags("json", *MACHINE)
def doctor(**flags: Any) -> None:
    """Show versions and devices, check the kernels, and time a small fit."""
    from inr_cli.cli.display import print_facts, print_json
    from inr_cli.kernels.compute import select
    from inr_cli.runs.doctor import examine
    from inr_cli.runs.resolve import resolve

    compute = select(flags["device"], flags["backend"] or "auto", flags["threads"])
    found = examine(resolve("image", None), compute)
    if flags["json"]:
        print_json(found)
    else:
        speed = "{values:,} values to {psnr:.0f} dB in {seconds:.2f} s".format(**found["speed"])
        print_facts(
            [
                *(
                    (name, version or "not installed")
                    for name, version in found["versions"].items()
                ),
                *found["devices"].items(),
                ("chosen", f"{found['device']}, with the {found['backend']} back end"),
                *((f"kernel {name}", state) for name, state in found["kernels"].items()),
                ("speed", speed),
            ]
        )
    raise Exit(int(bool(compute.kernels.failures)))
