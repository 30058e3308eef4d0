"""What needs a rough reconstruction to be known: the views' motion, and the parts of the object
that lie outside the picture."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from inr_cli.kernels.compute import Compute
from inr_cli.loop import State, Trainer
from inr_cli.tasks.ct import baseline
from inr_cli.tasks.ct.measurements import CalibratedScan
from inr_cli.tasks.ct.scaled import ScaledScan
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography import alignment, exterior, moments
from inr_cli.tomography.geometry import Band
from inr_cli.tomography.matching import FEWEST_ROWS, BinnedScan, Motion, moved
from inr_cli.tomography.misfit import weight_for

_FITTED = "fitted; --set align=false overrides"
_END_ROWS, _CLEARLY_LESS = 8, 0.25  # the logarithm of the held-out error


def calibrated(
    scan: CalibratedScan, settings: CtSettings, compute: Compute, trainer: Trainer
) -> ScaledScan:
    """Corrects the scan in place."""
    scaled, motion = ScaledScan(scan, settings, compute), {}
    if settings.aligns(len(scan.sinogram)):
        found = trainer.keep("motion", partial(_motion, scaled, trainer))
        motion = {kind: found[kind].numpy() for kind in FEWEST_ROWS if kind in found}
    said = len(scan.findings.lines)
    _apply(scan, motion, settings.center is None)
    for line in scan.findings.lines[said:]:
        trainer.say(line)
    scaled = ScaledScan(scan, settings, compute) if motion else scaled
    if scan.truncated:
        scan.sinogram -= trainer.keep("exterior", partial(_exterior, scaled, trainer))[
            "sinogram"
        ].numpy()
        scaled = ScaledScan(scan, settings, compute)
    if scan.geometry.cone and len(scaled.held_out.index):
        first, last = trainer.keep("extent", partial(_extent, scaled, trainer))["slices"].tolist()
        scan.geometry = replace(scan.geometry, extent=(first, last))
    return scaled


def _exterior(scaled: ScaledScan, trainer: Trainer) -> State:
    """Row by row, also for a cone: this part is smooth."""
    geometry, compute, rows = scaled.scan.geometry, scaled.compute, []
    for k, row in enumerate(scaled.scan.sinogram.swapaxes(0, 1)):
        sinogram = compute.upload(torch.from_numpy(row / scaled.scale).float())
        fan = replace(geometry, center=geometry.center + geometry.lean * (k - geometry.pivot))
        outside = exterior.line_integrals(sinogram, fan, scaled.used.index, trainer, compute)
        rows.append(outside.cpu().to(torch.from_numpy(row).dtype) * scaled.scale)
    return {"sinogram": torch.stack(rows, 1)}


def _extent(scaled: ScaledScan, trainer: Trainer) -> State:
    """A cone's outermost rays go on beyond the slices that are level with the detector. The object
    may end with those, as a simulated one does, but only held-out views can show that."""
    geometry, height = scaled.scan.geometry, scaled.scan.sinogram.shape[1]
    needed = geometry.band(geometry.rows_through(scaled.scan.slices, height)).slices

    def error(band: Band) -> float:
        misfit, weight = scaled.misfit(scaled.training, band), weight_for(scaled.pixel_noise)
        start = scaled.training.back_project(misfit.data, band)
        image = baseline.solve(scaled, misfit, start, weight, trainer, warm=True)
        return baseline.held_out_error(scaled, band, misfit, band.rows, image)

    def ends(rows: range) -> bool:
        beyond = geometry.band(rows)
        within = replace(geometry, extent=(0, height - 1)).band(rows)
        return error(within) < error(beyond) - _CLEARLY_LESS

    first = needed.start < 0 and ends(range(height)[:_END_ROWS])
    last = needed.stop > height and ends(range(height)[-_END_ROWS:])
    return {"slices": torch.tensor([0 if first else -math.inf, height - 1 if last else math.inf])}


def _motion(scaled: ScaledScan, trainer: Trainer) -> State:
    scan, settings, guess = scaled.scan, scaled.settings, scaled.scan.geometry
    floor = 0.0 if settings.prior.non_negative else -math.inf
    reach = exterior.object_radius(scan.sinogram, guess) if scan.truncated else 0.0
    if guess.parallel and settings.prior.non_negative and not scan.truncated:
        across = scan.sinogram.shape[1] >= FEWEST_ROWS["lifts"]
        guess = moments.guess_motion(scan.sinogram, guess, scaled.used.index, across)

    width = max(scan.geometry.size * scan.geometry.pixel, 2 * reach)
    units = scaled.scale, scaled.prior_noise, floor, reach
    levels = (
        BinnedScan(scan.sinogram, scan.missing, factors, *units, trainer, scaled.compute)
        for factors in alignment.binnings(scan.sinogram.shape, width)
    )
    kinds = [kind for kind in FEWEST_ROWS if kind != "middle" or settings.middle_row is None]
    split = scaled.training.index, scaled.held_out.index
    motion = alignment.aligned(levels, scan.geometry, guess, split, settings.center is None, kinds)
    return {kind: torch.tensor(amount) for kind, amount in motion.items()}


def _apply(scan: CalibratedScan, motion: Motion, free_center: bool) -> None:
    """The views' common shift goes to the centre, unless that was given."""
    geometry, found = moved(scan.geometry, motion), scan.findings
    if "shifts" in motion and free_center:
        mean = float(motion["shifts"].mean())
        geometry = moved(
            replace(geometry, center=geometry.center + mean), {"shifts": np.array(-mean)}
        )
        found.add("center", geometry.center, f"{geometry.center:.2f}", _FITTED)
    scan.geometry, found.values["shifts"], found.values["lean"] = (
        geometry,
        [0.0] * len(geometry.angles),
        0.0,
    )
    for kind, key, shifts in zip(
        ("shifts", "lifts"), ("shifts", "row_shifts"), geometry.shifts.T, strict=True
    ):
        if kind in motion:
            text = f"{np.sqrt(np.mean(shifts**2)):.2f} bins RMS, {np.abs(shifts).max():.2f} at most"
            found.add(key, shifts.round(4).tolist(), text, _FITTED)
    if scan.far_moved:
        found.warnings.append("The views had to be moved far to agree. Check --angles.")
    if "lean" in motion:
        found.add("lean", geometry.lean, f"{geometry.lean:.4g} bins a row", _FITTED)
    if "slant" in motion:
        found.add("slant", geometry.slant, f"{geometry.slant:.4g} rows a bin", _FITTED)
    if "middle" in motion:
        middle = scan.first_row + geometry.middle
        found.add("middle_row", middle, f"{middle:.2f}", _FITTED)
