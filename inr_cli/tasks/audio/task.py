"""What `inrfit audio` takes and writes."""

from pathlib import Path

from pydantic import Field

from inr_cli.fitting.settings import TIGHT_BUDGET, MaskedSettings
from inr_cli.settings import NonNegative, Positive
from inr_cli.tasks.base import CompareRules, Task

_LONGEST = 10**9  # seconds
_SUFFIXES = ".wav .flac .ogg .oga .opus .mp3 .aif .aiff .au .caf .m4a .aac .webm"


class AudioSettings(MaskedSettings):
    target_snr: float | None = Field(None, gt=0, le=400)  # in dB; the first target met stops
    start: NonNegative = Field(0.0, le=_LONGEST)  # skip this many seconds
    duration: Positive | None = Field(None, le=_LONGEST)


def count_values(path: Path, settings: AudioSettings) -> int:
    from inr_cli.formats.audio import audio_shape

    frames, channels, rate = audio_shape(path, settings.start, settings.duration)
    return channels * round(
        min(frames - settings.start * rate, (settings.duration or frames) * rate)
    )


TASK = Task(
    AudioSettings,
    job="inr_cli.tasks.audio.job:AudioJob",
    model="inr_cli.tasks.audio.model:AudioModel",
    outputs=lambda _: ["reconstruction.wav"],
    suffixes=tuple(_SUFFIXES.split()),
    headline=("snr", "psnr"),
    comparison=CompareRules("inr_cli.tasks.audio.figure:compared", TIGHT_BUDGET),
    count_values=count_values,
    array_suffix=".wav",
    signal="inr_cli.tasks.audio.job:read_values",
    checkpoint=4,
    targets=("target_psnr", "target_snr"),
)
