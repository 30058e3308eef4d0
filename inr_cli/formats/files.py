"""Opening and writing files safely, whatever they hold."""

import errno
import gzip
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from inr_cli.errors import InputError, InrError

PARTIAL = ".partial-"  # starts the name of a file that is still being written
DEFLATE_RATIO = 1032  # the most that one byte of it can stand for
_WORTH_COUNTING = 1 << 26  # bytes


def first_bytes(path: Path, count: int = 32) -> bytes:
    """The start of a file, which says what it is more reliably than its name does."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, and a file is needed here.")
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(
                f"{path} is a pipe or a device, and an input is read more than once. "
                "Save it to a file first."
            )
        with path.open("rb") as file:
            start = file.read(count)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the name and the folder.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not start:
        raise InputError(f"{path} is empty (0 bytes). Copy or export it again.")
    return start


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Decoders raise all sorts of errors for a damaged file. Reword them."""
    try:
        yield
    except (InrError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            raise MemoryError from error
        detail = (str(error).strip().splitlines() or [type(error).__name__])[0][:120].rstrip(".")
        raise InputError(
            f"{path} is damaged or cut off, and cannot be read as {kind} ({detail}). "
            "Copy or export it again."
        ) from error


def require_stored(declared: float, stored: float, ratio: float = 1) -> None:
    """Within `decoding`, and before anything is allocated: the file must have room for the bytes
    that its header declares. `ratio` is the most that its compression can achieve."""
    if declared > ratio * stored:
        raise ValueError(f"its header declares {declared:,.0f} bytes, and it has {stored:,.0f}")


def require_gzipped(declared: int, path: Path) -> None:
    """The same for a gzipped file. Its last four bytes are its length, if it is in one piece."""
    require_stored(declared, path.stat().st_size, DEFLATE_RATIO)
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        is_whole = int.from_bytes(file.read(4), "little") == declared % 2**32
    if declared > _WORTH_COUNTING and not is_whole:
        with gzip.open(path) as unpacked:
            require_stored(declared, unpacked.seek(0, os.SEEK_END))


def cannot_write(path: Path, error: OSError) -> InputError:
    return InputError(
        f"Cannot write {path}: {error.strerror or error}. "
        "Choose a folder that is writable and has room."
    )


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary name to write to. It becomes `path` only if the block completes."""
    temporary = path.with_name(f"{PARTIAL}{os.urandom(6).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))
