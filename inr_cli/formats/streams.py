"""Sound files whose header has no length, or too short a one.

A recorder that crashed, or an encoder that wrote to a pipe, never went back to fill it in.
libsndfile stops where the header says, so it is shown a mended one. The file is not changed.
"""

import io
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inr_cli.formats.files import first_bytes

WRONG_LENGTH = "The header's length is missing or wrong; the file was read to its end."
_WAV_UNKNOWN_SIZES = (0xFFFFFFFF, 0x7FFFFFFF, 0x7FFFF000, 0x80000000)  # as written to a pipe
# MPEG audio, layer III. Other versions than 1 halve or quarter the rate.
_MP3_RATES = (44_100, 48_000, 32_000)
_MP3_KBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),  # version 1
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160),
}


@dataclass
class Stream:
    file: io.IOBase
    frames: int | None = None  # if the mended header does not give them; 0 if nothing does
    lead: int = 0  # frames of silence that the mending put first
    notes: list[str] = field(default_factory=list)


class _Patched(io.FileIO):
    """A file that reads as though it had `patch` at `offset`."""

    def __init__(self, path: Path, offset: int, patch: bytes) -> None:
        super().__init__(path)
        self.patch = dict(enumerate(patch, offset))

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        for position, byte in self.patch.items():
            if start <= position < start + count:
                memoryview(buffer)[position - start] = byte
        return count


def mended(path: Path) -> Stream:
    start = first_bytes(path)
    if start.startswith(b"fLaC"):
        # Nothing but decoding checks this count, so it is always hidden: 0 means unknown.
        frames = int.from_bytes(start[21:26]) % 2**36
        return Stream(_Patched(path, 21, bytes([start[21] & 0xF0, 0, 0, 0, 0])), frames)
    if start[:4] in (b"RIFF", b"RF64") and (stream := _wav(path, start[:4] == b"RF64")):
        return stream
    if (start.startswith(b"ID3") or _mp3_frame_bytes(start[:4])) and (stream := _mp3(path)):
        return stream
    return Stream(path.open("rb"))


def _wav(path: Path, is_rf64: bool) -> Stream | None:
    """The samples go on, if what follows them is neither a chunk, a tag nor padding."""
    end = path.stat().st_size
    with path.open("rb") as file:
        file.seek(12)
        while len(header := file.read(8)) == 8 and header[:4] != b"data":
            size = int.from_bytes(header[4:], "little")
            file.seek(size + size % 2, io.SEEK_CUR)
        first = file.tell()
        offset, width = (28, 8) if is_rf64 else (first - 4, 4)  # of the samples' size in bytes
        file.seek(offset)
        size = int.from_bytes(file.read(width), "little")
        if size in _WAV_UNKNOWN_SIZES:
            size = 0
        file.seek(min(first + size + size % 2, end))
        rest = file.read(1 << 20).lstrip(b"\0")
    is_chunk = re.match(rb"[ -~]{4}", rest) and int.from_bytes(rest[4:8], "little") <= end
    is_padding = len(rest) < 8 and (size > 0 or first >= end)
    if is_chunk or is_padding or rest.startswith((b"ID3", b"TAG", b"APETAGEX")):
        return None
    patch = min(end - first, 256**width - 1).to_bytes(width, "little")
    return Stream(_Patched(path, offset, patch), notes=[WRONG_LENGTH])


def _mp3_frame_bytes(header: bytes | bytearray) -> int:
    """The length of the layer III frame with these first four bytes, or 0 if there is none."""
    if len(header) < 4 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return 0
    version, kbits, rate = header[1] >> 3 & 3, header[2] >> 4, header[2] >> 2 & 3
    if version == 1 or kbits in (0, 15) or rate == 3:
        return 0
    hertz = _MP3_RATES[rate] // {3: 1, 2: 2, 0: 4}[version]
    padding = header[2] >> 1 & 1
    return _mp3_frame_samples(header) * 125 * _MP3_KBITS[version == 3][kbits] // hertz + padding


def _mp3_frame_samples(header: bytes | bytearray) -> int:
    return 1152 if header[1] & 0x08 else 576


def _mp3_frames(data: bytearray) -> list[int]:
    """Where each frame starts. Files that were joined have tags between their frames."""
    starts, position = [], 0
    while True:
        header = data[position : position + 10]
        if length := _mp3_frame_bytes(header):
            starts.append(position)
        elif header.startswith(b"ID3"):
            length = 10 + sum(byte << 7 * k for k, byte in enumerate(reversed(header[6:])))
        elif header.startswith(b"TAG"):
            length = 128
        else:
            return starts
        position += length


def _mp3(path: Path) -> Stream | None:
    data = bytearray(path.read_bytes())
    starts = _mp3_frames(data)
    if len(starts) < 2:
        return None
    first = starts[0]
    header = data[first : first + 4]
    tag = re.search(rb"(?s)(Xing|Info)\0\0\0.", data[first : first + 48])
    if tag and tag[0][-1] & 1:  # its flags say that a count follows
        count = slice(first + tag.end(), first + tag.end() + 4)  # of the frames after this one
        if int.from_bytes(data[count]) >= len(starts) - 2:
            return None
        data[count] = (len(starts) - 1).to_bytes(4)
        return Stream(io.BytesIO(data), notes=[WRONG_LENGTH])
    # Without that tag, the length is estimated from the first frame's bit rate. A silent frame
    # at the lowest rate makes the estimate too long, which does no harm.
    header[1] |= 1  # no checksum
    header[2] = 0x10 | header[2] & 0x0C
    data[first:first] = header.ljust(_mp3_frame_bytes(header), b"\0")
    samples = _mp3_frame_samples(header)
    return Stream(io.BytesIO(data), len(starts) * samples, lead=samples)
