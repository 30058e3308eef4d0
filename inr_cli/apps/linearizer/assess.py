"""Each kind of model against held-out pictures and a linear baseline."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from inr_cli import metrics
from inr_cli.apps.linearizer import augment, scores
from inr_cli.apps.linearizer.data import Data
from inr_cli.apps.linearizer.fitted import FittedLinearizer, to_array, to_tensor
from inr_cli.apps.linearizer.models import IdempotentProjector

SAMPLES = 2000
NOISE = 0.3  # on the pictures that a projector is asked to clean
SHOWN = 12  # pictures in a row of a figure
COPYING = 0.8  # a nearest-picture ratio below this is warned of
MOST_COPIES = 0.05  # and so is a larger share of copies
COMPARED_PICTURES = 10_000  # of the training set, in the search for copies


@dataclass
class Assessment:
    metrics: dict[str, Any]
    baselines: dict[str, dict[str, Any]]
    panels: dict[str, np.ndarray]  # by title, (rows, columns, H, W, C)
    lost: str | None  # the score in which the linear baseline is better
    warnings: list[str] = field(default_factory=list)


def likeness(truth: np.ndarray, estimate: np.ndarray) -> dict[str, float]:
    """PSNR from the error over all the pictures, and their mean SSIM, after clipping to 0..1."""
    estimate = estimate.clip(0, 1)
    error = metrics.mse(truth, estimate)
    ssim = np.mean([metrics.ssim(a, b, 1.0) for a, b in zip(truth, estimate, strict=True)])
    return {
        "psnr": metrics.decibels(1, error),
        "ssim": float(ssim),
        "mse": error,
        "data_range": 1.0,
    }


def _lost(own: dict[str, Any], linear: dict[str, Any], key: str) -> str | None:
    return None if own[key] < linear[key] else key


def _rows(*sets: np.ndarray) -> np.ndarray:
    return np.stack([np.resize(each[:SHOWN], (SHOWN, *each.shape[1:])) for each in sets])


def _block(pictures: np.ndarray, rows: int) -> np.ndarray:
    return pictures[: rows * SHOWN].reshape(rows, SHOWN, *pictures.shape[1:])


def assess_generator(model: FittedLinearizer, data: Data) -> Assessment:
    train, held_out = to_tensor(data.train), to_tensor(data.held_out)
    truth = scores.random_features(held_out)

    def distances(pictures: torch.Tensor) -> dict[str, float]:
        return {
            "sample_distance": scores.sample_distance(pictures, held_out),
            "frechet_distance": scores.frechet_distance(scores.random_features(pictures), truth),
        }

    def quality(samples: torch.Tensor, inverted: np.ndarray) -> dict[str, Any]:
        return {
            **distances(samples),
            "copy_share": scores.copy_share(samples, train[:COMPARED_PICTURES], held_out),
            "nearest_ratio": scores.nearest_ratio(samples, train, held_out),
            **likeness(data.held_out, inverted),
        }

    samples, noise = model.sample(SAMPLES), model.invert(data.held_out)
    inverted, collapse = model.generate(noise), model.description.collapse
    stepwise = model.sample(16, 0, collapse.steps, collapse.method)
    own: dict[str, Any] = quality(to_tensor(np.nan_to_num(samples).clip(0, 1)), inverted) | {
        "whole_set_psnr": _whole_set_psnr(model, data),
        "collapse_mse": metrics.mse(stepwise, samples[:16]),
        "noise_length": noise_length(noise, model.description.network.rank),
        "feature_space": scores.FEATURE_SPACE,
    }
    pca = scores.PrincipalComponents(train, scores.BASELINE_RANK)
    gaussian = pca.sample(SAMPLES, torch.Generator().manual_seed(0))
    linear = quality(gaussian, to_array(pca.project(held_out)))
    warnings = []
    if own["nearest_ratio"] < COPYING or own["copy_share"] > MOST_COPIES:
        warnings.append("The samples lie close to training pictures. Add pictures, or fit less.")
    beside = [_rows(data.held_out, inverted), _block(to_array(gaussian), 6)]
    panels = {
        "Samples, in one step": _block(samples, 8),
        "A held-out row; its inversion; PCA-Gaussian samples": np.concatenate(beside),
    }
    baselines = {"pca_gaussian": linear, "training_pictures": distances(train[:SAMPLES])}
    return Assessment(own, baselines, panels, _lost(own, linear, "sample_distance"), warnings)


def _whole_set_psnr(model: FittedLinearizer, data: Data) -> float:
    """What `invert` prints for the file that was fitted, most of which the model has seen."""
    parts = (data.train, data.validation, data.held_out)
    errors = [metrics.mse(part, model.generate(model.invert(part)).clip(0, 1)) for part in parts]
    return metrics.decibels(1, float(np.average(errors, weights=[len(part) for part in parts])))


def noise_length(noise: np.ndarray, rank: int) -> float:
    """The median length of inverted noise, over that of normal noise: near 1 if it is typical."""
    return float(np.median(np.linalg.norm(noise, axis=1)) / np.sqrt(rank))


def assess_projector(model: FittedLinearizer, data: Data) -> Assessment:
    clean, random = data.held_out, torch.Generator().manual_seed(0)
    noisy = (clean + NOISE * np.random.default_rng(0).standard_normal(clean.shape, "f")).clip(0, 1)
    clutter = to_array(augment.clutter(to_tensor(clean), random))
    truth = scores.random_features(to_tensor(clean))
    rank = int(model.require(IdempotentProjector).spectrum().sum().item())
    pca = scores.PrincipalComponents(to_tensor(data.train), rank)

    def quality(outputs: list[np.ndarray]) -> dict[str, float]:
        features = scores.random_features(to_tensor(np.nan_to_num(outputs[2])))
        return likeness(clean, outputs[0]) | {
            "denoised_psnr": likeness(clean, outputs[1])["psnr"],
            "clutter_frechet_distance": scores.frechet_distance(features, truth),
        }

    inputs = [clean, noisy, clutter]
    outputs = [model.project(pictures) for pictures in inputs]
    own = quality(outputs) | {
        "idempotence_mse": metrics.mse(outputs[2], model.project(outputs[2])),
        "rank": rank,
        "feature_space": scores.FEATURE_SPACE,
    }
    linear = [to_array(pca.project(to_tensor(pictures))) for pictures in inputs]
    panels = {
        f"Held out, noisy and clutter, each above its {name}": _rows(
            *(row for pair in zip(inputs, results, strict=True) for row in pair)
        )
        for name, results in (("projection", outputs), ("PCA projection", linear))
    }
    baseline = quality(linear)
    return Assessment(own, {"pca": baseline}, panels, _lost(own, baseline, "mse"))


def _colour_map(train: np.ndarray, content: np.ndarray, style: int) -> np.ndarray:
    """The best affine map of each pixel's colour on its own."""
    channels = content.shape[-1]
    before, after = (train[:64, part].reshape(-1, channels) for part in (0, style))
    solution = np.linalg.lstsq(np.column_stack([before, np.ones(len(before))]), after)[0]
    return content @ solution[:-1] + solution[-1]


def sweep(model: FittedLinearizer, pictures: np.ndarray, frames: int) -> np.ndarray:
    """Mixtures from the first style, through each, to the last: (N, frames, H, W, C).

    With one style, from the plain picture to it.
    """
    styles = model.description.styles
    stops = np.arange(len(styles)) + (len(styles) == 1)
    mixes = [
        dict(zip(styles, (1 - np.abs(stops - place)).clip(0, 1), strict=True))
        for place in np.linspace(0, stops[-1], frames)
    ]
    return np.stack([model.stylize(pictures, mix) for mix in mixes], axis=1)


def assess_stylizer(model: FittedLinearizer, data: Data) -> Assessment:
    content, teachers = data.held_out[:, 0], data.held_out[:, 1:]
    places = range(1, 1 + len(data.styles))
    styled = np.stack([model.stylize(content, {name: 1}) for name in data.styles], axis=1)
    mapped = np.stack([_colour_map(data.train, content, place) for place in places], axis=1)

    def quality(outputs: np.ndarray) -> dict[str, Any]:
        each = [likeness(teachers[:, place - 1], outputs[:, place - 1]) for place in places]
        error = float(np.mean([one["mse"] for one in each]))
        return {
            "psnr": metrics.decibels(1, error),
            "ssim": float(np.mean([one["ssim"] for one in each])),
            "mse": error,
            "data_range": 1.0,
            "style_psnr": {name: one["psnr"] for name, one in zip(data.styles, each, strict=True)},
        }

    panels = {
        "Mixtures, from the first style to the last": sweep(model, content[:4], 5),
        "Held out; the teachers; the model": np.concatenate(
            [data.held_out[:4], styled[:4]], axis=1
        ),
    }
    own, baseline = quality(styled), quality(mapped)
    return Assessment(own, {"colour_map": baseline}, panels, _lost(own, baseline, "mse"))
