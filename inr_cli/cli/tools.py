"""The commands that fit nothing: render, info, metrics, presets and doctor."""

import re
from operator import methodcaller
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import inr_cli
from inr_cli.cli.flags import MACHINE, Flag, ModelPath, with_flags
from inr_cli.errors import InputError

_PEAK_HELP = "The peak for PSNR and SSIM. span is A's maximum less its minimum, as CT takes it."


def _numbers(flag: str, text: str, kind: type, example: str) -> list[Any]:
    try:
        return [kind(part) for part in re.split(r"[,x×\s]+", text.strip())]
    except ValueError:
        raise InputError(f"{flag} takes numbers such as {example}, not '{text}'.") from None


@with_flags(
    "json",
    "plugin",
    *MACHINE,
    scale=Flag(float, "F", "Enlarge by this factor."),
    size=Flag(str, "WxH", "The size of the result; for a volume, a length for each axis."),
    rate=Flag(float, "HZ", "The sample rate, or frames a second."),
    slice=Flag(str, "AXIS=INDEX", "A volume's slice, such as z=20.5; commas join several."),
    level=Flag(float, "V", "To .ply, .obj, .stl or .glb: the isosurface's value. A shape's is 0."),
    item=Flag(int, "K", "The picture of a set, from 0."),
    at=Flag(Path, "POINTS.npy", "A row for each point."),
    derivative=Flag(str, "gradient|laplacian", "To .npy, per unit of the coordinates of --at."),
    physical=Flag(bool, "", "A derivative per unit of the file's own spacing."),
    crop=Flag(str, "BOX", "LEFT,TOP,WIDTH,HEIGHT in pixels; START,DURATION in seconds."),
)
def render(
    model: ModelPath,
    out: Annotated[
        Path, Option(metavar="FILE", help="Its suffix gives the format; .npy is floats.")
    ],
    **flags: Any,
) -> None:
    """Evaluate a saved model at any size, crop, sample rate or list of points."""
    from inr_cli.cli.display import print_facts, print_json, tell
    from inr_cli.formats.arrays import read_npy, write_npy
    from inr_cli.formats.guard import Guard
    from inr_cli.runs.sources import sources

    at, options = flags["at"], _render_options(flags)
    Guard([*sources(model, out), at, flags["plugin"]]).named([out], [".npy"] if at else [])
    loaded = load_field(model, flags)
    kind, physical = flags["derivative"], bool(flags["physical"])
    if kind:
        options |= {"derivative": kind, "physical": physical}
    if at:
        evaluate = methodcaller("at", read_npy(at))
        values = loaded.differentiated(kind, evaluate, physical) if kind else evaluate(loaded)
        write_npy(out, values)
    shape = values.shape if at else loaded.render_to(out, **options)
    warnings = loaded.compute.warnings()
    for warning in warnings:
        tell(f"Warning: {warning}", "yellow")
    if flags["json"]:
        print_json({"out": str(out), "shape": list(shape), "warnings": warnings})
    else:
        print_facts([("wrote", f"{out}, shape {shape}")])


def _render_options(flags: dict[str, Any]) -> dict[str, Any]:
    names = ("scale", "size", "rate", "at", "crop", "slice", "level")
    given = {name for name in names if flags[name] not in (None, "")}
    if given >= {"scale", "size"} or given > {"at"}:
        raise InputError("Give only one of --scale and --size, and give --at alone.")
    if flags["physical"] and not flags["derivative"]:
        raise InputError("--physical is the unit of a derivative. Add --derivative.")
    options = {name: flags[name] for name in given - {"at"}}
    if "size" in options:
        options["size"] = _numbers("--size", options["size"], int, "1024x768")
    if "crop" in options:
        options["crop"] = _numbers("--crop", options["crop"], float, "0,0,64,64")
    if "slice" in options:
        options["slice"] = _slices(options["slice"])
    return options


def _slices(text: str) -> dict[str, float] | float:
    try:
        pairs = [part.split("=") for part in text.split(",")]
        return {axis.strip(): float(at) for axis, at in pairs} if "=" in text else float(text)
    except ValueError:
        raise InputError(f"--slice takes an axis and an index, as in z=20, not '{text}'.") from None


def load_field(path: Path, flags: dict[str, Any]) -> Any:
    backend = flags["backend"] or "auto"
    model = inr_cli.load(path, flags["device"], backend, flags["threads"], flags["plugin"])
    if hasattr(model, "item") != ((item := flags.get("item")) is not None):
        if item is None:
            raise InputError(f"{path} is a set of networks. 'inrfit render --item K' draws one.")
        raise InputError(f"--item picks a picture of 'inrfit dataset', and {path} is no set.")
    model = model if item is None else model.item(item)
    if not hasattr(model, "field"):
        raise InputError(f"{path} is not a field. Use 'inrfit linearizer' or 'inrfit vn' with it.")
    return model


@with_flags("json", "plugin")
def info(model: ModelPath, **flags: Any) -> None:
    """Describe a saved model."""
    from inr_cli.cli.display import print_facts, print_json
    from inr_cli.runs.inspect import describe_model

    description = describe_model(model, flags["plugin"])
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
    if type(value) is int:
        return f"{value:,}"
    return f"{value:.6g}" if type(value) is float else str(value)[:200]


@with_flags("json")
def metrics(
    reference: Annotated[Path, Argument(metavar="A", help="The reference.")],
    estimate: Annotated[Path, Argument(metavar="B", help="What is scored against it.")],
    data_range: Annotated[str | None, Option(metavar="R|span", help=_PEAK_HELP)] = None,
    **flags: Any,
) -> None:
    """Score one picture, recording or .npy array against another."""
    from inr_cli.cli.display import print_facts, print_json, print_table
    from inr_cli.metrics import SSIM_WINDOW_TEXT
    from inr_cli.runs.scores import conventions, score_table, strict
    from inr_cli.tasks.scoring import score_files

    scores = strict(score_files(reference, estimate, data_range))
    if flags["json"]:
        print_json(scores)
    else:
        print_table(*score_table({estimate.name: scores}))
        window = SSIM_WINDOW_TEXT if scores["ssim"] is not None else None
        print_facts([("scores", conventions(scores, window))])


@with_flags("model", "single", "set")
def presets(
    words: Annotated[list[str] | None, Argument(metavar="[show] [TASK/NAME]")] = None, **flags: Any
) -> None:
    """List the built-in presets, or print one. With show, print every setting that it gives."""
    from inr_cli.cli.display import print_table
    from inr_cli.runs.presets import built_in_path, descriptions

    match words or [], any(flags.values()):
        case ["show", name], _:
            print(_resolved(name, flags), end="")
        case [name], False if name != "show":
            print(built_in_path("image", name).read_text(encoding="utf-8"), end="")
        case [], False:
            print_table(["task", "preset", "description"], descriptions(), numbers=False)
        case _:
            raise InputError("Name one preset, as in: inrfit presets show audio/fast --model siren")


def _resolved(name: str, flags: dict[str, Any]) -> str:
    """`name` is a preset's name or file, after TASK/ unless it is for pictures."""
    from inr_cli.formats import yamlfile
    from inr_cli.runs.resolve import parse_assignments, resolve
    from inr_cli.tasks.registry import TASKS

    task, _, preset = name.partition("/")
    if Path(name).is_file():
        task, preset = str(yamlfile.read_mapping(Path(name)).get("task", "image")), name
    elif task not in TASKS:
        task, preset = "image", name
    given = {key: flags[key] for key in ("model", "single") if flags[key]}
    settings = resolve(task, preset or None, parse_assignments(flags["set"] or []), given)
    return yamlfile.dump({"task": task, **settings.model_dump(mode="json")})


@with_flags("json", *MACHINE)
def doctor(**flags: Any) -> None:
    """Show versions and devices, check the kernels, and time a small fit."""
    from inr_cli.cli.display import print_facts, print_json
    from inr_cli.kernels.compute import select
    from inr_cli.runs.doctor import examine
    from inr_cli.runs.resolve import resolve

    compute = select(flags["device"], flags["backend"] or "auto", flags["threads"])
    with compute.configured():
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
