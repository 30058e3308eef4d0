"""`inrfit export`: write a model in another form, read that back, and measure what it lost."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.errors import FitError, InputError
from inr_cli.export import onnx
from inr_cli.export.merged import MergedModule
from inr_cli.export.rounding import rounded
from inr_cli.fields import storage
from inr_cli.formats.files import write_bytes
from inr_cli.formats.folders import digest
from inr_cli.formats.models import model_file, read_header, write_model
from inr_cli.formats.ownership import CONFIG, read_report
from inr_cli.runs.resolve import resolve
from inr_cli.tasks.model import FieldModel
from inr_cli.tasks.registry import find_task

_PROBES = 20_000  # points
# Of a channel's range: the largest error that ONNX should have, and beyond which it is not written.
_ONNX_TOLERANCE, _ONNX_LIMIT = 1e-4, 1e-2
_LEAST_PSNR = 30.0  # dB against the model, below which rounded weights are not written
_COARSEST_STEP = 0.005  # of a sample, between two float32 coordinates

Summary = dict[str, Any]


def probes(model: FieldModel, between: bool, count: int = _PROBES) -> np.ndarray:
    """Random points of the domain: anywhere, or else at the centres of its samples."""
    random, shape = np.random.default_rng(0), model.field.layout.shape
    columns = []
    for along in model.field.coordinates:
        position = random.uniform(0, shape[along.axis], count)
        columns.append(
            along.origin + along.spacing * (position if between else position // 1 + 0.5)
        )
    return np.stack(columns, 1)


def _as_float32(points: np.ndarray) -> np.ndarray:
    """Less those that rounding takes out of the domain."""
    rounded = points.astype(np.float32)
    inside = ((points.min(0) <= rounded) & (rounded <= points.max(0))).all(1)
    if inside.mean() < 0.5:
        raise InputError("float32 cannot tell this model's coordinates apart. Add --float64.")
    return rounded[inside]


def difference(model: FieldModel, wanted: np.ndarray, found: np.ndarray) -> Summary:
    """As shares of each channel's own range. `wanted` is NaN outside a PDE's region."""
    inside = np.isfinite(wanted).all(1)
    wanted, found = wanted[inside], found[inside]
    span = np.ptp(wanted.astype(np.float64), axis=0)
    if hasattr(model.signal, "span"):  # the points may miss all of a sparse picture's stars
        span = np.maximum(span, model.field.units.scale)
    span = np.where(span > 0, span, np.abs(wanted).max(0).astype(np.float64))
    # Where `wanted` is float32, half a step of that is its own error.
    error = np.abs(np.subtract(found, wanted, dtype=np.float64)) - np.spacing(np.abs(wanted)) / 2
    shares = error.clip(min=0) / np.where(span > 0, span, 1)
    psnr = metrics.decibels(1, float(np.square(shares).mean()))
    return {"largest_error": float(shares.max()), "psnr_to_model": psnr}


def coarse_points(model: FieldModel, points: np.ndarray) -> str | None:
    """A warning, if their type cannot tell places within a sample apart."""
    steps = np.spacing(np.abs(points).max(0)) / [abs(c.spacing) for c in model.field.coordinates]
    text = f"float32 points are {steps.max():.2g} of a sample apart."
    return text if steps.max() > _COARSEST_STEP else None


def sizes(source: Path, out: Path) -> Summary:
    before = model_file(source).stat().st_size
    return {"out": str(out), "bytes": out.stat().st_size, "model_bytes": before}


def export_onnx(model: FieldModel, source: Path, out: Path, float64: bool) -> Summary:
    onnx.require_extra()
    points = probes(model, between=True)
    points = points if float64 else _as_float32(points)
    name = read_header(source).meta.get("model", {}).get("name", "")
    wanted, own = model.at(points), model.field.banks[0].theta.dtype
    # More runtimes take float32, so a model stays in float64 only where it needs the digits.
    for precision in dict.fromkeys((torch.float32, own)):
        module = MergedModule(model.field, model.module(), precision)
        graph = onnx.to_onnx(module, torch.from_numpy(points[:64]), name)
        summary = difference(model, wanted, onnx.runner(graph)(points))
        if summary["largest_error"] <= _ONNX_TOLERANCE:
            break
    off = f"is off by up to {summary['largest_error']:.2g} of the range"
    if not summary["largest_error"] <= _ONNX_LIMIT:
        raise FitError(f"As ONNX, the model {off}, so nothing was written. Use model.module().")
    warnings = [f"The ONNX file {off}."] * (summary["largest_error"] > _ONNX_TOLERANCE)
    if steps := coarse_points(model, points):
        warnings.append(f"{steps} Add --float64.")
    write_bytes(out, graph)
    return sizes(source, out) | summary | {"warnings": warnings}


def export_bits(
    model: FieldModel, source: Path, out: Path, bits: int, reopen: Callable[[Path], FieldModel]
) -> Summary:
    if bits not in (8, 16):
        raise InputError(f"--bits is 8 or 16, not {bits}.")
    stored = read_header(source)
    stored.meta["field"], stored.tensors = storage.describe(
        model.field, partial(rounded, bits=bits)
    )
    with TemporaryDirectory() as folder:  # `out` is replaced only by a good file
        write_model(trial := Path(folder, out.name), stored)
        written, points = reopen(trial), probes(model, between=False)
    summary = difference(model, model.at(points), written.at(points))
    if not summary["psnr_to_model"] >= _LEAST_PSNR:
        remedy = "16 bits may do." if bits == 8 else "Keep the model file as it is."
        raise FitError(
            f"With {bits} bits, the model is off by up to {summary['largest_error']:.2g} of its "
            f"range, so nothing was written. {remedy}"
        )
    write_model(out, stored)
    return (
        sizes(source, out) | summary | _against_the_input(model_file(source).parent, model, written)
    )


def _against_the_input(folder: Path, model: FieldModel, written: FieldModel) -> Summary:
    """Where the model lies in its run folder, and that run's input is still there."""
    report, reader = read_report(folder), find_task(model.task).signal
    path = Path(report["input"]["path"]) if report.get("task") == model.task else None
    if not (reader and path and path.is_file() and digest(path) == report["input"]["sha256"]):
        return {}
    if "restoration" in report:
        return {}  # the model is not meant to equal its input
    truth = resolve_name(reader)(path, resolve(model.task, str(folder / CONFIG)))
    if truth.size != np.prod(model.field.layout.shape) * model.field.channels:
        return {}  # another run's model, which only lies here
    errors = [metrics.mse(truth, each.render().reshape(truth.shape)) for each in (model, written)]
    before, after = (metrics.decibels(report["metrics"]["data_range"] ** 2, e) for e in errors)
    return {"psnr": after, "model_psnr": before, "loss_db": before - after}
