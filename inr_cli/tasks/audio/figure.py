"""The summary figure of a recording's fit: waveforms above, spectrograms below."""

import io
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soundfile

from inr_cli.figures import plots
from inr_cli.formats.audio import Recording, read_audio
from inr_cli.loop import Stage
from inr_cli.tasks.audio.gaps import Gaps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLUMNS = 600
_HEARD_SECONDS = 10
_EXCERPT = 300  # samples
_DYNAMIC_RANGE = 100  # dB


def _waveform(axes: "Axes", samples: np.ndarray, rate: int, title: str, colour: str) -> None:
    """A long signal is drawn as its envelope, over all channels."""
    if len(samples) <= 2 * _COLUMNS:
        axes.plot(np.arange(len(samples)) / rate, samples, color=colour, linewidth=0.8)
    else:
        starts = np.linspace(0, len(samples), _COLUMNS, endpoint=False).astype(int)
        low, high = np.minimum.reduceat(samples, starts), np.maximum.reduceat(samples, starts)
        axes.fill_between(starts / rate, low.min(1), high.max(1), color=colour, linewidth=0.4)
    axes.set(title=title, xlim=(0, len(samples) / rate), xlabel="seconds")
    plots.despine(axes)


def spectrogram(samples: np.ndarray) -> np.ndarray:
    """Decibels [frequencies, columns], of the channels' mean power."""
    size = min(1024, max(2, len(samples) // 4), len(samples))
    starts = np.unique(np.linspace(0, len(samples) - size, _COLUMNS).astype(int))
    window, index = np.hanning(size + 2)[1:-1], starts[:, None] + np.arange(size)
    spectra = (np.abs(np.fft.rfft(channel[index] * window)) ** 2 for channel in samples.T)
    power = np.asarray(sum(spectra)) / samples.shape[1] / (window.sum() / 2) ** 2
    return 10 * np.log10(power.T + 1e-30)


def draw(
    recording: Recording,
    estimate: np.ndarray,
    scores: dict[str, float],
    figure: "Figure",
    stages: list[Stage],
) -> None:
    figure.set_size_inches(13, 6)
    panels = figure.subplot_mosaic("abcz;defz", width_ratios=[1, 1, 1, 0.85])
    truth, rate = recording.samples, recording.rate
    signals = (truth, estimate, estimate - truth)
    quality = f", SNR {plots.decibels(scores['snr'])}" if "snr" in scores else ""
    titles = ("Input", f"Reconstruction{quality}", "Error" if recording.missing is None else "Fill")
    for key, samples, title in zip("abc", signals, titles, strict=True):
        _waveform(panels[key], samples, rate, title, plots.ORANGE if key == "c" else plots.BLUE)
    panels["a"].sharey(panels["b"])  # a fill may pass the input's peaks
    spectra = [spectrogram(samples) for samples in signals]
    extent = (0, len(truth) / rate, 0, rate / 2000)
    for key, spectrum, scale in zip("def", spectra, (spectra[0], *spectra[::2]), strict=True):
        top = scale.max()
        drawn = panels[key].imshow(
            spectrum,
            "magma",
            aspect="auto",
            vmin=top - _DYNAMIC_RANGE,
            vmax=top,
            origin="lower",
            extent=extent,
        )
        panels[key].set(xlabel="seconds", ylabel="kHz", title="Spectrogram (dB)")
        plots.colour_bar(panels[key], drawn)
    plots.convergence(panels["z"], stages)


def excerpts(recording: Recording, estimate: np.ndarray) -> dict[str, bytes]:
    """The start of the input, the fit and their difference, for listening. The difference is
    brought to the input's level, since it is mostly too faint to hear."""
    part = np.s_[: _HEARD_SECONDS * min(recording.rate, 48_000), :2]
    truth, fitted = recording.samples[part], estimate[part]
    peak, error = (float(np.abs(x).max()) or 1.0 for x in (truth, fitted - truth))
    louder = (
        f"Difference, {20 * np.log10(peak / error):+.0f} dB"
        if (fitted != truth).any()
        else "No difference"
    )
    sounds = {"Input": truth, "Fit": fitted, louder: (fitted - truth) * (peak / error)}
    files = {title: io.BytesIO() for title in sounds}
    for title, samples in sounds.items():
        audible = (samples / max(peak, 1)).clip(-1, 1)
        soundfile.write(files[title], audible, recording.rate, "PCM_16", format="WAV")
    return {title: file.getvalue() for title, file in files.items()}


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, Any]
) -> list[plots.Drawing]:
    """The same excerpt of each model, where they differ most from the truth or the input."""
    recording = read_audio(path, settings.start, settings.duration, gaps=True)
    gaps = Gaps.of(recording, path, settings)
    truth = gaps.truth if gaps and gaps.truth is not None else recording.samples
    renders = {title: model.render() for title, model in models.items()}
    error = np.sum([np.abs(values - truth) for values in renders.values()], axis=0)
    frame, channel = map(int, np.unravel_index(error.argmax(), error.shape))
    part = slice(max(0, frame - _EXCERPT // 2), frame + _EXCERPT // 2)

    def excerpt(title: str, values: np.ndarray, axes: "Axes") -> None:
        axes.plot(truth[part, channel], color=plots.GREY, linewidth=2, alpha=0.5)
        axes.plot(values[part, channel], color=plots.BLUE, linewidth=0.8)
        axes.set(title=title, xticks=[], yticks=[])

    return [partial(excerpt, *named) for named in {"input": truth, **renders}.items()]
