"""A shape's figure: the shaded surface, its error, and a slice of the field."""

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from inr_cli.figures.plots import Drawing, colour_bar, convergence, show
from inr_cli.loop import Stage
from inr_cli.surfaces.triangles import Triangles, unit
from inr_cli.tasks.shape.model import ShapeModel
from inr_cli.tasks.shape.reading import Input

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_PIXELS, _SLICE_PIXELS = 420, 200
_CLAY = np.array([0.86, 0.78, 0.68])
_LIGHT = unit(np.array([-0.45, 0.55, 0.7]))  # to the right, upwards, and towards the eye
_CONTOURS = 0.05  # radii apart


class Seen(NamedTuple):
    hit: np.ndarray  # [rays]
    points: np.ndarray  # [hits, 3]
    light: np.ndarray  # [hits, 1]

    def picture(self, colours: np.ndarray) -> np.ndarray:
        picture = np.ones((len(self.hit), 3))
        picture[self.hit] = colours
        return picture.reshape(_PIXELS, _PIXELS, 3)

    def shade(self, title: str, axes: "Axes") -> None:
        show(axes, self.picture(self.light * _CLAY), title)


class View(NamedTuple):
    frame: np.ndarray  # its rows: to the right, upwards, and towards the eye
    origins: np.ndarray  # [rays, 3]

    @classmethod
    def of(cls, surface: Triangles) -> "View":
        """With y upwards. An open scan is seen from its front."""
        facing = surface.areas @ surface.normals / surface.area
        eye = unit(facing if np.linalg.norm(facing) > 0.3 else np.array([0.45, 0.3, 1]))
        right = unit(np.cross([0, 1, 1e-3], eye))
        frame = np.stack([right, np.cross(eye, right), eye])
        seen = surface.vertices @ frame.T
        middle, half = (seen.min(0) + seen.max(0)) / 2, 0.52 * np.ptp(seen, axis=0)[:2].max()
        x, y = np.meshgrid(*[np.linspace(-half, half, _PIXELS)] * 2)
        return cls(frame, (middle + np.stack([x, -y, 0 * x + 3], -1).reshape(-1, 3)) @ frame)

    def __call__(self, surface: Triangles) -> Seen:
        faces, depths = surface.cast(self.origins, np.tile(-self.frame[2], (len(self.origins), 1)))
        hit = faces >= 0
        normals = surface.normals[faces[hit]] @ self.frame.T
        normals *= np.sign(normals[:, 2:])
        light = 0.2 + 0.25 * normals[:, 2] + 0.6 * (normals @ _LIGHT).clip(min=0)
        points = self.origins[hit] - depths[hit, None] * self.frame[2]
        return Seen(hit, points, light.clip(max=1)[:, None])


def _error(seen: Seen, given: Input, axes: "Axes") -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    errors = given.radius * given.reference.distances(seen.points)
    colours = ScalarMappable(Normalize(0, np.quantile(errors, 0.99)), "YlOrRd")
    shades = colours.to_rgba(errors)[:, :3] * (1 + seen.light) / 2
    show(axes, seen.picture(shades), "Error, in the file's units")
    colour_bar(axes, colours)


def _slice(model: ShapeModel, through: np.ndarray, axes: "Axes") -> None:
    """Across the box's shortest side."""
    ranges, across = np.array(model.signal.ranges), int(np.argmin(model.field.layout.shape))
    grid = [np.linspace(low, high, _SLICE_PIXELS) for low, high in ranges]
    grid[across] = through[across, None]
    values, (x, y) = model.on_grid(grid).squeeze().T, np.delete(np.arange(3), across)
    reach, levels = np.abs(values).max(), _CONTOURS * model.signal.radius * np.arange(-40, 41)
    style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach, "origin": "lower"}
    place = round(through[across], 3 - math.floor(math.log10(model.signal.radius))) + 0.0
    title = f"Signed distance at {'xyz'[across]} = {place:.12g}"
    show(axes, values, title, bar=True, extent=ranges[[x, y]].ravel(), **style)
    axes.contour(grid[x], grid[y], values, levels, colors="black", linewidths=0.25 + (levels == 0))


def draw(
    model: ShapeModel, given: Input, found: Triangles, figure: "Figure", stages: list[Stage]
) -> None:
    figure.set_size_inches(12, 7.6)
    rows: Any = [["input", "fit", "error"], ["slice", "curve", "curve"]]
    panels = figure.subplot_mosaic(rows, height_ratios=[1.15, 1])
    view, title = View.of(given.solid.surface), "Local fits to the points"
    view(given.solid.surface).shade(title if given.is_scan else "Input", panels["input"])
    if found.area and (seen := view(found)).hit.any():
        seen.shade("Surface of the fit", panels["fit"])
        _error(seen, given, panels["error"])
    surface = given.solid.surface
    middle = surface.areas @ surface.centres / surface.area
    _slice(model, given.centre + given.radius * middle, panels["slice"])
    convergence(panels["curve"], stages)


def compared(
    path: Path, settings: Any, folder: Path, models: dict[str, ShapeModel]
) -> list[Drawing]:
    surfaces = {
        title: Triangles(model.surface().moved(model.signal.centre, model.signal.radius))
        for title, model in models.items()
    }
    if not (surfaces := {title: surface for title, surface in surfaces.items() if surface.area}):
        return [lambda axes: axes.set_axis_off()]
    view = View.of(next(iter(surfaces.values())))
    return [partial(view(surface).shade, title) for title, surface in surfaces.items()]
