"""The arrays of an HDF5 file, and of the files in or under its folder that it points to.

HDF5 itself would follow a link to any file, and give zeros for a source that is absent. So every
link, virtual source and storage is checked here before it is read.
"""

import math
import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from inr_cli.errors import InputError, needs_extra, unknown
from inr_cli.formats import limits
from inr_cli.formats.files import first_bytes

_DEEPEST = 8  # links or sources, one behind the other


def as_text(attribute: Any) -> str:
    """HDF5 has text as strings or bytes, alone or in an array."""
    items = np.ravel(attribute)
    text = items[0] if len(items) else ""
    return (text.decode(errors="replace") if isinstance(text, bytes) else str(text)).strip()


class Contents:
    """Every dataset under each of its names. Those of numbers are `arrays`."""

    def __init__(self, path: Path, closing: ExitStack) -> None:
        self.path, self._closing = path, closing
        self.files: dict[Path, h5py.File] = {}  # all that were opened, by their resolved paths
        self.datasets: dict[str, h5py.Dataset] = {}
        self.broken: dict[str, InputError] = {}  # links that cannot be followed
        self.notes: list[str] = []
        self._walk(self._open(path), "", ())
        self.arrays = {
            name: each
            for name, each in self.datasets.items()
            if each.shape is not None and each.dtype.kind in "iuf"
        }

    def _open(self, path: Path) -> h5py.File:
        if path.resolve() not in self.files:
            self.files[path.resolve()] = self._closing.enter_context(h5py.File(path, "r"))
        return self.files[path.resolve()]

    def _walk(self, group: h5py.Group, prefix: str, above: tuple[h5py.Group, ...]) -> None:
        for name in group:
            try:
                item = self._follow(group, name, 0)
            except InputError as error:
                self.broken[prefix + name] = error
                continue
            if isinstance(item, h5py.Dataset):
                self.datasets[prefix + name] = item
            elif isinstance(item, h5py.Group) and item not in (*above, group):
                self._walk(item, f"{prefix}{name}/", (*above, group))
            limits.check(self.path, len(self.datasets), limits.DATASETS, "datasets", "Save one.")

    def _follow(self, item: Any, path: str, depth: int) -> Any:
        """What `path` names from the group `item`, one link at a time."""
        item = item.file if path.startswith("/") else item
        for name in posixpath.normpath(path).strip("/").split("/"):
            if name in ("", "."):
                continue
            link = item.get(name, getlink=True) if isinstance(item, h5py.Group) else None
            if link is None or depth > _DEEPEST:
                raise InputError(
                    f"{self.path} links to '{path}' in {item.file.filename}, which is missing. "
                    "Restore it, or export the data again."
                )
            if isinstance(link, h5py.ExternalLink):
                item = self._follow(self._beside(item.file, link.filename), link.path, depth + 1)
            elif isinstance(link, h5py.SoftLink):
                item = self._follow(item, link.path, depth + 1)
            else:
                item = item[name]
        return item

    def _beside(self, file: h5py.File, name: str) -> h5py.File:
        """As HDF5 does, an absolute path that is gone is looked for beside the file."""
        folder = Path(file.filename).parent
        target = folder / name
        if Path(name).is_absolute() and not target.exists():
            target = folder / target.name
        if not target.resolve().is_relative_to(self.path.parent.resolve()):
            raise InputError(
                f"{self.path} links to {name}, outside its own folder, which is never read. "
                "Put that file in the folder and link to it there, or give it as the input."
            )
        if not target.is_file():
            raise InputError(
                f"{self.path} links to {name}, which is missing. Copy it into {folder}."
            )
        try:
            return self._open(target)
        except OSError:
            raise InputError(
                f"{self.path} links to {name}, which is damaged or cut off. Copy it again."
            ) from None

    def sources(self, dataset: h5py.Dataset) -> Iterator[tuple[Any, h5py.Dataset]]:
        """Each mapping of a virtual dataset, with the dataset that it reads."""
        for mapping in dataset.virtual_sources() if dataset.is_virtual else ():
            own = mapping.file_name == "."
            file = dataset.file if own else self._beside(dataset.file, mapping.file_name)
            yield mapping, self._follow(file, mapping.dset_name, 0)

    def require(self, name: str) -> None:
        """That `name` is an array. If a link on the way is broken, that is the cause."""
        for link, error in self.broken.items():
            if f"{name}/".startswith(f"{link}/"):
                raise error
        if name not in self.arrays:
            raise unknown("array", name, self.arrays)

    def checked(self, name: str) -> h5py.Dataset:
        """An array, once it is known that its values are all there and can be decoded."""
        self.require(name)
        self._check(self.arrays[name], f"'{name}' in {self.path}", 0)
        return self.arrays[name]

    def _check(self, dataset: h5py.Dataset, name: str, depth: int) -> None:
        if dataset.external:
            raise InputError(
                f"{name} keeps its values as raw bytes in {dataset.external[0][0]}, and such "
                "storage is never read. Copy them in with 'h5repack -l CONTI'."
            )
        if dataset.is_virtual:
            self._check_sources(dataset, name, depth)
        else:
            _require_filters(dataset, name)
            self._check_written(dataset, name)

    def _check_sources(self, dataset: h5py.Dataset, name: str, depth: int) -> None:
        mapped = 0
        for mapping, source in self.sources(dataset):
            mapped += (count := _selected(mapping.vspace, dataset.size))
            if depth > _DEEPEST or count > source.size or _reaches_past(mapping.src_space, source):
                raise InputError(
                    f"{name} needs more values from {mapping.file_name} than that has. "
                    "Restore the missing ones, or export the data again."
                )
            self._check(source, f"'{mapping.dset_name}' in {mapping.file_name}", depth + 1)
        if mapped < dataset.size:
            self._note_absent(dataset, name, 1 - mapped / dataset.size)

    def _check_written(self, dataset: h5py.Dataset, name: str) -> None:
        if dataset.size and not dataset.id.get_storage_size():
            raise InputError(
                f"{name} declares the shape {dataset.shape}, but no value was ever written: "
                "the file is cut off. Export it again."
            )
        if dataset.chunks:
            sides = zip(dataset.shape, dataset.chunks, strict=True)
            chunks = math.prod(math.ceil(length / side) for length, side in sides)
            if (written := dataset.id.get_num_chunks()) < chunks:
                self._note_absent(dataset, name, 1 - written / chunks)

    def _note_absent(self, dataset: h5py.Dataset, name: str, share: float) -> None:
        """It is no error, since writers may leave out what equals the fill value."""
        fill = f"the fill value {dataset.fillvalue:g}" if dataset.fillvalue else "zeros"
        self.notes.append(f"{share:.0%} of {name} was never written, and reads as {fill}.")


def _is_unlimited(space: Any) -> bool:
    regular = space.get_select_type() == h5py.h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return regular and any(h5py.h5s.UNLIMITED in part for part in space.get_regular_hyperslab())


def _selected(space: Any, whole: int) -> int:
    """An unlimited mapping takes whatever its source has."""
    return 0 if _is_unlimited(space) else min(whole, space.get_select_npoints())


def _reaches_past(space: Any, source: h5py.Dataset) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or _is_unlimited(space):
        return False
    return any(
        last >= n for last, n in zip(space.get_select_bounds()[1], source.shape, strict=False)
    )


def _require_filters(dataset: h5py.Dataset, name: str) -> None:
    properties = dataset.id.get_create_plist()
    for code, _, _, label in map(properties.get_filter, range(properties.get_nfilters())):
        packed = f"{name} is compressed with HDF5 filter {code} {as_text(label)[:40]}".strip()
        if not h5py.h5z.filter_avail(code):
            needs_extra("hdf5plugin", "tomography", packed)  # importing it registers its filters
        if not h5py.h5z.filter_avail(code):
            raise InputError(f"{packed}, for which there is no decoder. Save it with gzip.")


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    with ExitStack() as closing:
        yield Contents(path, closing)


def is_matlab(path: Path) -> bool:
    """Its arrays are then stored with their axes reversed."""
    return first_bytes(path).startswith(b"MATLAB")


def linked_files(path: Path) -> list[Path]:
    """The other files that reading this one may open."""
    with opened(path) as contents:
        waiting, seen = list(contents.arrays.values()), set()
        while waiting:
            if (dataset := waiting.pop()) not in seen:
                seen.add(dataset)
                try:
                    waiting += [source for _, source in contents.sources(dataset)]
                except InputError:  # it is raised again if that dataset is read
                    continue
        return sorted(set(contents.files) - {path.resolve()})
