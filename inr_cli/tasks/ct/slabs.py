"""A volume is fitted a slab of slices at a time, which bounds the memory. A slice is one slab."""

import math
from dataclasses import dataclass, replace

from inr_cli.fields.layout import Axis, Layout
from inr_cli.fitting.plan import Plan, plan
from inr_cli.fitting.settings import SampledSettings
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography.geometry import ScanGeometry

_SLAB_VOXELS = 1 << 20
_MARGIN = 0.5  # the cross-fade reaches no pixel, so tiles abut
_TILE_DEPTH = 4  # slices
_TILE_SIDE = 8  # of a tile that deep: it then holds as many values as a picture's
# Over a short arc no ray runs along some seams between tiles, so a step there would cost nothing.
# The tiles then cross-fade within this share of their side, and at least so many pixels.
_FADE, _LEAST_FADE = 0.2, 3.0
_HALO = 3  # slices on each side of a slab that its prior looks at


@dataclass(frozen=True)
class Slab:
    rows: slice  # of the volume
    around: slice  # the same with their halo
    plan: Plan

    @property
    def core(self) -> slice:
        """`rows` within `around`."""
        return slice(self.rows.start - self.around.start, self.rows.stop - self.around.start)


def plan_field(slices: int, geometry: ScanGeometry, settings: CtSettings) -> Plan:
    chosen = _abutting_tiles(slices, geometry.size, settings)
    if geometry.views(slice(None, None, settings.every)).all_around:
        return chosen
    *depth, across, _ = chosen.layout.axes
    across = Axis.cut(across.length, across.tile, max(_FADE * across.tile, _LEAST_FADE))
    return replace(chosen, layout=Layout((*depth, across, across)))


def _abutting_tiles(slices: int, size: int, settings: CtSettings) -> Plan:
    shared = {"params", "params_per_value", "model", "solver", "single", "tile"}
    sampled = SampledSettings(margin=_MARGIN, **{name: getattr(settings, name) for name in shared})
    if not settings.volume:
        return plan((size, size), 1, False, sampled)
    shape = (slices, size, size)
    if settings.single:
        return plan(shape, 1, False, sampled)
    depth = Axis.cut(slices, _TILE_DEPTH, _MARGIN)
    side = settings.tile or round(_TILE_SIDE * math.sqrt(_TILE_DEPTH / depth.tile))
    across = Axis.cut(size, side, _MARGIN)
    return plan(shape, 1, False, sampled, Layout((depth, across, across)))


def cut(whole: Plan) -> list[Slab]:
    """Whole layers of tiles, so that the slabs' networks, one after another, are the volume's."""
    if len(whole.layout.axes) == 2:
        return [Slab(slice(0, 1), slice(0, 1), whole)]
    depth, *across = whole.layout.axes
    layer = depth.tile * math.prod(axis.length for axis in across)
    count = math.ceil(depth.count / max(1, _SLAB_VOXELS // layer))
    slabs = []
    for k in range(count):
        first, end = (min(depth.length, depth.count * j // count * depth.tile) for j in (k, k + 1))
        layout = Layout((replace(depth, length=end - first), *across))
        around = slice(max(0, first - _HALO), min(depth.length, end + _HALO))
        slabs.append(Slab(slice(first, end), around, replace(whole, layout=layout)))
    return slabs
