"""Video, as 8-bit RGB or grey frames."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError, needs_extra
from inr_cli.formats import limits
from inr_cli.formats.files import atomic
from inr_cli.formats.grid import Geometry, Volume

# A playlist would open other files, so only these containers are tried.
_CONTAINERS = "mov,mp4,matroska,webm,avi,mpeg,mpegts,ogg,flv,asf,gif,apng,yuv4mpegpipe"
_CODECS = {".mp4": "libx264", ".mov": "libx264", ".mkv": "libx264", ".webm": "libvpx-vp9"}
SUFFIXES = tuple(_CODECS)  # that `write` knows
_UNEVEN = 0.25  # of the usual gap between frames
_BT601, _LIMITED_RANGE = 6, 1  # FFmpeg's codes for the conversion that it makes by default
_REMEDY = "Shorten or shrink it, as with 'ffmpeg -i INPUT -t 10 -vf scale=640:-2 out.mp4'."


def is_video(start: bytes) -> bool:
    magics = (b"\x1aE\xdf\xa3", b"OggS", b"FLV", b"GIF8", b"YUV4MPEG", b"\0\0\1\xba", b"0&\xb2u")
    boxed = start[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free")
    stream = start[:1] == start[188:189] == start[376:377] == b"G"  # MPEG-TS has a byte in 188
    return boxed or stream or start.startswith(magics) or start[8:12] == b"AVI "


def read(path: Path) -> Volume:
    av = needs_extra("av", "media", f"{path} is video")
    options = {"format_whitelist": _CONTAINERS}
    with path.open("rb") as file, av.open(file, "r", options=options) as container:
        if not container.streams.video:
            raise InputError(f"{path} has no pictures. For sound, use 'inrfit audio'.")
        stream = container.streams.video[0]
        frames, times, turns = _decode(path, container, stream)
        rate = float(stream.average_rate or stream.guessed_rate or 25)
        aspect = float(stream.sample_aspect_ratio or 1) ** (-1 if turns % 2 else 1)
        notes = ["The sound track was left out."] if container.streams.audio else []
        if len(frames) < stream.frames - 1 and stream.frames - len(frames) > 0.02 * stream.frames:
            notes.append(f"Only {len(frames):,} of its {stream.frames:,} frames could be read.")
    gaps = np.diff(times) if None not in times else np.zeros(0)
    if len(gaps) and gaps.mean() > 0:
        rate = rate if abs(rate * gaps.mean() - 1) < 0.01 else 1 / gaps.mean()
        if np.ptp(gaps) > _UNEVEN * np.median(gaps):
            notes.append(f"Its frame rate varies. The frames were spaced at the mean, {rate:.4g}.")
    array = np.empty((len(frames), *frames[0].shape), np.uint8)
    for index in reversed(range(len(frames))):  # `np.stack` would hold them twice
        array[index] = frames.pop()
    geometry = Geometry(
        format="video",
        axes=("t", "y", "x"),
        spacing=(1 / rate, 1, aspect),
        units=("s", "", ""),
        colour=array.ndim == 4,
    )
    return Volume(np.rot90(array, turns, (1, 2)), geometry, notes)


def _decode(path: Path, container: Any, stream: Any) -> tuple[list[np.ndarray], list[Any], int]:
    """The frames, their times, and the quarter turns that set them upright."""
    grey = stream.format is not None and stream.format.name.startswith("gray")
    size = {"width": stream.width, "height": stream.height, "format": "gray" if grey else "rgb24"}
    each = stream.width * stream.height * (1 if grey else 3)
    limits.check(path, stream.frames * each, limits.VALUES, "values", _REMEDY)
    frames, times, turns = [], [], 0
    for frame in container.decode(stream):
        frames.append(frame.to_ndarray(**size))
        times.append(frame.time)
        turns = round(getattr(frame, "rotation", 0) / 90)
        limits.check(path, len(frames) * each, limits.VALUES, "values or more", _REMEDY)
    if not frames:
        raise ValueError("it has no frames")
    return frames, times, turns


def write(path: Path, frames: np.ndarray, rate: float, aspect: float = 1.0) -> None:
    """8-bit frames (T, H, W) or (T, H, W, 3), at a quality that shows no loss."""
    av = needs_extra("av", "media", f"{path} is video")
    suffix, (height, width) = path.suffix.lower(), frames.shape[1:3]
    kind = "matroska" if suffix == ".mkv" else suffix[1:]
    with atomic(path) as temporary, temporary.open("wb") as file, av.open(file, "w", kind) as out:
        stream = out.add_stream(_CODECS[suffix], Fraction(rate).limit_denominator(1001))
        stream.width, stream.height, stream.options = width, height, {"crf": "12"}
        # Every player takes 4:2:0, but that needs even sides.
        stream.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        codec = stream.codec_context
        codec.colorspace, codec.color_range = _BT601, _LIMITED_RANGE
        codec.sample_aspect_ratio = Fraction(aspect).limit_denominator(1000)
        for pixels in frames:
            layout = "gray" if pixels.ndim == 2 else "rgb24"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), layout)
            out.mux(stream.encode(frame))
        out.mux(stream.encode())
