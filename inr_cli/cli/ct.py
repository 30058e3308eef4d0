"""`inrfit ct`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from inr_cli.cli.fitting import fit_inputs, fit_one
from inr_cli.cli.flags import FIELD, INPUT, Flag, fit_options, switch, with_flags
from inr_cli.errors import InputError
from inr_cli.formats.folders import files_in

_SCAN, _EXPERIMENTS = "Scan", "Experiments"
_ANGLES = "A list, 0:180 (end left out), 0..360 (end included) or 0:60:0.5."
_LAYOUTS = "views-bins or bins-views (scikit-image); views-rows-bins or rows-views-bins (ASTRA)."
OptionalInputs = Annotated[
    list[Path] | None, Argument(metavar="INPUT...", help="Files, folders or patterns.")
]


@with_flags(
    *FIELD,
    "tile",
    "single",
    "direct",
    angles=Flag(str, "FILE|RANGE", _ANGLES, _SCAN),
    radians=switch("The angles are not degrees.", _SCAN),
    center=Flag(float, "BIN", "The rotation axis on the detector, from 0.", _SCAN),
    pixel_size=Flag(float, "LENGTH", "The width of a detector bin.", _SCAN),
    source_distance=Flag(float, "LENGTH", "Fan or cone: from the source to the axis.", _SCAN),
    detector_distance=Flag(float, "LENGTH", "Fan or cone: from axis to detector.", _SCAN),
    middle_row=Flag(float, "ROW", "Cone: the detector row that the source faces.", _SCAN),
    size=Flag(int, "N", "The side of the picture. Default: the number of bins.", _SCAN),
    preview=switch("Only back-project, over a sweep of centres.", _SCAN),
    projections=Flag(Path, "FOLDER", "One scan as a picture for each view, for INPUT.", INPUT),
    layout=Flag(str, "ORDER", _LAYOUTS, INPUT),
    values=Flag(str, "counts|integrals", "Counts have their logarithm taken.", INPUT),
    slice=Flag(str, "N|A:B|all", "Detector rows, from 0. Default: the middle one.", INPUT),
    key=Flag(str, "NAME", "The sinogram's name in its file.", INPUT),
    flat=Flag(Path, "PATH", "Open-beam frames: a file or a folder.", INPUT),
    dark=Flag(Path, "PATH", "Dark frames: a file or a folder.", INPUT),
    truth=Flag(Path, "FILE|FOLDER", "Score against this slice or volume.", _EXPERIMENTS),
    every=Flag(int, "N", "Use every N-th view, and score on the rest.", _EXPERIMENTS),
    simulate=switch("INPUT is a picture: scan it first.", _EXPERIMENTS),
    views=Flag(int, "N", "Views to simulate. Default: 60.", _EXPERIMENTS),
    noise=Flag(float, "X", "Gaussian noise, as a share of the mean.", _EXPERIMENTS),
)
def ct(inputs: OptionalInputs = None, **flags: Any) -> None:
    """Reconstruct CT slices and volumes, with classical baselines beside each."""
    folder, preview = flags.pop("projections"), flags.pop("preview")
    if bool(inputs) == bool(folder):
        raise InputError("Give either INPUT or --projections FOLDER.")
    if folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give a file as INPUT, without --projections.")
    if folder and (flags["shard"] or flags["slurm"]):
        raise InputError("--projections is one scan, and --shard and --slurm are for many.")
    if inputs and not (flags["layout"] or flags["simulate"]):
        _refuse_radiographs(inputs)
    if preview:
        _preview(inputs or [folder], flags, folder is not None)
    elif inputs:
        fit_inputs("ct", inputs, flags)
    else:
        fit_one("ct", folder, flags)


def _refuse_radiographs(inputs: list[Path]) -> None:
    """Each would be fitted as a sinogram, and some would even seem to succeed."""
    if len(inputs) == 1 and inputs[0].is_file():
        return
    from inr_cli.runs.inputs import expand
    from inr_cli.tomography.guess import are_radiographs

    folders = [path for path in inputs if path.is_dir()]
    groups = [files_in(folder) for folder in folders] or [expand("ct", inputs, Path("runs"), [])]
    for files in groups:
        if are_radiographs(files):
            raise InputError(
                f"{files[0].parent} seems to hold the views of one scan. Give that folder as "
                "--projections FOLDER. If its files are sinograms, add --layout."
            )


def _preview(paths: list[Path], flags: dict[str, Any], projections: bool) -> None:
    from inr_cli.cli import display
    from inr_cli.formats.guard import Guard
    from inr_cli.kernels.compute import select
    from inr_cli.runs.folder import default_name
    from inr_cli.runs.pages import write_figure
    from inr_cli.runs.scores import strict
    from inr_cli.runs.setup import Request
    from inr_cli.tasks.ct.preview import preview

    path = paths[0]
    if len(paths) > 1 or (path.is_dir() and not projections):
        raise InputError("--preview takes one scan: a file, or --projections FOLDER.")
    request = Request("ct", path, **fit_options(flags))
    settings: Any = request.resolved()
    guard = Guard([path, *settings.other_inputs()], request.force)
    out = flags["out"] or request.out_root / default_name(path, "preview", "").rstrip("-")
    named = out.suffix.lower() == ".png"
    target = out if named else out / "preview.png"
    if named:
        guard.named([target])
    compute = select(request.device, settings.backend, request.threads)
    with compute.configured():
        sweep = preview(path, settings, compute)
    if not named:
        guard.claim(out, [target])
    write_figure(target, sweep.draw, f"{path.name}: back-projections; the sharpest has the centre")
    findings = sweep.scan.findings
    for line in () if flags["quiet"] else findings.lines:
        display.tell(line)
    for warning in findings.warnings:
        display.tell(f"Warning: {warning}", "yellow")
    if flags["json"]:
        summary = {"file": str(target), "centers": list(sweep.images), "scan": findings.values}
        display.print_json(strict(summary | {"warnings": findings.warnings}))
    else:
        display.print_facts([("written", target)])
