"""Video, as RGB or grey frames in the levels of its own depth."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError, needs_extra
from inr_cli.formats import limits
from inr_cli.formats.files import atomic, require_stored
from inr_cli.formats.grid import Decode, Geometry, Volume

# A playlist would open other files, so only these containers are tried.
_CONTAINERS = "mov,mp4,matroska,webm,avi,mpeg,mpegts,ogg,flv,asf,gif,apng,yuv4mpegpipe"
# Each suffix's codec, and the most bits that it is given.
_CODECS = {
    ".mp4": ("libx264", 10),
    ".mov": ("libx264", 10),
    ".webm": ("libvpx-vp9", 8),
    ".mkv": ("ffv1", 16),
}
SUFFIXES = tuple(_CODECS)  # that `write` knows
_DEPTHS = (8, 9, 10, 12, 14, 16)  # that FFmpeg has planes for
_FASTEST = 240  # frames a second
_UNEVEN = 0.25  # of the usual gap between frames
# FFmpeg's codes. Of its matrices from RGB to YUV, these are the ones that it can also apply.
_MATRICES = (1, 4, 5, 6, 7, 9)
_RGB, _UNSPECIFIED, _BT601 = 0, 2, 6
_LIMITED_RANGE, _FULL_RANGE = 1, 2
_HDR_METADATA = ("MASTERING_DISPLAY_METADATA", "DYNAMIC_HDR_PLUS", "DOVI_METADATA")
_REMEDY = "Shorten or shrink it, as with 'ffmpeg -i INPUT -t 10 -vf scale=640:-2 out.mp4'."


def depth(geometry: Geometry) -> int | None:
    """The bits of the source's levels, if that was a video."""
    return geometry.header.get("video", {}).get("bits")


def own_suffix(geometry: Geometry) -> str:
    return ".mkv" if (depth(geometry) or 8) > _CODECS[".mp4"][1] else ".mp4"


@contextmanager
def opened(path: Path) -> Iterator[Decode]:
    av = needs_extra("av", "media", f"{path} is video")
    options = {"format_whitelist": _CONTAINERS}
    with path.open("rb") as file, av.open(file, "r", options=options) as container:
        if not container.streams.video:
            raise InputError(f"{path} has no pictures. For sound, use 'inrfit audio'.")
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise InputError(f"{path} has a codec that FFmpeg cannot decode. Export it as H.264.")
        seconds = (container.duration or 0) / av.time_base
        # Matroska has no count. For frames that come unevenly, its rate is that of its clock.
        rate = stream.average_rate or 0
        frames = stream.frames or int(seconds * rate * (rate <= _FASTEST))
        grey = stream.format is not None and _is_grey(stream.format)
        values = frames * stream.width * stream.height * (1 if grey else 3)
        limits.check(path, values, limits.VALUES, "values", _REMEDY)
        if stream.codec_context.name == "rawvideo":
            frame_bytes = stream.width * stream.height * stream.format.bits_per_pixel // 8
            require_stored(frame_bytes, path.stat().st_size)
        yield lambda: _decode(path, container)


def _is_grey(layout: Any) -> bool:
    return layout.name.startswith(("gray", "ya", "mono"))


def _layout(grey: bool, bits: int) -> str:
    if bits == 8:
        return "gray" if grey else "rgb24"
    return f"gray{bits}le" if grey else f"gbrp{bits}le"  # PyAV gives these planes as RGB


def _decode(path: Path, container: Any) -> Volume:
    frames: list[np.ndarray] = []
    stream, times, notes = container.streams.video[0], [], []
    for frame in container.decode(stream):
        if not frames:
            first, found = frame, max(part.bits for part in frame.format.components)
            bits = next((n for n in _DEPTHS if n >= found or frame.format.is_bayer), 16)
            layout = _layout(_is_grey(frame.format), bits)
            if frame.colorspace not in (*_MATRICES, _RGB, _UNSPECIFIED):
                raise InputError(
                    f"{path} has the colour matrix {int(frame.colorspace)} of ITU-T H.273, which "
                    "is not supported. Convert it to BT.709 or BT.2020."
                )
        if (frame.width, frame.height) != (first.width, first.height):
            notes = ["Its frames differ in size, and were scaled to that of the first."]
        frames.append(frame.to_ndarray(width=first.width, height=first.height, format=layout))
        times.append(frame.time)
        limits.check(path, len(frames) * frames[0].size, limits.VALUES, "values or more", _REMEDY)
    if not frames:
        raise ValueError("it has no frames")
    notes += _left_out(container, first) + _cut_off(container, times)
    array = np.empty((len(frames), *frames[0].shape), frames[0].dtype)
    for index in reversed(range(len(frames))):  # `np.stack` would hold them twice
        array[index] = frames.pop()
    array, turned = _displayed(array, first, notes)
    aspect = float(stream.sample_aspect_ratio or 1)
    is_rgb = first.format.is_rgb or first.format.has_palette
    tags = {"bits": bits, "matrix": _RGB if is_rgb else int(first.colorspace)}
    tags |= {"primaries": int(first.color_primaries), "transfer": int(first.color_trc)}
    geometry = Geometry(
        format="video",
        axes=("t", "y", "x"),
        spacing=(1 / _rate(stream, times, notes), 1, 1 / aspect if turned else aspect),
        units=("s", "", ""),
        colour=array.ndim == 4,
        header={"video": tags},
    )
    return Volume(array, geometry, notes)


def _cut_off(container: Any, times: list[Any]) -> list[str]:
    promised, seconds = container.streams.video[0].frames, (container.duration or 0) / 1e6
    if promised - len(times) > max(1, 0.02 * promised):
        return [f"Only {len(times):,} of its {promised:,} frames could be read."]
    if promised or container.streams.audio or None in times or len(times) < 2:
        return []
    found = times[-1] - times[0] + np.diff(times).max()
    return (
        [f"Only {found:.3g} of its {seconds:.3g} s could be read."]
        if found < 0.95 * seconds
        else []
    )


def _left_out(container: Any, frame: Any) -> list[str]:
    has_alpha = any(part.is_alpha for part in frame.format.components)
    is_transparent = has_alpha and frame.to_ndarray(format="rgba")[..., 3].min() < 255
    is_mastered = any(frame.side_data.get(name) is not None for name in _HDR_METADATA)
    parts = {
        "The sound track was left out.": container.streams.audio,
        "Only its first video track was read.": len(container.streams.video) > 1,
        "Its transparency was left out.": is_transparent,
        "It is interlaced, and each frame's two fields were read as one.": frame.interlaced_frame,
        "Its HDR mastering metadata is not kept.": is_mastered,
    }
    return [note for note, applies in parts.items() if applies]


def _displayed(frames: np.ndarray, first: Any, notes: list[str]) -> tuple[np.ndarray, bool]:
    """As a player shows them, and whether rows became columns. The display matrix takes the
    pixel (x, y) to (a·x + c·y, b·x + d·y)."""
    matrix = first.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return frames, False
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    if min(abs(a), abs(b)) > 0.01 * max(abs(a), abs(b)):
        notes.append("It is shown at a slant, and was turned by the nearest right angle only.")
    turned = abs(b) > abs(a)
    across, down = (c, b) if turned else (a, d)
    frames = frames.swapaxes(1, 2) if turned else frames
    return frames[:, :: -1 if down < 0 else 1, :: -1 if across < 0 else 1], turned


def _rate(stream: Any, times: list[Any], notes: list[str]) -> float:
    rate = float(stream.average_rate or stream.guessed_rate or 25)
    gaps = np.diff(times) if None not in times else np.zeros(0)
    if len(gaps) and gaps.mean() > 0:
        rounding = float(stream.time_base) / gaps.sum()  # Matroska's times are whole milliseconds
        rate = rate if abs(rate * gaps.mean() - 1) < 0.01 + min(rounding, 0.05) else 1 / gaps.mean()
        if np.ptp(gaps) > _UNEVEN * np.median(gaps):
            notes.append(f"Its frame rate varies. The frames were spaced at the mean, {rate:.4g}.")
    return rate


def write(path: Path, volume: Volume) -> list[str]:
    """Levels of three axes, in grey or RGB, with the source's depth or else 8 bits. Matroska is
    lossless, and the others have a quality that shows no loss."""
    av, geometry = needs_extra("av", "media", f"{path} is video"), volume.geometry
    time = geometry.axes.index("t") if "t" in geometry.axes else 0
    frames, suffix = np.moveaxis(volume.values, time, 0), path.suffix.lower()
    (name, most), bits = _CODECS[suffix], depth(geometry) or 8
    down, across = np.delete(geometry.spacing, time)
    layout, kind = (
        _layout(frames.shape[3] == 1, bits),
        "matroska" if suffix == ".mkv" else suffix[1:],
    )
    with atomic(path) as temporary, temporary.open("wb") as file, av.open(file, "w", kind) as out:
        stream = out.add_stream(name, Fraction(geometry.rate or 25).limit_denominator(100_000))
        stream.height, stream.width = frames.shape[1:3]
        codec = stream.codec_context
        codec.sample_aspect_ratio = Fraction(across / down).limit_denominator(1000)
        conversion = _set_colours(codec, layout, min(bits, most), geometry.header.get("video", {}))
        for pixels in frames:
            levels = np.ascontiguousarray(pixels.clip(0, 2**bits - 1))
            frame = av.VideoFrame.from_ndarray(
                levels.squeeze(2) if "gray" in layout else levels, layout
            )
            out.mux(stream.encode(frame.reformat(format=codec.pix_fmt, **conversion)))
        out.mux(stream.encode())
    notes = [f"{path.name} holds {most} of the {bits} bits; .mkv holds all."] * (bits > most)
    return notes + geometry.unkept(
        path.name, "inverted", *["spacing"] * (geometry.format == "video")
    )


def _set_colours(codec: Any, layout: str, bits: int, tags: dict[str, int]) -> dict[str, int]:
    """Returns the options with which a frame is converted."""
    codec.color_primaries = tags.get("primaries", _UNSPECIFIED)
    codec.color_trc = tags.get("transfer", _UNSPECIFIED)
    if codec.name == "ffv1":
        codec.pix_fmt, codec.color_range = layout.replace("rgb24", "bgr0"), _FULL_RANGE
        return {}
    # Every player takes 4:2:0, but that needs even sides.
    chroma = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
    codec.pix_fmt, codec.options = chroma + "10le" * (bits > 8), {"crf": "12"}
    matrix = tags["matrix"] if tags.get("matrix") in _MATRICES else _BT601
    # An untagged source was read as BT.601. Left untagged, it plays as it did.
    codec.colorspace = _UNSPECIFIED if tags.get("matrix") == _UNSPECIFIED else matrix
    codec.color_range = _LIMITED_RANGE
    return {
        "dst_colorspace": min(matrix, 5) if matrix == _BT601 else matrix,
        "src_color_range": _FULL_RANGE,
        "dst_color_range": _LIMITED_RANGE,
    }
