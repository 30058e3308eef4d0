"""Reading and writing sound, always as (frames, channels) with full scale at ±1."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.arrays import require_finite, require_magnitude
from inr_cli.formats.files import decoding, write_bytes
from inr_cli.formats.kinds import identify, wrong_kind
from inr_cli.formats.streams import WRONG_LENGTH, Stream, mended

# The integer depth that holds each encoding's decoded samples. All others are kept as floats.
_BITS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_16": 16, "ULAW": 16, "ALAW": 16, "PCM_24": 24}
_BITS |= {"IMA_ADPCM": 16, "MS_ADPCM": 16, "GSM610": 16, "ALAC_16": 16, "ALAC_24": 24}
_MEDIA_FORMATS = "mov,mp4,m4a,aac,matroska,webm,avi,ogg"  # no playlists: those name other files
_UNKNOWN_LENGTH = 2**62
_CUT_OFF = "The file is cut off; the part that is there was read."
_CUT_OFF_LOG = r"(data|SSND) : \d+ \(should be|lacks an end-of-stream|Junk"
_BLOCK = 1 << 16  # frames
# Sound is fitted at its own level, so sums of its squares must have room in float32.
FAINTEST, LOUDEST = 1e-10, 1e16


@dataclass
class Recording:
    samples: np.ndarray
    rate: int
    bits: int | None = None  # None: floats
    notes: list[str] = field(default_factory=list)
    missing: np.ndarray | None = None  # like the samples; None: none is


class _Decoder(soundfile.SoundFile):
    def __init__(self, stream: Stream) -> None:
        # A descriptor is read without calls back into Python, which would swallow Ctrl-C.
        is_plain = isinstance(stream.file, io.BufferedReader)
        super().__init__(stream.file.fileno() if is_plain else stream.file, closefd=False)

    def seekable(self) -> bool:
        """Else soundfile seeks after each read: that upsets MP3, and fails at a stream's end."""
        return False


def audio_shape(
    path: Path, start: float = 0.0, duration: float | None = None
) -> tuple[int, int, int]:
    """Frames, channels and rate of the whole file, from the header where there is one to trust.

    The size limit applies to the part that `start` and `duration` select.
    """
    with decoding(path, "sound"), suppress(soundfile.LibsndfileError):
        stream = mended(path)
        with stream.file, _Decoder(stream) as file:
            if frames := _stated_frames(file, stream):
                _check_size(path, frames, file.channels, file.samplerate, start, duration)
                return frames, file.channels, file.samplerate
    recording = read_audio(path)
    return len(recording.samples), recording.samples.shape[1], recording.rate


def read_audio(
    path: Path, start: float = 0.0, duration: float | None = None, gaps: bool = False
) -> Recording:
    """`start` and `duration` are in seconds. With `gaps`, NaN is `missing`, and read as 0."""
    with decoding(path, "sound"):
        stream = mended(path)
        with stream.file:
            try:
                file = _Decoder(stream)
            except soundfile.LibsndfileError as error:
                recording = _read_other(path, error)
                first, count = _span(recording.rate, start, duration)
                if first >= len(recording.samples) > 0:
                    raise _starts_too_late(path, len(recording.samples) / recording.rate) from None
                recording.samples = recording.samples[first : first + count]
            else:
                with file:
                    recording = _read_sndfile(file, stream, path, start, duration)
    if len(recording.samples) == 0:
        raise InputError(f"{path} holds no samples, or its header gives none. Export it again.")
    if gaps and (missing := np.isnan(recording.samples)).any():
        recording.samples, recording.missing = np.where(missing, 0, recording.samples), missing
    require_finite(recording.samples, path)
    require_magnitude(recording.samples, path, FAINTEST, LOUDEST)
    return recording


def _stated_frames(file: Any, stream: Stream) -> int:
    """0 if the length is unknown."""
    frames = file.frames if stream.frames is None else stream.frames
    return frames if frames < _UNKNOWN_LENGTH else 0


def _span(rate: int, start: float, duration: float | None) -> tuple[int, int]:
    """The first frame, and the most to read."""
    count = math.inf if duration is None else max(1, duration * rate)
    return round(min(start * rate, _UNKNOWN_LENGTH)), round(min(count, _UNKNOWN_LENGTH))


def _check_size(
    path: Path, frames: int, channels: int, rate: int, start: float, duration: float | None
) -> None:
    first, count = _span(rate, start, duration)
    samples = min(frames - first, count) * channels
    limits.check(path, samples, limits.VALUES, "samples", "Use --duration.")


def _starts_too_late(path: Path, seconds: float) -> InputError:
    return InputError(f"{path} lasts {seconds:.3f} s. Give a --start below that.")


def _read_sndfile(
    file: Any, stream: Stream, path: Path, start: float, duration: float | None
) -> Recording:
    stated, rate = _stated_frames(file, stream), file.samplerate
    _check_size(path, stated, file.channels, rate, start, duration)
    first, count = _span(rate, start, duration)
    position = -stream.lead  # in frames
    if 0 < first < stated:
        position = file.seek(first + stream.lead) - stream.lead
    dtype = np.float64 if file.subtype in ("PCM_32", "DOUBLE") else np.float32
    blocks = [np.zeros((0, file.channels), dtype)]
    for block in _blocks(file, dtype):
        if position + len(block) > first:
            blocks.append(block[max(0, first - position) : first + count - position])
        position += len(block)
        _check_size(path, position, file.channels, rate, start, duration)
        if position >= first + count:
            break
    if first >= position > 0:
        raise _starts_too_late(path, position / rate)
    notes = list(stream.notes)
    missing = min(stated, first + count) - position
    slack = 0.01 * stated if file.format == "MP3" else 0  # an MP3's length can be an estimate
    if missing > slack or re.search(_CUT_OFF_LOG, file.extra_info):
        notes.append(_CUT_OFF)
    elif position > stated and file.format == "FLAC":
        notes.append(WRONG_LENGTH)
    return Recording(np.concatenate(blocks), rate, _BITS.get(file.subtype), notes)


def _blocks(file: Any, dtype: type) -> Iterator[np.ndarray]:
    """(frames, channels), up to the end or the first damage. The header may promise more."""
    while True:
        block: np.ndarray = np.full((_BLOCK, file.channels), np.nan, dtype)
        try:
            block = file.read(out=block)
        except soundfile.LibsndfileError:
            yield block[~np.isnan(block[:, 0])]
            return
        if len(block) == 0:
            return
        yield block


def _read_other(path: Path, error: Exception) -> Recording:
    kind = identify(path)
    if kind in ("aac", "video"):
        return _read_media(path)
    if kind == "wav":  # libsndfile has no 64-bit integers
        from scipy.io import wavfile

        limits.check(path, path.stat().st_size / 8, limits.VALUES, "samples", "Trim it.")
        rate, samples = wavfile.read(path)
        if samples.dtype.itemsize == 8 and samples.dtype.kind == "i":
            return Recording(samples.reshape(len(samples), -1) / 2.0**63, rate)
    if kind in ("wav", "sound"):
        raise ValueError(getattr(error, "error_string", error))
    raise wrong_kind(path, "sound", "Convert it, for example with 'ffmpeg -i INPUT out.wav'.")


def _read_media(path: Path) -> Recording:
    try:
        import av
    except ImportError:
        raise InputError(
            f"{path} is M4A, AAC or WebM, which needs the 'media' extra: pip install av. "
            "Or convert it with 'ffmpeg -i INPUT out.wav'."
        ) from None
    options = {"format_whitelist": _MEDIA_FORMATS}
    with path.open("rb") as file, av.open(file, "r", options=options) as container:
        if not container.streams.audio:
            raise InputError(f"{path} has no sound track. For video, use 'inrfit volume'.")
        stream, interleave = container.streams.audio[0], av.AudioResampler("flt")
        seconds = (container.duration or 0) / av.time_base
        limits.check(
            path, seconds * stream.rate * stream.channels, limits.VALUES, "samples", "Trim it."
        )
        frames = (part for frame in container.decode(stream) for part in interleave.resample(frame))
        samples = np.concatenate(
            [frame.to_ndarray().reshape(frame.samples, -1) for frame in frames]
        )
        if "mp4" in container.format.name and stream.duration and stream.time_base:
            samples = samples[: round(stream.duration * stream.time_base * stream.rate)]  # padding
        return Recording(samples, stream.rate)


def write_audio(path: Path, samples: np.ndarray, rate: int, bits: int | None) -> int:
    """Write WAV or FLAC, by the suffix. Returns the number of samples that had to be clipped."""
    suffix, clipped = path.suffix.lower(), 0
    if suffix not in (".wav", ".flac"):
        raise InputError(f"Cannot write sound as '{suffix}'. Name the file .wav, .flac or .npy.")
    bits = max(bits or 24, 16) if suffix == ".flac" else bits
    if bits:
        peak = 2 ** (bits - 1)
        levels = np.rint(samples * peak)
        clipped = int(((levels < -peak) | (levels >= peak)).sum())
        samples = levels.clip(-peak, peak - 1, out=levels).astype(np.int32) << (32 - bits)
    elif max(samples.max(initial=0), -samples.min(initial=0)) < FAINTEST:
        samples = np.zeros_like(samples)  # else `read_audio` would refuse the file
    floats = "DOUBLE" if samples.dtype == np.float64 else "FLOAT"
    subtype = {None: floats, 8: "PCM_U8"}.get(bits, f"PCM_{bits}")
    kind = "RF64" if suffix == ".wav" and samples.size >= 1e9 else suffix[1:].upper()
    buffer = io.BytesIO()
    try:
        soundfile.write(buffer, samples, rate, subtype, format=kind)
    except soundfile.LibsndfileError:
        raise InputError(
            f"{kind} cannot hold {samples.shape[1]} channel(s) at {rate} Hz. Name the file .npy."
        ) from None
    write_bytes(path, buffer.getbuffer())
    return clipped
