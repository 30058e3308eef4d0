"""Reading and writing sound, always as (frames, channels) with full scale at ±1."""

import io
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from inr_cli.errors import InputError
from inr_cli.formats import limits
from inr_cli.formats.arrays import require_finite
from inr_cli.formats.files import decoding, first_bytes, write_bytes

# The integer depth that holds each encoding's decoded samples. All others are kept as floats.
_BITS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_16": 16, "ULAW": 16, "ALAW": 16, "PCM_24": 24}
_BITS |= {"IMA_ADPCM": 16, "MS_ADPCM": 16, "GSM610": 16, "ALAC_16": 16, "ALAC_24": 24}
_SOUND_MAGICS = (b"RIFF", b"RIFX", b"RF64", b"fLaC", b"OggS", b"FORM", b"ID3")
_MEDIA_FORMATS = "mov,mp4,m4a,aac,matroska,webm"  # no playlists: those name other files
_UNKNOWN_LENGTH = 2**62
_CUT_OFF = "The file is cut off; the part that is there was read."


@dataclass
class Recording:
    samples: np.ndarray
    rate: int
    bits: int | None = None  # None: floats
    notes: list[str] = field(default_factory=list)


def audio_shape(path: Path) -> tuple[int, int, int]:
    """Frames, channels and rate, from the header where there is one to trust."""
    first_bytes(path)
    try:
        info = soundfile.info(str(path))
        if info.frames < _UNKNOWN_LENGTH:
            return info.frames, info.channels, info.samplerate
    except (soundfile.LibsndfileError, UnicodeError):
        pass
    recording = read_audio(path)
    return len(recording.samples), recording.samples.shape[1], recording.rate


def read_audio(path: Path, start: float = 0.0, duration: float | None = None) -> Recording:
    """`start` and `duration` are in seconds."""
    magic = first_bytes(path)
    with decoding(path, "sound"), path.open("rb") as stream:
        try:
            file = soundfile.SoundFile(stream.fileno(), closefd=False)
        except soundfile.LibsndfileError as error:
            recording = _read_other(path, magic, error)
            frames, channels = recording.samples.shape
            first, count = _span(path, frames, channels, recording.rate, start, duration)
            recording.samples = recording.samples[first : first + count]
        else:
            with file:
                recording = _read_sndfile(file, path, start, duration)
    if len(recording.samples) == 0:
        raise InputError(f"{path} holds no samples. Export it again.")
    require_finite(recording.samples, path)
    return recording


def _span(
    path: Path, frames: int, channels: int, rate: int, start: float, duration: float | None
) -> tuple[int, int]:
    first = round(start * rate)
    if first and first >= frames:
        raise InputError(f"{path} lasts {frames / rate:.3f} s. Give a --start below that.")
    count = min(frames - first, frames if duration is None else max(1, round(duration * rate)))
    if count < _UNKNOWN_LENGTH:
        limits.check(path, count * channels, limits.VALUES, "samples", "Use --duration.")
    return first, min(count, limits.VALUES // channels)


def _read_sndfile(file: Any, path: Path, start: float, duration: float | None) -> Recording:
    first, count = _span(path, file.frames, file.channels, file.samplerate, start, duration)
    dtype = np.float64 if file.subtype in ("PCM_32", "DOUBLE") else np.float32
    if first:
        file.seek(first)
    blocks, left = [np.zeros((0, file.channels), dtype)], count
    while left:  # in blocks, because the header may promise more than there is
        try:
            # MP3 in one call: libsndfile seeks after each, which upsets that decoder.
            size = left if file.format == "MP3" else min(left, 4096)
            blocks.append(file.read(size, dtype=dtype.__name__, always_2d=True))
        except soundfile.LibsndfileError:
            if left == count:
                raise
            break
        if len(blocks[-1]) == 0:
            break
        left -= len(blocks[-1])
    recording = Recording(np.concatenate(blocks), file.samplerate, _BITS.get(file.subtype))
    short = left > (0.01 * count if file.format == "MP3" else 0)  # an MP3's length is an estimate
    if short or re.search(
        r"(data|SSND) : \d+ \(should be|lacks an end-of-stream|Junk", file.extra_info
    ):
        recording.notes.append(_CUT_OFF)
    return recording


def _read_other(path: Path, magic: bytes, error: Exception) -> Recording:
    if magic[4:8] == b"ftyp" or magic.startswith((b"\xff\xf1", b"\xff\xf9", b"\x1aE\xdf\xa3")):
        return _read_media(path)
    if magic[8:12] == b"WAVE":  # libsndfile has no 64-bit integers
        from scipy.io import wavfile

        rate, samples = wavfile.read(path)
        if samples.dtype.itemsize == 8 and samples.dtype.kind == "i":
            return Recording(samples.reshape(len(samples), -1) / 2.0**63, rate)
    if magic.startswith(_SOUND_MAGICS) and magic[8:12] != b"WEBP":
        raise ValueError(getattr(error, "error_string", error))
    raise InputError(
        f"{path} is not sound in a supported format. Convert it, for example with "
        "'ffmpeg -i INPUT out.wav'; for a picture, use 'inrfit image'."
    )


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
            raise InputError(f"{path} has no sound track. For a picture, use 'inrfit image'.")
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
    subtype = {None: "FLOAT", 8: "PCM_U8"}.get(bits, f"PCM_{bits}")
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
