"""A model as a shader, or as a page that shows it live: for `inrfit export` and report.html."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from inr_cli.errors import FitError
from inr_cli.export import page
from inr_cli.export.glsl import SURE_SIDE, Shader, templates
from inr_cli.formats.files import write_bytes, write_text
from inr_cli.runs.export import Summary, coarse_points, difference, probes, sizes
from inr_cli.tasks.model import FieldModel

_PROBES = 4000  # points
_TOLERANCE, _LIMIT = 1e-3, 1e-2  # of a channel's range: for a warning, and for a refusal


def weights_file(shader: Path) -> Path:
    return shader.with_name(f"{shader.name}.bin")


class Live:
    def __init__(self, model: FieldModel) -> None:
        self.model, self.scene = model, model.scene()
        self.shader, self._points = Shader(self.scene), probes(model, True, _PROBES)
        self.spans, self.warnings = page.spans(self.scene, model.at, self._points), list[str]()
        if self.shader.width > SURE_SIDE:
            self.warnings.append(
                f"Its texture is {self.shader.width:,} wide, which some GPUs lack."
            )
        if model.field.banks[0].theta.dtype == torch.float64:
            with torch.no_grad():
                rounded = model.module().cpu().float()(torch.from_numpy(self._points))
            self._check(rounded.numpy(), "Use ONNX or model.module().")

    @cached_property
    def _values(self) -> np.ndarray:
        return self.model.at(self._points)

    def _check(self, found: np.ndarray, remedy: str) -> None:
        """No GPU is at hand, so this sees only what float32 loses."""
        error = difference(self.model, self._values, found)["largest_error"]
        off = f"In a shader's float32, the model is off by up to {error:.2g} of its range"
        if not error <= _LIMIT:
            raise FitError(f"{off}. {remedy}")
        self.warnings += [f"{off}."] * (error > _TOLERANCE)

    def page(self, title: str, with_still: bool = True) -> str:
        still = page.still_picture(self.scene, self.model.at, self.spans) if with_still else None
        return page.page(self.shader, self.spans, title, still)

    def write_shader(self, out: Path) -> Summary:
        """Unlike a page, it takes its points and gives its values as single floats."""
        with np.errstate(over="ignore"):
            self._check(self._values.astype(np.float32), "Export a page, or ONNX.")
        if steps := coarse_points(self.model, self._points.astype(np.float32)):
            self.warnings.append(f"{steps} A page has no such limit.")
        shader, scene = self.shader, self.scene
        if shader.is_small:
            low, high = self.spans[0]
            shown = {"order": page.order_of(scene), "low": low, "high": high}
            demo = templates().get_template("shadertoy.glsl")
            write_text(
                out, shader.source(inline=True) + demo.render(shown, scene=scene, field=scene.field)
            )
            return {}
        write_bytes(file := weights_file(out), shader.texture().tobytes())
        write_text(out, shader.source(file.name))
        return {"weights": {"file": str(file), "width": shader.width, "height": shader.height}}


def export_live(model: FieldModel, source: Path, out: Path, title: str) -> Summary:
    live, more = Live(model), {}
    if out.suffix.lower() == ".html":
        write_text(out, live.page(title))
    else:
        more = live.write_shader(out)
    return sizes(source, out) | more | {"warnings": live.warnings}
