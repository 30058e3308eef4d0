"""How each kind of Linearizer is trained.

A recipe yields its stages one at a time, so each is set up from what the last one learnt.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inr_cli.apps.linearizer import augment
from inr_cli.apps.linearizer.augment import draw, normal_like, uniform_like
from inr_cli.apps.linearizer.carriers import place_carriers
from inr_cli.apps.linearizer.invertible import AutoencoderCouplings, CodeFlow
from inr_cli.apps.linearizer.models import Generator, IdempotentProjector, Model, Stylizer
from inr_cli.apps.linearizer.sampler import TimeMatrix
from inr_cli.apps.linearizer.settings import TrainingSettings
from inr_cli.solvers.adamw import AdamWSetup

Random = torch.Generator
CODE_NOISE = 0.1  # against the penalty |u|^2 / 2, it makes nearby codes decode alike
FLOW_NOISE = 0.07  # keeps the flow from closing in on single pictures
FLOW_CODES = 32_000  # a smaller set is brought up to this many codes by jittered copies
WEIGHT_DECAY = 0.05
PROJECTOR_GAIN = 1.0  # low, so that noise along the carriers does not swamp the code
RANK_PRICE = 0.02  # a coordinate stays in the projector if its variance exceeds about this
STYLE_WINDOW = 32


class TrainingStage(NamedTuple):
    name: str
    share: float  # of the steps or the time
    setup: AdamWSetup


def prepare(model: Model, pictures: Tensor) -> None:
    """Set the parts of a model that are read off the data, not trained."""
    if isinstance(model, IdempotentProjector):
        place_carriers(model.g, pictures, PROJECTOR_GAIN)
    elif isinstance(model, Generator) and isinstance(model.g, AutoencoderCouplings):
        place_carriers(model.g, pictures)
        for factor in (model.matrix.left, model.matrix.right):
            factor.detach().copy_(model.g.carriers)


def stages(
    model: Model, pictures: Tensor, validation: Tensor, training: TrainingSettings
) -> Iterator[TrainingStage]:
    """`validation` holds pictures that are never trained on, and tell when to stop."""

    def watched(make: Callable[..., AdamWSetup], part: nn.Module, *sets: Tensor) -> AdamWSetup:
        train, held_out = sets or (pictures, validation)
        stops = training.early_stopping and len(held_out)
        loss = make(part, held_out, training).loss if stops else None
        return replace(make(part, train, training), held_out_loss=loss)

    if isinstance(model, Stylizer):
        yield TrainingStage("styles", 1, watched(_styling, model))
    elif isinstance(model, IdempotentProjector):
        yield TrainingStage("projector", 1, watched(_projecting, model))
    elif isinstance(g := model.g, AutoencoderCouplings):
        # A linear flow can only move a Gaussian to a Gaussian, so g has to do the work.
        yield TrainingStage("autoencoder", 0.48, watched(_autoencoding, g))
        codes, held_out = (_codes(g, each, training.jitter / 2) for each in (pictures, validation))
        g.flow.mean.copy_(codes.mean(0))
        g.flow.deviation.copy_((codes.var(0) + FLOW_NOISE**2).sqrt())
        yield TrainingStage("flow", 0.49, watched(_normalising, g.flow, codes, held_out))
        yield TrainingStage("matrix", 0.03, _flow_matching(model.matrix, g.flow, codes, training))
    else:
        yield TrainingStage("joint", 1, watched(_joint, model))


def _half_precision(pictures: Tensor, training: TrainingSettings) -> torch.autocast:
    """bfloat16 where the CPU has instructions for it. Elsewhere it would be emulated, slowly."""
    features: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    native = features.get("avx512_bf16", False) or features.get("amx_bf16", False)
    return torch.autocast("cpu", enabled=training.bfloat16 and native and pictures.is_cpu)


def _batch(pictures: Tensor, training: TrainingSettings, random: Random) -> Tensor:
    """Random pictures, three quarters of them jittered."""
    batch = draw(pictures, training.batch, random)
    plain = len(batch) // 4
    return torch.cat([batch[:plain], augment.jitter(batch[plain:], training.jitter, random)])


def _decoding_loss(logits: Tensor, pictures: Tensor, codes: Tensor) -> Tensor:
    misfit = F.binary_cross_entropy_with_logits(logits.float(), pictures, reduction="sum")
    return (misfit + codes.square().sum() / 2) / len(pictures)


def _autoencoding(
    g: AutoencoderCouplings, pictures: Tensor, training: TrainingSettings
) -> AdamWSetup:
    def loss(random: Random) -> Tensor:
        batch = _batch(pictures, training, random)
        with _half_precision(pictures, training):
            codes = g.learnt_code(batch).float()
            logits = g.autoencoder.logits(codes + CODE_NOISE * normal_like(codes, random))
        return _decoding_loss(logits, batch, codes)

    return AdamWSetup(g.autoencoder.parameters(), loss, training.rate, WEIGHT_DECAY)


@torch.no_grad()
def _codes(g: AutoencoderCouplings, pictures: Tensor, jitter: float) -> Tensor:
    """The code of each picture, and of up to seven jittered copies."""
    views = min(8, max(1, FLOW_CODES // len(pictures))) if jitter else 1
    random = torch.Generator("cpu" if pictures.is_meta else pictures.device).manual_seed(0)
    return torch.cat(
        [
            g.learnt_code(augment.jitter(batch, jitter if view else 0, random))
            for view in range(views)
            for batch in pictures.split(256)
        ]
    )


def _normalising(flow: CodeFlow, codes: Tensor, training: TrainingSettings) -> AdamWSetup:
    """Maximum likelihood, which makes the codes standard normal."""

    def loss(random: Random) -> Tensor:
        batch = draw(codes, 4 * training.batch, random)
        noisy = batch + FLOW_NOISE * normal_like(batch, random)
        z, log_determinant = flow.with_log_determinant(noisy)
        return (z.square().sum(1) / 2 - log_determinant).mean()

    return AdamWSetup(flow.parameters(), loss, training.rate, WEIGHT_DECAY)


def _flow_matching(
    matrix: TimeMatrix, flow: CodeFlow, codes: Tensor, training: TrainingSettings
) -> AdamWSetup:
    """The velocity's error, |A_t z_t - z_1|^2 / (1 - t)^2, on the carriers."""

    def loss(random: Random) -> Tensor:
        batch = draw(codes, 1024, random)
        with torch.no_grad():
            end = flow(batch + FLOW_NOISE * normal_like(batch, random)).unflatten(0, (32, 32))
        noise = normal_like(end, random)
        times = uniform_like(end, random, 32)
        velocity = noise.lerp(end, times[:, None, None]) @ matrix.rates(times).mT
        return F.mse_loss(velocity, end - noise)

    in_time = [*matrix.features.parameters(), *matrix.diagonal.parameters(), matrix.full]
    return AdamWSetup(in_time, loss, 10 * training.rate)


def _joint(model: Generator, pictures: Tensor, training: TrainingSettings) -> AdamWSetup:
    """The paper's recipe: g and A_t together, by flow matching. Squared error replaces LPIPS."""

    def loss(random: Random) -> Tensor:
        batch = _batch(pictures, training, random)
        noise = model.initial_state(normal_like(batch.flatten(1), random))
        end = model.g(batch)
        times = uniform_like(end, random, len(end))
        predicted = model.matrix(noise.lerp(end, times[:, None]), times)
        # On its own, the first term shrinks g to nothing. The second is measured in pixels.
        shaken = end + CODE_NOISE * normal_like(end, random)
        decoded = model.g.inverse(torch.cat([predicted, shaken]))
        return F.mse_loss(predicted, end) + 8 * F.mse_loss(decoded, batch.repeat(2, 1, 1, 1))

    return AdamWSetup(model.parameters(), loss, training.rate)


def _projecting(
    model: IdempotentProjector, pictures: Tensor, training: TrainingSettings
) -> AdamWSetup:
    """Send damaged pictures to their originals, and clutter to the data."""
    g = model.g

    def loss(random: Random) -> Tensor:
        clean = _batch(pictures, training, random)
        inputs = [augment.damage(clean, random), augment.clutter(clean[::2], random)]
        with _half_precision(pictures, training):
            codes, strays = g.code(torch.cat(inputs)).split([len(part) for part in inputs])
            kept = model.spectrum() * codes
            logits = g.autoencoder.logits(kept + CODE_NOISE * normal_like(kept, random))
            # g^-1 writes (u - E(D(u))) / gain onto the carriers, where it shows as a fine pattern.
            written = (g.learnt_code(logits.detach().float().sigmoid()) - kept.detach()) / g.gain
        # Each stray is drawn to its nearest code. Each code also draws its nearest stray, so that
        # the strays do not all end in one place.
        distances = (strays[:, None] - kept.detach()).square().sum(2)
        return (
            _decoding_loss(logits, clean, codes)
            + written.square().sum(1).mean()
            + distances.amin(1).mean() / 2
            + distances.amin(0).mean()
            + RANK_PRICE * model.spectrum().sum()
        )

    return AdamWSetup(model.parameters(), loss, training.rate, WEIGHT_DECAY)


def _styling(model: Stylizer, pairs: Tensor, training: TrainingSettings) -> AdamWSetup:
    """Match every teacher on random windows. `pairs` is (N, 1 + styles, C, H, W), content first."""

    def loss(random: Random) -> Tensor:
        windows = augment.crops(pairs.flatten(1, 2), training.batch, STYLE_WINDOW, random)
        content, *targets = windows.split(model.channels, dim=1)
        z = model.g(content)
        styled = torch.cat([model.apply_matrix(z, matrix) for matrix in model.matrices])
        return F.mse_loss(model.g.inverse(styled), torch.cat(targets))

    return AdamWSetup(model.parameters(), loss, training.rate)
