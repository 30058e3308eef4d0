"""The commands that use a fitted Linearizer: from files to files, with their figures."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli import metrics
from inr_cli.apps.grids import write_grid
from inr_cli.apps.linearizer import assess
from inr_cli.apps.linearizer.data import OVERSHOOT
from inr_cli.apps.linearizer.fitted import FittedLinearizer
from inr_cli.apps.linearizer.models import Generator, IdempotentProjector, Stylizer
from inr_cli.apps.linearizer.settings import Method
from inr_cli.errors import InputError
from inr_cli.formats.arrays import read_npy, require_finite, write_npy
from inr_cli.formats.datasets import PictureSet, holds_array, read_pictures
from inr_cli.formats.folders import files_in
from inr_cli.formats.guard import Guard

Summary = dict[str, Any]
MOST_PAIRS, PAIRS_IN_A_ROW = 256, 16  # in a grid of inputs above their outputs


def _read(model: FittedLinearizer, path: Path) -> PictureSet:
    channels, height, width = model.description.shape
    return _in_model_range(model, read_pictures(path, (height, width), channels))


def _in_model_range(model: FittedLinearizer, pictures: PictureSet) -> PictureSet:
    """An array's numbers are taken as they are. In a picture file, black and white are the ends."""
    low, high = model.description.value_range
    if low < 0 or high > 1:
        white = pictures.white
        pictures.pixels = white * pictures.pixels if white else model.from_unit(pictures.pixels)
    unit = model.to_unit(pictures.pixels)
    span = f"{low:.4g} to {high:.4g}"
    if unit.min() < -OVERSHOOT or unit.max() > 1 + OVERSHOOT:
        pictures.notes.append(f"Some values lie outside the model's range, {span}.")
    elif high - low > 1 and 0 < np.ptp(unit) < 0.01:
        pictures.notes.append(f"The values span next to nothing of the model's range, {span}.")
    return pictures


def _write(
    model: FittedLinearizer,
    out: Path,
    pictures: np.ndarray,
    columns: int | None = None,
    clip: bool = True,
) -> None:
    """.npy keeps the floats, with no channel axis for grey. Any other file is a grid."""
    if out.suffix.lower() != ".npy":
        write_grid(out, model.to_unit(pictures).reshape(-1, *pictures.shape[-3:]), columns)
        return
    pictures = pictures.clip(*model.description.value_range) if clip else pictures
    write_npy(out, pictures[..., 0] if pictures.shape[-1] == 1 else pictures)


def _write_beside_inputs(
    model: FittedLinearizer, out: Path, given: PictureSet, outputs: np.ndarray, clip: bool
) -> None:
    """In a grid, each row of outputs goes under its inputs."""
    if out.suffix.lower() == ".npy" or len(outputs) == 1:
        _write(model, out, outputs, clip=clip)
        return
    count = min(len(outputs), MOST_PAIRS)
    if count < len(outputs):
        given.notes.append(f"The grid shows the first {count}. A .npy file would hold them all.")
    columns = min(count, PAIRS_IN_A_ROW)
    grey = np.mean(model.description.value_range)
    cells = np.full((2, math.ceil(count / columns) * columns, *outputs.shape[1:]), grey)
    cells[:, :count] = given.pixels[:count], outputs[:count]
    _write(model, out, cells.reshape(2, -1, columns, *outputs.shape[1:]).swapaxes(0, 1), columns)


def sample(
    model: FittedLinearizer, out: Path, count: int, seed: int, steps: int | None, method: Method
) -> Summary:
    started = time.perf_counter()
    samples = model.sample(count, seed, steps, method)
    summary: Summary = {
        "count": count,
        "steps": steps or 1,
        "seconds": time.perf_counter() - started,
    }
    summary["collapsed_from"] = model.description.collapse.steps
    if steps:
        summary["mse_to_one_step"] = metrics.mse(samples, model.sample(count, seed))
    _write(model, out, samples)
    return summary


def sample_noise(model: FittedLinearizer, out: Path, path: Path) -> Summary:
    """The samples of saved noise, such as `invert` writes."""
    noise, size = np.atleast_2d(read_npy(path)), math.prod(model.description.shape)
    if noise.shape[1:] != (size,) or not len(noise):
        raise InputError(f"{path} has shape {noise.shape}; this model's noise is (N, {size}).")
    require_finite(noise, path)
    _write(model, out, model.generate(noise))
    return {"count": len(noise)}


def invert(
    model: FittedLinearizer, path: Path, out: Path | None, noise_out: Path | None
) -> Summary:
    model.require(Generator)
    given, rank = _read(model, path), model.description.network.rank
    noise = model.invert(given.pixels)
    inverted = model.generate(noise)
    if out:
        _write_beside_inputs(model, out, given, inverted, clip=True)
    if noise_out:
        write_npy(noise_out, noise)
    return {
        "count": len(noise),
        "rank": rank,
        **assess.likeness(model.to_unit(given.pixels), model.to_unit(inverted)),
        "value_range": model.description.value_range,
        "noise_length": assess.noise_length(noise, rank),
        "warnings": given.notes,
    }


def interpolate(
    model: FittedLinearizer, paths: Sequence[Path], out: Path, frames: int, rows: int, seed: int
) -> Summary:
    """From each picture to the next; with no pictures, between samples."""
    model.require(Generator)
    sets = [_read(model, path) for path in paths]
    pictures = np.concatenate([s.pixels for s in sets]) if sets else model.sample(rows + 1, seed)
    if len(pictures) < 2:
        raise InputError("Interpolation needs two pictures. Give another, or none for samples.")
    ends = pictures[: rows + 1]
    _write(model, out, model.interpolate(ends[:-1], ends[1:], frames), frames)
    notes = [note for each in sets for note in each.notes]
    return {"rows": len(ends) - 1, "frames": frames, "warnings": notes}


def project(model: FittedLinearizer, path: Path, out: Path) -> Summary:
    model.require(IdempotentProjector)
    given = _read(model, path)
    projected = model.project(given.pixels)
    _write_beside_inputs(model, out, given, projected, clip=False)
    return {
        "count": len(projected),
        "moved_mse": metrics.mse(given.pixels, projected),
        "idempotence_mse": metrics.mse(projected[:256], model.project(projected[:256])),
        "warnings": given.notes,
    }


def parse_mix(texts: Sequence[str], styles: Sequence[str]) -> dict[str, float]:
    """NAME, or NAME=WEIGHT. With none, all the styles in equal parts."""
    mix = {} if texts else dict.fromkeys(styles, 1 / len(styles))
    for part in (p for text in texts for p in ([text] if text in styles else text.split(","))):
        name, _, weight = part.rpartition("=") if "=" in part else (part, "", "1")
        try:
            mix[name.strip()] = float(weight)
        except ValueError:
            mix[name] = math.nan
    if not all(map(math.isfinite, mix.values())):
        raise InputError(
            f"--mix takes NAME=WEIGHT, such as {styles[0]}=0.5, not '{','.join(texts)}'."
        )
    return mix


def stylize(
    model: FittedLinearizer, path: Path, out: Path, mixes: Sequence[str], sweep: int | None
) -> Summary:
    """Pictures keep their size. A folder becomes a folder of PNG files."""
    stylizer = model.require(Stylizer)
    mix = parse_mix(mixes, stylizer.styles)
    notes: list[str] = []
    targets = _style_targets(path, out, notes) if path.is_dir() else {path: out}
    count = 0
    for source, target in targets.items():
        try:
            given = _in_model_range(model, read_pictures(source, channels=stylizer.channels))
        except InputError as error:
            if source == path:
                raise
            notes.append(f"Skipped: {error}")
            continue
        pixels = given.pixels
        styled = assess.sweep(model, pixels, sweep) if sweep else model.stylize(pixels, mix)
        single = len(pixels) == 1 and not holds_array(source)
        _write(model, target, styled[0] if single else styled, sweep)
        count, notes = count + len(pixels), notes + given.notes
    if not count:
        raise InputError(f"{path} holds no picture that can be read. Give PNG or JPEG files.")
    return {"count": count, **({"frames": sweep} if sweep else {"mix": mix}), "warnings": notes}


def _style_targets(folder: Path, out: Path, notes: list[str]) -> dict[Path, Path]:
    """a.jpg becomes a.png, or a.jpg.png where that name is taken."""
    if out.resolve().is_relative_to(folder.resolve()) or out.is_file():
        raise InputError(f"For a folder of pictures, --out must be a folder outside {folder}.")
    files = files_in(folder, notes)
    taken, targets = set(files), {}
    for file in files:
        renamed = file.with_suffix(".png")
        if renamed != file and renamed in taken:
            renamed = file.with_name(f"{file.name}.png")
        taken.add(renamed)
        targets[file] = out / renamed.relative_to(folder)
    Guard([folder]).claim(out, targets.values())
    return targets
