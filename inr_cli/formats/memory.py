"""An array as a file that is never on a disk. Every reader then treats the two alike."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from inr_cli.errors import InputError

_SOUND_TYPES = {"int16": "PCM_16", "int32": "PCM_32", "float32": "FLOAT", "float64": "DOUBLE"}
_MOST_CHANNELS = 256


class MemoryFile(type(Path())):  # type: ignore[misc]
    """A path that gives `content` to whoever opens it."""

    content = b""

    def open(self, *_: Any, **__: Any) -> io.BytesIO:
        return io.BytesIO(self.content)

    def stat(self, **_: Any) -> os.stat_result:
        return os.stat_result((0o100444, 0, 0, 1, 0, 0, len(self.content), 0, 0, 0))

    def is_dir(self, **_: Any) -> bool:
        return False


def _as_array(values: Any, complex_too: bool) -> np.ndarray:
    if hasattr(values, "detach"):  # a torch tensor
        values = values.detach().cpu().resolve_conj()
        values = values.float() if str(values.dtype) == "torch.bfloat16" else values
    elif not hasattr(values, "__array__"):
        raise InputError(
            f"The input is a {type(values).__name__}. Give a path, an array or a tensor."
        )
    if np.ma.is_masked(values):
        raise InputError("The array has masked values. Give floats, with NaN in their place.")
    array = np.asarray(values)
    if array.dtype.kind not in ("biufc" if complex_too else "biuf"):
        raise InputError(f"The array has the dtype {array.dtype}. Give integers or real floats.")
    return array


def _wav(samples: np.ndarray, rate: Any, file: io.BytesIO) -> None:
    import soundfile

    if not (isinstance(rate, int | float | np.number) and 1 <= rate < 2**31 and rate == int(rate)):
        raise InputError(f"Sound needs rate=, a whole number of samples per second, not {rate!r}.")
    if samples.ndim not in (1, 2) or (
        samples.ndim == 2 and not 0 < samples.shape[1] <= _MOST_CHANNELS
    ):
        raise InputError(
            f"The sound has shape {samples.shape}. Give (frames,) or (frames, channels)."
        )
    samples = samples.astype(np.float32) if samples.dtype == np.float16 else samples
    if samples.dtype.name not in _SOUND_TYPES:
        raise InputError(f"The sound has the dtype {samples.dtype}. Give floats, int16 or int32.")
    native = samples.astype(samples.dtype.name, copy=False)
    soundfile.write(file, native, int(rate), _SOUND_TYPES[samples.dtype.name], format="W64")


def as_file(values: Any, suffix: str, rate: Any = None, complex_too: bool = False) -> Path:
    """`suffix` is .npy, or .wav for sound at `rate`."""
    array, buffer = _as_array(values, complex_too), io.BytesIO()
    if suffix == ".wav":
        _wav(array, rate, buffer)
    elif rate is not None:
        raise InputError("rate= is only for sound.")
    else:
        np.save(buffer, array)
    return holding(f"array{suffix}", buffer.getvalue())


def as_setting(values: Any, key: str, sound: bool) -> Path:
    """In place of the file that the setting `key` names. Sound's integers have a full scale."""
    array = _as_array(np.array(values) if isinstance(values, Sequence) else values, True)
    if sound and key == "truth" and array.dtype.kind == "i":
        array = array / -float(np.iinfo(array.dtype).min)
    return holding(f"{key}-array.npy", as_file(array, ".npy", complex_too=True).read_bytes())


def holding(name: str, content: bytes) -> Path:
    path = MemoryFile(name)
    path.content = content
    return path
