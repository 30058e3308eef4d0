"""`inrfit export`: write a model in another form, read that back, and measure what it lost."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.errors import InputError
from inr_cli.export import onnx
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
_ONNX_TOLERANCE = 1e-4  # of the range
_COARSEST_STEP = 0.005  # of a sample, between two float32 coordinates

Summary = dict[str, Any]


def _probes(model: FieldModel, between: bool) -> np.ndarray:
    """Random points of the domain: anywhere, or else at the centres of its samples."""
    random, shape = np.random.default_rng(0), model.field.layout.shape
    columns = []
    for along in model.field.coordinates:
        position = random.uniform(0, shape[along.axis], _PROBES)
        columns.append(
            along.origin + along.spacing * (position if between else position // 1 + 0.5)
        )
    return np.stack(columns, 1)


def _values(model: FieldModel, points: np.ndarray) -> np.ndarray:
    module = model.module().cpu()
    with torch.no_grad():
        return torch.cat([module(part) for part in torch.from_numpy(points).split(4096)]).numpy()


def _difference(wanted: np.ndarray, found: np.ndarray) -> Summary:
    span = float(np.ptp(wanted)) or float(np.abs(wanted).max()) or 1.0
    psnr = metrics.decibels(span**2, metrics.mse(wanted, found))
    return {"largest_error": float(np.abs(found - wanted).max()) / span, "psnr_to_model": psnr}


def _sizes(source: Path, out: Path) -> Summary:
    before = model_file(source).stat().st_size
    return {"out": str(out), "bytes": out.stat().st_size, "model_bytes": before}


def export_onnx(model: FieldModel, source: Path, out: Path, float64: bool) -> Summary:
    onnx.require_extra()
    points = _probes(model, between=True).astype(np.float64 if float64 else np.float32)
    name = read_header(source).meta.get("model", {}).get("name", "")
    wanted, own = _values(model, points), model.field.banks[0].theta.dtype
    # More runtimes take float32, so a model stays in float64 only where it needs the digits.
    for precision in dict.fromkeys((torch.float32, own)):
        graph = onnx.to_onnx(model.module().to(precision), torch.from_numpy(points[:64]), name)
        summary = _difference(wanted, onnx.runner(graph)(points))
        if summary["largest_error"] <= _ONNX_TOLERANCE:
            break
    warnings = []
    if not summary["largest_error"] <= _ONNX_TOLERANCE:
        warnings.append(
            f"The ONNX file is off by up to {summary['largest_error']:.2g} of the range."
        )
    steps = np.spacing(np.abs(points).max(0)) / [abs(c.spacing) for c in model.field.coordinates]
    if steps.max() > _COARSEST_STEP:
        warnings.append(f"float32 points are {steps.max():.2g} of a sample apart. Add --float64.")
    write_bytes(out, graph)
    return _sizes(source, out) | summary | {"warnings": warnings}


def export_bits(
    model: FieldModel, source: Path, out: Path, bits: int, reopen: Callable[[Path], FieldModel]
) -> Summary:
    if bits not in (8, 16):
        raise InputError(f"--bits is 8 or 16, not {bits}.")
    stored = read_header(source)
    stored.meta["field"], stored.tensors = storage.describe(
        model.field, partial(rounded, bits=bits)
    )
    write_model(out, stored)
    written, points = reopen(out), _probes(model, between=False)
    summary = _difference(_values(model, points), _values(written, points))
    return (
        _sizes(source, out)
        | summary
        | _against_the_input(model_file(source).parent, model, written)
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
