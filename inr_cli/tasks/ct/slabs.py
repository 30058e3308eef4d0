"""A volume is fitted a slab of slices at a time, which bounds the memory. A slice is one slab."""

import math
from dataclasses import dataclass, replace

from inr_cli.errors import InputError
from inr_cli.fields.layout import Axis, Layout
from inr_cli.fitting.plan import Plan, plan
from inr_cli.fitting.settings import SampledSettings
from inr_cli.process import memory_limit
from inr_cli.tasks.ct.measurements import CalibratedScan
from inr_cli.tasks.ct.settings import CtSettings
from inr_cli.tomography.geometry import ScanGeometry

_MARGIN = 0.5  # the cross-fade reaches no pixel, so tiles abut
_SLAB_VOXELS, _CONE_VOXELS = 1 << 20, 1 << 23
_WORKING_BYTES, _RESULT_BYTES = 150, 34  # for a voxel of a slab, and of the volume
_TILE_DEPTH = 4  # slices
_TILE_SIDE = 8  # of a tile that deep: it then holds as many values as a picture's
# Over a short arc no ray runs along some seams between tiles, so a step there would cost nothing.
# The tiles then cross-fade within this share of their side, and at least so many pixels.
_FADE, _LEAST_FADE = 0.2, 3.0


@dataclass(frozen=True)
class Slab:
    slices: range  # counted as the sinogram's rows are
    plan: Plan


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


def _thickness(geometry: ScanGeometry, slices: range) -> int:
    if not geometry.cone:
        return _SLAB_VOXELS // geometry.size**2
    # The slices that share a slab's rays are solved with it, so thin slabs would repeat that work.
    height = max(abs(end - geometry.middle) for end in (slices.start, slices.stop))
    shared = 2 * height * geometry.radius / geometry.source
    return max(_CONE_VOXELS // geometry.size**2, math.ceil(shared))


def cut(whole: Plan, geometry: ScanGeometry, slices: range) -> list[Slab]:
    """Whole layers of tiles, so that the slabs' networks, one after another, are the volume's."""
    if len(whole.layout.axes) == 2:
        return [Slab(slices, whole)]
    depth, *across = whole.layout.axes
    count = math.ceil(depth.count / max(1, _thickness(geometry, slices) // depth.tile))
    slabs = []
    for k in range(count):
        first, end = (min(depth.length, depth.count * j // count * depth.tile) for j in (k, k + 1))
        layout = Layout((replace(depth, length=end - first), *across))
        slabs.append(Slab(slices[first:end], replace(whole, layout=layout)))
    return slabs


def require_memory(slabs: list[Slab], scan: CalibratedScan) -> None:
    """A cone's slabs grow with the detector."""
    geometry, height = scan.geometry, scan.sinogram.shape[1]
    bands = [geometry.band(geometry.rows_through(slab.slices, height)) for slab in slabs]
    slices = _WORKING_BYTES * max(len(band.slices) for band in bands)
    needed = (slices + _RESULT_BYTES * len(scan.slices)) * geometry.size**2 + scan.sinogram.nbytes
    if needed > (limit := memory_limit()):
        raise InputError(
            f"This volume needs about {needed / 1e9:.1f} GB of memory, and there are "
            f"{limit / 1e9:.1f} GB. Take a part with --slice A:B, or lower --size."
        )
