"""One HTML file that evaluates a field in WebGL 2. Its code is in templates/."""

import base64
import io
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from inr_cli.export.glsl import Shader, templates
from inr_cli.export.scene import Scene

Evaluate = Callable[[np.ndarray], np.ndarray]  # a model's `at`

_STILL = 256  # pixels along the longer side
_SIMILAR = 8  # ranges within this factor are taken to be in one unit
_MARCHES = 60


def order_of(scene: Scene) -> list[int]:
    return list(scene.order or range(len(scene.field.coordinates)))


def spans(scene: Scene, at: Evaluate, points: np.ndarray) -> np.ndarray:
    """[channels, 2]: the ends of the colour scale, given some random points."""
    if scene.limits and np.isfinite(scene.limits).all() and scene.limits[1] <= 255:
        return np.tile(scene.limits, (scene.field.channels, 1)).astype(float)
    values = at(points).astype(float)
    values = values[np.isfinite(values).all(1)]
    top = 0.9 if any(scene.field.units.bend) else 1.0  # highlights would leave the rest black
    ends = np.quantile(values, [0, top], 0).T if len(values) else np.zeros((values.shape[1], 2))
    if scene.colour:
        ends[:3] = ends[:3].min(), ends[:3].max()
    if scene.is_distance:
        ends = np.abs(ends).max() * np.array([[-1, 1]])
    ends[:, 1] += (ends[:, 0] == ends[:, 1]) * np.maximum(1, np.abs(ends[:, 0]))
    return ends


def _axes(scene: Scene) -> list[dict[str, Any]]:
    """`extent` is an axis's length on the screen, or None where it fills the window."""
    along, shape = scene.field.coordinates, scene.field.layout.shape
    steps = np.array(scene.lengths or [abs(c.spacing) for c in along])
    extents = steps * [shape[c.axis] for c in along]
    is_alike = bool(scene.lengths) or extents.max() < _SIMILAR * extents.min()
    return [
        c._asdict() | {"length": shape[c.axis], "extent": float(extent) if is_alike else None}
        for c, extent in zip(along, extents, strict=True)
    ]


def _packed(numbers: np.ndarray) -> str:
    """A bit for each number, and then those that are not 0: all their first bytes, and so on."""
    is_used = numbers != 0
    planes = numbers[is_used].astype("<f4").view(np.uint8).reshape(-1, 4).T
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    parts = [np.packbits(is_used, bitorder="little"), *planes]
    data = b"".join(packer.compress(part.tobytes()) + packer.flush(zlib.Z_BLOCK) for part in parts)
    return base64.b64encode(data + packer.flush()).decode()


def page(shader: Shader, ends: np.ndarray, title: str, still: bytes | None) -> str:
    scene, field = shader.scene, shader.scene.field
    cells_a_unit = field.units.scale[0] / abs(field.coordinates[0].spacing)
    view = templates().get_template("view.glsl")
    channels = zip(scene.names, shader.channels(), ends.tolist(), strict=True)
    model = {
        "shader": shader.source()
        + view.render(scene=scene, field=field, cells_a_unit=cells_a_unit),
        "texture": {"width": shader.width, "height": shader.height, "texels": shader.texels.count},
        "positions": len(field.layout.axes),
        "axes": _axes(scene),
        "order": order_of(scene),
        "channels": [
            {"name": name, "offset": own["offset"], "scale": own["scale"], "span": span}
            for name, own, span in channels
        ],
        "tiled": any(level.layout.networks > 1 for level in field.levels),
        "downwards": scene.downwards,
        "colour": scene.colour,
        "distance": scene.is_distance,
        "unit": scene.unit,
    }
    picture = still and base64.b64encode(still).decode()
    weights = _packed(shader.texels.numbers())
    template = templates().get_template("page.html")
    return template.render(title=title, model=model, weights=weights, still=picture)


def still_picture(scene: Scene, at: Evaluate, ends: np.ndarray) -> bytes:
    """A JPEG of the page's first view, for a browser without WebGL."""
    axes, order = _axes(scene), order_of(scene)
    low = np.array([axis["origin"] for axis in axes])
    size = np.array([axis["spacing"] * axis["length"] for axis in axes])
    extents = np.array([axes[k]["extent"] or 1.0 for k in order[:2]])
    counts = np.maximum(32, _STILL * extents / extents.max()).astype(int)[::-1]
    shares = np.full((*counts, len(axes)), 0.5)
    for k, index, count in zip(order, np.indices(counts)[::-1], counts[::-1], strict=False):
        shares[..., k] = (index + 0.5) / count
    shares = shares if scene.downwards or len(axes) == 1 else shares[::-1]
    points = low + size * shares.reshape(-1, len(axes))
    if scene.is_distance:
        shades = _from_above(at, points, low[2], size[2])
    else:
        shades = np.nan_to_num((at(points) - ends[:, 0]) / np.ptp(ends, axis=1), nan=1)
    shades = shades[:, :3] if scene.colour else shades[:, :1].repeat(3, 1)
    if len(axes) == 1:
        picture = Image.new("RGB", (_STILL, _STILL // 2), "white")
        curve = np.c_[np.arange(_STILL), (1 - shades[:, 0]) * (_STILL // 2 - 1)]
        ImageDraw.Draw(picture).line(curve.ravel().tolist(), "black")
    else:
        picture = Image.fromarray((255 * shades.clip(0, 1)).astype(np.uint8).reshape(*counts, 3))
    picture.save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def _from_above(at: Evaluate, points: np.ndarray, bottom: float, height: float) -> np.ndarray:
    """[points, 1]: a distance's surface, marched along z and lit from there."""
    points[:, 2], step = bottom + height, height / 1000
    shades, going = np.ones((len(points), 1)), np.arange(len(points))
    for _ in range(_MARCHES):
        if not len(going):
            break
        distances = at(points[going])[:, 0]
        if len(hit := going[distances < step]):
            slopes = (distances[distances < step] - at(points[hit] - [0, 0, step])[:, 0]) / step
            shades[hit, 0] = 0.15 + 0.7 * slopes
        points[going, 2] -= distances
        going = going[(distances >= step) & (points[going, 2] > bottom + step)]
    return shades
