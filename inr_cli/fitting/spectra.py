"""Frequencies taken from the signal, so that nobody has to guess ω."""

import math

import torch
from torch import Tensor

from inr_cli.fields.model import Sinusoids

_OVERSAMPLING = 4
# It leaves a tone at the Nyquist frequency between the samples, so only a new attempt gets much.
_IMPULSE, _LATER_IMPULSE = 0.01, 0.2
_LOUDEST = 16  # standard deviations: an onset just outside a quiet window must not swamp it


def roughness(patches: Tensor) -> Tensor:
    """The RMS difference between neighbours in standardised patches [tiles, *shape].

    It is about the RMS frequency in radians a sample: 0.2 for a ramp, 2 for a checkerboard.
    """
    axes = [axis for axis in range(1, patches.ndim) if patches.shape[axis] > 1]
    steps = [patches.diff(dim=axis).square().flatten(1).mean(1) for axis in axes]
    return torch.stack(steps).mean(0).sqrt() if steps else patches.new_zeros(len(patches))


def directions(patches: Tensor) -> Tensor:
    """[tiles, axes]: the RMS difference along each axis, over that along all of them."""
    steps = [patches.diff(dim=axis).square().flatten(1) for axis in range(1, patches.ndim)]
    power = torch.stack([step.sum(1) / max(1, step.shape[1]) for step in steps], 1) + 1e-9
    return (power / power.mean(1, keepdim=True)).sqrt()


def sinusoids(wide: Tensor, weight: Tensor, count: int, attempt: Tensor) -> Sinusoids:
    """`count` terms A·sin(f·t + φ) whose sum is near each window of weights [windows, n].

    `wide` holds each window with some samples on both sides. t is in samples from its middle, and
    f stays below the Nyquist frequency, π.
    """
    t, n = (
        torch.arange(wide.shape[1], device=wide.device) - (wide.shape[1] - 1) / 2,
        weight.shape[1],
    )
    context = (wide.shape[1] - n) // 2
    if count >= 0.55 * n:
        # Enough for a tight frame of period 2·count, in which plain projections sum to the signal.
        # Fading the surroundings out, where a cut would ring, keeps it right between the samples.
        fade = ((t.abs() - (n - 1) / 2) / (min(context, count - n / 2) + 1)).clamp(0, 1)
        y = wide.clamp(-_LOUDEST, _LOUDEST) * (fade * math.pi / 2).cos().square()
        # A sinusoid of no amplitude has no gradient by its phase. An impulse at the end of the
        # period, outside the window, gives each a little.
        impulse = torch.where(attempt[:, None] > 0, _LATER_IMPULSE, _IMPULSE)
        y = y + impulse * ((t - min(count, (len(t) - 1) / 2) + 0.25).abs() <= 0.5)
        grid = (torch.arange(count, device=y.device) + 0.5) * (math.pi / count)
        frequency, angle = grid.expand(len(y), -1), t[:, None] * grid
        sine, cosine = y @ angle.sin() / count, y @ angle.cos() / count
    else:
        inner = slice(context, context + n)
        frequency, sine, cosine = _pursue(wide[:, inner], weight, t[inner], count)
    amplitude, order = torch.hypot(sine, cosine).sort(dim=1, descending=True, stable=True)
    return frequency.gather(1, order), torch.atan2(cosine, sine).gather(1, order), amplitude


def _pursue(y: Tensor, weight: Tensor, t: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Matching pursuit: take the highest peak of the residual's spectrum, subtract it, repeat."""
    size = 1 << math.ceil(math.log2(_OVERSAMPLING * y.shape[1]))
    found = []
    for _ in range(count):
        spectrum = torch.fft.rfft(y * weight, size)[:, 1:-1]
        peak = torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag).argmax(1)
        frequency = (peak + 1) * (2 * math.pi / size)
        angle = frequency[:, None] * t
        basis = torch.stack([angle.sin(), angle.cos()], 1)  # orthogonal, as t is symmetric
        weighted = basis * weight[:, None]
        amounts = (weighted * y[:, None]).sum(2) / ((weighted * basis).sum(2) + 0.01 * len(t))
        y = y - (amounts[:, :, None] * basis).sum(1)
        found.append(torch.cat([frequency[:, None], amounts], 1))
    frequency, sine, cosine = torch.stack(found, 2).unbind(1)
    return frequency, sine, cosine


def top_frequency(planes: Tensor) -> Tensor:
    """For each axis of planes [channels, *shape], the frequency in radians a sample below which
    lies nearly all the energy of the signal's slope. A single network's first layer reaches it."""
    tops = []
    for axis in range(1, planes.ndim):
        slope = planes.diff(dim=axis).movedim(axis, -1)
        length = min(slope.shape[-1], 1024)
        if length < 4:
            tops.append(planes.new_full((), math.pi / 2))
            continue
        segments = slope.unfold(-1, length, length).reshape(-1, length)
        segments = segments[:: 1 + len(segments) // 4096]
        window = torch.hann_window(length, device=planes.device)
        energy = torch.fft.rfft(segments * window).abs().square().sum(0).cumsum(0)
        tops.append(math.pi * ((energy < 0.9 * energy[-1]).sum() + 1) / len(energy))
    return torch.stack(tops)
