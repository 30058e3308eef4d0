"""`inrfit export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from inr_cli.cli.applying import print_summary
from inr_cli.cli.flags import Flag, ModelPath, switch, with_flags
from inr_cli.cli.tools import load_field
from inr_cli.errors import InputError


@with_flags(
    "json",
    "plugin",
    "threads",
    bits=Flag(int, "8|16", "Round the weights, for a smaller model file."),
    float64=switch("ONNX: take the points as float64, as a long recording needs."),
)
def export(
    model: ModelPath,
    out: Annotated[Path, Option(metavar="FILE", help="X.onnx, or with --bits X.safetensors.")],
    **flags: Any,
) -> None:
    """Write a model as ONNX, or with 8 or 16 bits a weight, and measure what that loses."""
    from inr_cli.formats.guard import Guard
    from inr_cli.formats.models import model_file

    Guard([model_file(model), flags["plugin"]]).named([out], [".onnx", ".safetensors"])
    as_onnx = out.suffix.lower() == ".onnx"
    if as_onnx == (flags["bits"] is not None) or (flags["float64"] and not as_onnx):
        raise InputError("Write X.onnx, perhaps with --float64; or X.safetensors, with --bits.")
    from inr_cli.runs.export import export_bits, export_onnx

    def reopen(path: Path) -> Any:
        return load_field(path, flags | {"device": "cpu", "backend": None})

    loaded = reopen(model)
    loaded.compute.configure()
    if as_onnx:
        summary = export_onnx(loaded, model, out, flags["float64"])
    else:
        summary = export_bits(loaded, model, out, flags["bits"], reopen)
    print_summary(summary, flags["json"])
