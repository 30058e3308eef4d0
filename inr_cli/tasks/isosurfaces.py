"""The isosurface of a field of three axes, in the file's own space."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from inr_cli.errors import InputError
from inr_cli.export.isosurface import Isosurface
from inr_cli.formats.grid import Geometry
from inr_cli.formats.meshes import Mesh

if TYPE_CHECKING:
    from inr_cli.tasks.model import FieldModel

_MOST_CELLS = 1 << 16  # along an axis
_PROBES = 50_000


def surface_grid(
    ends: np.ndarray,
    cells: np.ndarray,
    scale: float | None = None,
    size: Sequence[int] | None = None,
    crop: Sequence[float] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The `ends` [2, 3] of the default grid and its `cells` [3], as the options change them."""
    if crop is not None:
        if len(crop) != 6 or not min(crop[3:]) > 0:
            raise InputError(
                "A surface's crop is the starts of its three axes, then their lengths."
            )
        cropped = np.reshape(crop, (2, 3)).cumsum(0, float).clip(*ends)
        ends, cells = cropped, cells * np.ptp(cropped, axis=0) / np.ptp(ends, axis=0)
    if size is not None and len(size) != 3:
        raise InputError("A surface's size is the points along each axis, such as 256x256x256.")
    cells = cells * (1 if scale is None else scale) if size is None else np.subtract(size, 1)
    if not (0 < cells.min() <= cells.max() <= _MOST_CELLS and (ends[0] < ends[1]).all()):
        raise InputError(f"A surface needs 1 to {_MOST_CELLS:,} cells a side, within the domain.")
    return ends, np.maximum(1, cells.round()).astype(int)


def isosurface(
    model: "FieldModel", geometry: Geometry | None, level: float | None, **options: object
) -> Mesh:
    """It faces the lower values. Without a `level`, Otsu's method parts the values in two."""
    if len(model.coordinates) != 3 or model.field.channels != 1:
        raise InputError(
            f"A surface needs one value over three axes, and this model has {model.field.channels} "
            f"over {len(model.coordinates)}. Name another kind of file."
        )
    inset = 0.5 if geometry else 0.0  # to the outermost samples
    along = [(c, model.field.layout.shape[c.axis]) for c in model.field.coordinates]
    whole = np.array([c.origin + c.spacing * np.array([inset, n - inset]) for c, n in along]).T
    own = np.array([n - 2 * inset for _, n in along])
    ends, cells = surface_grid(whole, own, **options)  # type: ignore[arg-type]
    value = _threshold(model, whole) if level is None else level
    step = np.ptp(ends, axis=0) / cells
    finer = int((np.ptp(whole, axis=0) / own / step).min() + 1e-9)  # than the fit's own samples
    surface = Isosurface(
        lambda x: value - model.at(x)[:, 0].astype(float), ends[0], step, cells + 1
    )
    mesh = surface.search(1 << (max(finer, 1).bit_length() - 1))
    if not geometry:
        return mesh
    return _placed(mesh, geometry, [c.axis for c in model.field.coordinates])


def _threshold(model: "FieldModel", ends: np.ndarray) -> float:
    from skimage.filters import threshold_otsu

    values = model.at(np.random.default_rng(0).uniform(ends[0], ends[1], (_PROBES, 3)))
    values = values[np.isfinite(values)]
    middle = threshold_otsu(values)  # the first of equally good ones, so at the end of a gap
    level = (values[values <= middle].mean() + values[values >= middle].mean()) / 2
    model.compute.notice(f"The surface is at the value {level:.6g}. Choose another with --level.")
    return float(level)


def _placed(mesh: Mesh, geometry: Geometry, axes: list[int]) -> Mesh:
    """From indices along these axes of the array to x, y and z."""
    order = geometry.spatial if len(geometry.spatial) == 3 else [2, 1, 0]
    picks = [axes.index(axis) for axis in order]

    def place(points: np.ndarray) -> np.ndarray:
        indices = points[:, picks]
        if geometry.affine and len(geometry.spatial) == 3:
            return np.c_[indices, np.ones(len(indices))] @ np.array(geometry.affine)[:3].T
        names = [geometry.axes[axis] for axis in order]
        columns = [
            geometry.places(name, index)
            if name in geometry.origin
            else geometry.step(name)[0] * index
            for name, index in zip(names, indices.T, strict=True)
        ]
        return np.stack(columns, 1)

    is_mirrored = np.linalg.det(place(np.eye(3)) - place(np.zeros((1, 3)))) < 0
    return Mesh(place(mesh.vertices), mesh.faces[:, ::-1] if is_mirrored else mesh.faces)
