"""Fit a small network to each picture of a set."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.errors import InputError
from inr_cli.fitting.cost import require_memory
from inr_cli.fitting.fit import FitOptions
from inr_cli.fitting.sets import fit_set, plan_network
from inr_cli.formats.arrays import write_npy
from inr_cli.formats.models import StoredModel
from inr_cli.formats.sheets import write_rows
from inr_cli.kernels.compute import Compute
from inr_cli.loop import LossDisplay, Trainer
from inr_cli.tasks.base import Result
from inr_cli.tasks.dataset.figure import draw
from inr_cli.tasks.dataset.model import DatasetModel
from inr_cli.tasks.dataset.reading import open_set
from inr_cli.tasks.dataset.task import SCORES, WEIGHTS, DatasetSettings
from inr_cli.tasks.image.model import ImageModel

_FLAT = 1e-4  # of the range: pictures that vary by less leave a fit nothing to gain


class DatasetJob:
    def __init__(self, path: Path, settings: DatasetSettings, compute: Compute) -> None:
        self.settings, self.compute, self.pictures = settings, compute, open_set(path)
        count, *sides, channels = self.pictures.shape
        first, shards = map(int, settings.shard.split("/"))
        self.items = range(first, count, shards)
        if not self.items:
            raise InputError(f"{path} has only {count} picture(s). Use as many shards, or fewer.")
        self.network = plan_network(tuple(sides), channels, settings)
        require_memory(0, len(self.items) * channels * self.network.size)

    def _read(self, first: int, last: int) -> torch.Tensor:
        return torch.from_numpy(self.pictures.read(self.items[first:last])).flatten(1, 2).mT

    def fit(self, trainer: Trainer) -> None:
        signal, shape = self.pictures.signal, (len(self.items), *self.pictures.shape[1:])
        display = LossDisplay("psnr", "PSNR", signal.span**2)
        options = FitOptions(self.settings, self.compute, trainer, display=display)
        limits = (0, 1) if signal.dtype.startswith("u") else None
        fitted = fit_set(
            self.network, shape, self._read, (signal.low, signal.span), limits, options
        )
        start = ImageModel(fitted.start.to(self.compute.device), signal, self.compute)
        self.model = DatasetModel(start, fitted.weights.numpy(), self.items[: len(fitted.weights)])
        self.errors = fitted.errors.double().numpy()

    def stored(self) -> StoredModel:
        return self.model.stored()

    def result(self) -> Result:
        model, span, done = self.model, self.pictures.signal.span, len(self.errors)
        error, flat = map(float, self.errors.mean(0))
        psnr = np.array([metrics.decibels(span**2, each) for each in self.errors[:, 0].tolist()])
        scores = {"median_psnr": np.median(psnr), "worst_psnr": psnr.min()}
        summary, warnings = model.start.summary(), list(self.pictures.notes)
        summary["networks"] *= done
        del summary["omega"]  # the start's
        if done < len(self.items):
            warnings.append(f"Only the first {done:,} of {len(self.items):,} pictures were fitted.")
        failed = error >= flat and math.sqrt(flat) > _FLAT * span
        return Result(
            stored=model.stored(),
            model=summary | {"parameters": model.weights.size},
            shape=list(self.pictures.shape),
            metrics=metrics.error_scores(error, span) | scores | {"data_range": span},
            baselines={"flat_colour": metrics.error_scores(flat, span)},
            write=partial(self._write, psnr),
            draw=partial(draw, self.pictures, model, psnr),
            warnings=warnings,
            failure="The fit is no better than flat colours. Raise --steps." if failed else None,
            extra={"dataset": {"items": done, "blocks": model.blocks()}},
        )

    def _write(self, psnr: np.ndarray, folder: Path) -> dict[str, Any]:
        items, names = self.model.items, self.pictures.names
        columns: dict[str, Any] = {"item": items}
        if names:
            columns["file"] = [names[item] for item in items]
        columns |= {"psnr": psnr.tolist(), "mse": self.errors[:, 0].tolist()}
        write_rows(folder / SCORES, [list(columns), *zip(*columns.values(), strict=True)])
        write_npy(folder / WEIGHTS, self.model.weights)
        return {"file": WEIGHTS}
