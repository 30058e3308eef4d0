"""Find the grid behind data, given the operator that measured it."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr_cli import metrics
from inr_cli.fields import render
from inr_cli.fields.layout import Layout
from inr_cli.fields.units import Units
from inr_cli.fitting.cost import require_memory
from inr_cli.fitting.fit import FitOptions
from inr_cli.fitting.plan import Plan, plan
from inr_cli.fitting.settings import SampledSettings
from inr_cli.formats.arrays import write_npy, write_npz
from inr_cli.formats.grid import Geometry
from inr_cli.formats.images import write_image
from inr_cli.formats.models import StoredModel
from inr_cli.formats.picture import from_floats, value_range
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Trainer
from inr_cli.operators.user import UserOperator
from inr_cli.tasks.base import Result
from inr_cli.tasks.inverse import figure
from inr_cli.tasks.inverse.model import InverseModel, InverseSignal
from inr_cli.tasks.inverse.problem import Problem
from inr_cli.tasks.inverse.reading import read_operator, read_truth
from inr_cli.tasks.inverse.task import InverseSettings

_TILE_SIDES = {1: 64, 3: 6, 4: 4}  # by the number of axes; a picture's follow from the budget
_MOST_REPORTED = 16  # values of one of the operator's parameters
_POOR, _HOPELESS = 0.3, 0.95  # relative errors on the data


def _plan(operator: UserOperator, settings: InverseSettings) -> Plan:
    shared = {"params", "params_per_value", "model", "solver", "single", "tile"}
    sampled = SampledSettings(margin=0.5, **{name: getattr(settings, name) for name in shared})
    side = None if settings.single or settings.tile else _TILE_SIDES.get(len(operator.shape))
    layout = Layout.cut(operator.shape, side) if side else None
    return plan(operator.shape, operator.channels, False, sampled, layout)


def truth_scores(truth: np.ndarray, result: np.ndarray, picture: bool) -> dict[str, float]:
    """Against a real truth, a complex result counts by its magnitude, at the best scale."""
    if np.iscomplexobj(truth):
        error = float(np.mean(np.abs(result - truth) ** 2))
        peak = float(np.abs(truth).max())
        return metrics.error_scores(error, peak) | {"data_range": peak}
    result, peak = figure.like(truth, result), value_range(truth, truth.dtype)[1]
    if picture:
        return metrics.image_scores(truth, result, peak)
    return metrics.error_scores(metrics.mse(truth, result), peak) | {"data_range": peak}


class InverseJob:
    def __init__(self, path: Path, settings: InverseSettings, compute: Compute) -> None:
        assert settings.operator
        self.settings, self.compute = settings, compute
        self.operator = read_operator(path, settings.key, settings.operator, compute.device)
        values = math.prod(self.operator.shape) * self.operator.channels
        require_memory(values, settings.params or settings.params_per_value * values)
        self.truth = (
            read_truth(settings.truth, self.operator.grid_shape) if settings.truth else None
        )
        self.plan = _plan(self.operator, settings)
        self.problem = Problem(self.operator, settings, compute)

    def fit(self, trainer: Trainer) -> None:
        problem, first = self.problem, self.problem.parameters()
        problem.calibrate(trainer)
        self.weight, self.pixels = problem.on_pixels(trainer)
        self.pixel_errors = problem.errors(self.pixels)
        options = FitOptions(self.settings, self.compute, trainer)
        if self.settings.direct:
            self.fitted = problem.directly(self.plan, first, options)
        else:
            self.fitted = problem.for_field(self.plan, self.weight, self.pixels, options)
        self.model = self._model()

    def _array(self, grid: Tensor) -> np.ndarray:
        """In the operator's own shape and units."""
        term = self.problem.term
        return self.operator.grid(term.offset + term.unit * grid).cpu().numpy()

    def _model(self) -> InverseModel:
        operator, term, pixels = self.operator, self.problem.term, self._array(self.pixels)
        low, span = figure.grey_range(np.abs(pixels) if operator.complex else pixels)
        signal = InverseSignal(
            dtype="float32",
            low=low,
            span=span,
            channel_axis=operator.has_channels,
            geometry=Geometry.plain("npy", len(operator.shape)),
            complex=operator.complex,
        )
        units = Units(offset=torch.as_tensor(term.offset).flatten().tolist(), scale=(term.unit,))
        return InverseModel(replace(self.fitted.field, units=units), signal, self.compute)

    def stored(self) -> StoredModel:
        return self.model.stored()

    def _scores(self, array: np.ndarray) -> dict[str, float]:
        if self.truth is None:
            return {}
        return truth_scores(self.truth, array, len(self.operator.shape) == 2)

    def _verdict(self, error: float) -> tuple[list[str], str | None]:
        """Where the pixels explain the data, the operator is right and the network at fault."""
        pixels = self.pixel_errors["data_error"]
        text = f"The result misses the data by {error:.1%}"
        if error > 2 * pixels + 0.01:
            text += f", and pixels.npy by {pixels:.1%}. Allow more --steps, --time or --params."
        elif error < _POOR:
            return [], None
        else:
            text += ". Unless that is their noise, check the operator."
        if not math.isfinite(pixels + error):
            return [], f"{self.operator.code} gave NaN or infinity. Make it finite for any grid."
        return ([text], None) if error < _HOPELESS else ([], text)

    def _remarks(self) -> list[str]:
        remarks = [
            f"The data cannot tell the size of the operator's {name} from that of the grid, so it "
            "was kept as it started."
            for name in self.problem.held
        ]
        if count := int((~self.problem.known).sum()):
            remarks.append(f"{count:,} value(s) of the data are NaN, and were left out.")
        return remarks

    def result(self) -> Result:
        centres = [torch.arange(length).double() + 0.5 for length in self.operator.shape]
        grid = render.on_grid(self.fitted.field, centres, self.compute).movedim(-1, 0)
        ours, pixels = self.model.render(), self._array(self.pixels)
        scores = self._scores(ours) | self.problem.errors(self.compute.upload(grid))
        baseline = self._scores(pixels) | self.pixel_errors
        warnings, failure = self._verdict(scores["data_error"])
        found = {name: p.cpu().numpy() for name, p in self.problem.parameters().items()}
        small = {k: p for k, p in found.items() if p.size <= _MOST_REPORTED and np.isrealobj(p)}
        facts = {"shape": self.operator.grid_shape, "complex": self.operator.complex}
        shown = {"pixels": (pixels, baseline), self.settings.model.name: (ours, scores)}
        return Result(
            stored=self.stored(),
            model=self.model.summary(),
            shape=list(self.operator.measured.shape),
            metrics=scores,
            baselines={"pixels": baseline},
            write=partial(self._write, ours, pixels, found),
            draw=partial(figure.draw, self.model, shown, self.truth),
            warnings=self._remarks() + warnings,
            failure=failure,
            extra={"operator": facts | {"prior_weight": self.weight, "parameters": small}}
            | self.fitted.extra,
        )

    def _write(
        self, ours: np.ndarray, pixels: np.ndarray, parameters: dict[str, np.ndarray], folder: Path
    ) -> dict[str, Any]:
        write_npy(folder / "reconstruction.npy", ours)
        write_npy(folder / "pixels.npy", pixels)
        if parameters:
            write_npz(folder / "operator.npz", parameters)
        if len(self.operator.shape) > 1:
            view, signal = figure.section(self.model, ours), self.model.signal
            grey = from_floats((view - signal.low) / signal.span, np.dtype(np.uint8))
            write_image(folder / "reconstruction.png", grey)
        return {"file": "reconstruction.npy", "psnr": self._scores(ours).get("psnr")}
