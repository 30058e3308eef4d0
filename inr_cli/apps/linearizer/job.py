"""`inrfit linearizer fit`."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from inr_cli.apps.grids import grid, write_grid
from inr_cli.apps.linearizer import assess, recipes
from inr_cli.apps.linearizer.data import read_data
from inr_cli.apps.linearizer.fitted import Description, FittedLinearizer, to_tensor
from inr_cli.apps.linearizer.models import Generator
from inr_cli.apps.linearizer.settings import LinearizerSettings
from inr_cli.errors import FitError
from inr_cli.figures import plots
from inr_cli.formats.models import StoredModel
from inr_cli.kernels.backend import REFERENCE
from inr_cli.kernels.compute import Compute
from inr_cli.loop import Limits, Outcome, Stage, Trainer
from inr_cli.solvers.adamw import EarlyStopping
from inr_cli.tasks.base import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Without --steps or --time.
DEFAULT_STEPS = {"staged": 12_000, "joint": 3000, "projector": 6000, "style": 2000}
# In steps. On a large set, samples go on improving long after the held-out likelihood has levelled.
PATIENCE_PER_PICTURE = 2
PREVIEWS = 10  # over a whole fit
_ASSESS = {
    "staged": assess.assess_generator,
    "joint": assess.assess_generator,
    "projector": assess.assess_projector,
    "style": assess.assess_stylizer,
}


class LinearizerJob:
    def __init__(self, path: Path, settings: LinearizerSettings, compute: Compute) -> None:
        compute.kernels = REFERENCE  # plain torch throughout
        self.settings = settings
        self.data = read_data(path, settings)
        height, width, channels = self.data.train.shape[-3:]
        description = Description(
            recipe=settings.recipe,
            shape=(channels, height, width),
            network=settings.network,
            collapse=settings.collapse,
            styles=tuple(self.data.styles),
        )
        self.early_stops: dict[str, int] = {}  # by stage, the step that it went back to
        # It works in 0..1, as the pictures here are. Only the stored model has the range.
        self.model = FittedLinearizer(description, description.build(settings.seed), compute.device)

    def fit(self, trainer: Trainer) -> None:
        settings, module, started = self.settings, self.model.module, time.monotonic()
        pictures = to_tensor(self.data.train).to(self.model.device)
        validation = to_tensor(self.data.validation).to(self.model.device)
        recipes.prepare(module, pictures)
        training = settings.training
        if settings.backend == "reference":
            training = training.model_copy(update={"bfloat16": False})
        done = trained = 0.0
        for name, share, setup in recipes.stages(module, pictures, validation, training):
            learner = EarlyStopping(setup, settings.seed, PATIENCE_PER_PICTURE * len(pictures))
            # The clock includes setting up; `trained` includes the time before a resume.
            limits = _stage_limits(settings, done, share, max(trained, time.monotonic() - started))
            previews = _Previews(self, trainer.folder, done, share)
            outcome = trainer.run(learner, limits, name, watch=previews.watch)
            if outcome.reason == "diverged":
                break
            if learner.last_step:
                self.early_stops[name] = learner.best_step
            elif (
                name == "matrix" and len(self.early_stops) == 2 and outcome.reason != "interrupted"
            ):
                outcome.reason = "converged"  # the last stage's reason stands for the whole fit
            done += share
            trained += outcome.seconds
        self._collapse()
        if not all(tensor.isfinite().all() for tensor in module.state_dict().values()):
            raise FitError(
                "The fit diverged. Lower the learning rate, with --set training.rate=..."
            )

    def preview(self) -> tuple[np.ndarray, int]:
        """Pictures that show how far training has come, and how many go in a row."""
        held_out = self.data.held_out
        if self.settings.recipe == "style":
            return np.concatenate(assess.sweep(self.model, held_out[:4, 0], 5)), 5
        if self.settings.recipe == "projector":
            return self.model.project(held_out[:64]), 8
        self._collapse()
        return self.model.sample(64), 8

    def stored(self) -> StoredModel:
        description = self.model.description.model_copy(
            update={"value_range": self.data.value_range}
        )
        return FittedLinearizer(description, self.model.module, self.model.device).stored()

    def result(self) -> Result:
        found = _ASSESS[self.settings.recipe](self.model, self.data)
        stored = self.stored()
        shape = [sum(self.data.sizes().values()), *self.data.train.shape[-3:]]
        parameters = sum(tensor.numel() for tensor in stored.tensors.values())

        def write(folder: Path) -> dict[str, Any]:
            cells = next(iter(found.panels.values()))
            write_grid(folder / "samples.png", np.concatenate(cells), cells.shape[1])
            return {"file": "samples.png"}

        return Result(
            stored,
            {
                "name": self.model.module.kind,
                "parameters": parameters,
                "networks": 1,
                "parameters_per_value": parameters / math.prod(shape),
                "recipe": self.settings.recipe,
                **({"styles": self.data.styles} if self.data.styles else {}),
                "picture": shape[1:],
                "value_range": self.data.value_range,
            },
            shape,
            found.metrics,
            write,
            lambda figure, stages: _draw(figure, stages, found.panels, self.early_stops),
            found.baselines,
            self.data.notes + self._advice(found.lost) + found.warnings,
            extra={"split": self.data.sizes(), "early_stops": self.early_stops},
        )

    def _advice(self, lost: str | None) -> list[str]:
        if lost is None:
            return []
        remedy = "Give the fit more --time."
        if self.early_stops:
            remedy = "More time would overfit, so add pictures."
        return [f"The linear baseline has the lower {lost}. {remedy}"]

    def _collapse(self) -> None:
        if isinstance(self.model.module, Generator):
            self.model.collapse(self.settings.collapse.steps, self.settings.collapse.method)


def _stage_limits(
    settings: LinearizerSettings, done: float, share: float, seconds: float
) -> Limits:
    """The limits of a stage that takes `share` of the fit, after `done` of it took `seconds`."""
    steps = settings.steps or (None if settings.time else DEFAULT_STEPS[settings.recipe])
    return Limits(
        steps and max(1, round((done + share) * steps) - round(done * steps)),
        settings.time and max(share * settings.time / 4, (done + share) * settings.time - seconds),
    )


@dataclass
class _Previews:
    """Writes a grid whenever a stage carries the whole fit past another tenth."""

    job: LinearizerJob
    folder: Path | None
    start: float  # of the stage, as a share of the fit
    share: float
    written: int | None = None

    def watch(self, outcome: Outcome) -> None:
        reached = int(PREVIEWS * (self.start + self.share * outcome.fraction) + 1e-9)
        if self.folder and self.written is not None and reached > self.written:
            write_grid(
                self.folder / f"previews/{100 * reached // PREVIEWS:03}.png", *self.job.preview()
            )
        self.written = reached


def _draw(
    figure: "Figure",
    stages: list[Stage],
    panels: dict[str, np.ndarray],
    early_stops: dict[str, int],
) -> None:
    figure.set_size_inches(11, 6.6)
    above, below = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 1))[:, 0]
    for axes, (title, cells) in zip(above.subplots(1, 2), panels.items(), strict=True):
        sheet = grid(np.concatenate(cells), cells.shape[1])
        plots.show(axes, sheet.squeeze(), title, vmin=0, vmax=1)
    for axes, stage in zip(below.subplots(1, len(stages), squeeze=False)[0], stages, strict=True):
        _draw_loss(axes, stage)
        if stage.name in early_stops:
            axes.set_title(f"Loss: {stage.name}; best held out at step {early_stops[stage.name]:,}")


def _draw_loss(axes: "Axes", stage: Stage) -> None:
    """Each stage has its own loss, which may be negative. Batches are averaged in runs."""
    history = np.array(stage.outcome.history)
    means = np.array([run.mean(0) for run in np.array_split(history, min(100, len(history)))])
    means = means[len(means) // 50 :]  # the first steps would set the scale
    axes.plot(means[:, 1], means[:, 2], color=plots.BLUE, marker="." if len(means) < 40 else None)
    axes.set(title=f"Loss: {stage.name}", xlabel="seconds")
    axes.grid(alpha=0.3)
    plots.despine(axes)
