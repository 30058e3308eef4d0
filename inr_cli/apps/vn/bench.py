"""Run a compositional test problem: Vector Networks of each depth, beside the baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from inr_cli.apps.vn.baselines import LinearBaseline, MlpBaseline
from inr_cli.apps.vn.inference import Sparsity
from inr_cli.apps.vn.model import Array, TableModel
from inr_cli.apps.vn.problems import BenchProblem
from inr_cli.apps.vn.settings import VnTrainingSettings
from inr_cli.apps.vn.sparsity import calibrate, choose_sparsity
from inr_cli.loop import Limits, run

MLP_STEPS_PER_STEP = 10  # its steps are that much cheaper


@dataclass
class Entry:
    """One method's line in the table."""

    method: str
    parameters: int
    mse: dict[str, float]  # by case
    fit_seconds: float | None = None
    k: dict[str, int] = field(default_factory=dict)  # as chosen for each case


def _network_entry(
    problem: BenchProblem, changes: dict[str, int], steps: int, seed: int, device: torch.device
) -> Entry:
    settings = problem.network.model_copy(update=changes)
    model = TableModel(problem.train.shape[1], problem.targets, settings).to(device)
    outcome = run(model.learner(problem.train, VnTrainingSettings(), seed), Limits(steps=steps))
    name = "VN, 1 layer" if settings.layers == 1 else f"VN, {settings.layers} layers"
    if "atoms" in changes:
        name += f", {settings.atoms} atoms"
    entry = Entry(name, model.network.count_parameters(), {}, outcome.seconds)
    calibration = calibrate(model, problem.train)
    for label, case in problem.cases.items():
        sparsity = choose_sparsity(model, case.given, calibration)
        entry.k[label] = sparsity.k
        entry.mse[label] = case.score(partial(_completed, model, sparsity))
    return entry


def _completed(model: TableModel, sparsity: Sparsity, rows: Array) -> Array:
    return model.complete(rows, sparsity).rows


def _linear_entries(problem: BenchProblem, hides: bool) -> Iterator[Entry]:
    linear, cases = LinearBaseline(problem.train), problem.cases
    if hides:
        errors = {label: case.score(linear.fill) for label, case in cases.items()}
        yield Entry("ridge regression", linear.components.size, errors)
        return
    for rank in (4 * problem.network.k, problem.network.atoms):
        errors = {
            label: case.mse(linear.project(case.given, rank)) for label, case in cases.items()
        }
        yield Entry(f"PCA, {rank} components", rank * problem.train.shape[1], errors)


def compare(
    problem: BenchProblem, depths: Sequence[int], steps: int, seed: int, device: torch.device
) -> Iterator[Entry]:
    """Each method's entry, as it is finished. The MLP is as large as the first network."""
    sizes = []
    for layers in depths:
        entry = _network_entry(problem, {"layers": layers}, steps, seed, device)
        sizes.append(entry.parameters)
        yield entry
    if max(depths) > 1:
        # Depth adds parameters. Spend as many on one wide layer, to tell the two apart.
        atoms = sizes[[layers > 1 for layers in depths].index(True)] // problem.train.shape[1]
        yield _network_entry(problem, {"atoms": atoms}, steps, seed, device)

    example = next(iter(problem.cases.values())).given
    mlp = MlpBaseline(problem.train, example, sizes[0], MLP_STEPS_PER_STEP * steps, seed, device)
    errors = {label: case.score(mlp) for label, case in problem.cases.items()}
    yield Entry("MLP", mlp.parameters, errors)
    yield from _linear_entries(problem, hides=bool(np.isnan(example).any()))


def table(entries: Sequence[Entry]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, as text."""
    first, *others = entries[0].mse
    rows = [
        [
            entry.method,
            f"{entry.parameters:,}",
            *(f"{error:.3g}" for error in entry.mse.values()),
            "" if entry.fit_seconds is None else f"{entry.fit_seconds:.1f} s",
        ]
        for entry in entries
    ]
    return ["MSE", "parameters", f"{first} (as trained)", *others, "fit"], rows
