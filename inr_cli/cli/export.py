"""`inrfit export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from inr_cli.cli.applying import print_summary
from inr_cli.cli.flags import Flag, ModelPath, switch, with_flags
from inr_cli.cli.tools import load_field
from inr_cli.errors import InputError

_SUFFIXES = (".onnx", ".glsl", ".html", ".safetensors")
_OUT = "X.onnx; a shader X.glsl; a live page X.html; or with --bits X.safetensors."


@with_flags(
    "json",
    "plugin",
    "threads",
    bits=Flag(int, "8|16", "Round the weights, for a smaller model file."),
    float64=switch("ONNX: take the points as float64, as a long recording needs."),
)
def export(
    model: ModelPath,
    out: Annotated[Path, Option(metavar="FILE", help=_OUT)],
    **flags: Any,
) -> None:
    """Write a model as ONNX, a shader, a page that shows it live, or with fewer bits a weight."""
    from inr_cli.formats.guard import Guard
    from inr_cli.runs.sources import sources

    suffix, guard = out.suffix.lower(), Guard([*sources(model, out), flags["plugin"]])
    guard.named([out], _SUFFIXES)
    if (suffix == ".safetensors") != (flags["bits"] is not None):
        raise InputError("--bits writes X.safetensors, and such a file needs --bits.")
    if flags["float64"] and suffix != ".onnx":
        raise InputError("--float64 is for ONNX. Name the file .onnx.")
    from inr_cli.runs.export import export_bits, export_onnx
    from inr_cli.runs.live import export_live, weights_file

    if suffix == ".glsl":
        _spare_weights(guard, out, weights_file(out))

    def reopen(path: Path) -> Any:
        return load_field(path, flags | {"device": "cpu", "backend": None})

    loaded = reopen(model)
    loaded.compute.configure()
    if suffix == ".onnx":
        summary = export_onnx(loaded, model, out, flags["float64"])
    elif suffix in (".glsl", ".html"):
        summary = export_live(loaded, model, out, out.stem)
    else:
        summary = export_bits(loaded, model, out, flags["bits"], reopen)
    print_summary(summary, flags["json"])


def _spare_weights(guard: Any, shader: Path, weights: Path) -> None:
    """The user named only the shader. A file beside it is replaced if that shader names it."""
    is_ours = shader.is_file() and b"Bind field_weights to" in shader.read_bytes()
    guard.chosen([weights], [weights] if is_ours else [])
