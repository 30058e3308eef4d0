"""The plain-torch twin of every fast kernel: its specification, and its fallback.

Activations are [networks, features, samples]. A learnable parameter has a last axis of length 1,
or is expanded along the samples, in which case autograd returns its gradient for each sample.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

Wave = Literal["sine", "spder", "arctan"]
WAVES: tuple[Wave, ...] = ("sine", "spder", "arctan")
Factors = Sequence[tuple[Tensor, Tensor]]

ROOT_EPSILON = 1e-20  # keeps the derivative of sin(u)·√|u| finite at 0
NORM_EPSILON = 1e-5
VARIATION_SMOOTHING = 1e-3  # √(g² + this²) is differentiable at 0
VARIATION_REACH = 3  # samples: one for a slope, and two for the mean of five around it
DUAL_RATE = 0.45  # of `variation_prox`, over the number of axes; ½ is the limit of stability


def wave(u: Tensor, kind: Wave) -> Tensor:
    """sin(u), sin(u)·√|u| or sin(u)·arctan(u)."""
    if kind == "spder":
        return u.sin() * (u.abs() + ROOT_EPSILON).sqrt()
    return u.sin() * u.atan() if kind == "arctan" else u.sin()


def product(u: Tensor, v: Tensor, kind: Wave) -> Tensor:
    """Π_j (1 + v_j·wave(u_j)) for u and v [networks, r, d, samples]."""
    return multiply_out(1 + v * wave(u, kind))


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a [networks, m, k] times b [networks, k, n], plus a bias [networks, m]."""
    return a @ b if bias is None else torch.baddbmm(bias[..., None], a, b)


def affine(weight: Tensor, h: Tensor) -> Tensor:
    """A linear map stored as [networks, inputs + 1, outputs], its bias last."""
    matrix, bias = weight.split([h.shape[1], 1], 1)
    return torch.baddbmm(bias.transpose(1, 2), matrix.transpose(1, 2), h)  # ONNX has no .mT


def product_layer(h: Tensor, weight: Tensor, v: Tensor, kind: Wave) -> Tensor:
    """A whole LRNN layer: the projection to r·d numbers, and then `product`."""
    return product(affine(weight, h).unflatten(1, v.shape[1:3]), v, kind)


def multiply_out(factors: Tensor) -> Tensor:
    """The product along axis 2. `Tensor.prod` would divide, and ask the host about zeros."""
    result, *others = factors.unbind(2)
    for factor in others:
        result = result * factor
    return result


def hermite(z: Tensor, a: Tensor) -> Tensor:
    """Σ_k a_k·He_k(z)/k! for coefficients a [networks, degree + 1, samples]."""
    # With T_k = He_k/k!:  T_(k+1) = (z·T_k - T_(k-1))/(k + 1).
    before, term = torch.zeros_like(z), torch.ones_like(z)
    result = a[:, :1] * term
    for k in range(1, a.shape[1]):
        before, term = term, (z * term - before) / k
        result = result + a[:, k : k + 1] * term
    return result


def normalize(h: Tensor) -> Tensor:
    """LayerNorm over the features, without gain or bias."""
    centred = h - h.mean(1, keepdim=True)
    return centred * (centred.square().mean(1, keepdim=True) + NORM_EPSILON).rsqrt()


def damped_step(factors: Factors, damping: Tensor) -> Callable[[Tensor], Tensor]:
    """A function from a residual [networks, 1, samples] to the step [networks, parameters] that
    minimises |J·step - residual|² + shift·|step|².

    For each pair H [networks, a, samples] and D [networks, b, samples], a sample's row of J holds
    the outer product H ⊗ D. The smaller of JJᵀ and JᵀJ is factored, once, and the shift is
    `damping` times its mean diagonal. A factorisation that fails gives NaN.
    """
    networks, _, samples = factors[0][1].shape
    if sum(h.shape[1] * d.shape[1] for h, d in factors) < samples:
        columns = torch.cat([(h[:, :, None] * d[:, None]).flatten(1, 2) for h, d in factors], 1)
        by_parameters = _shifted_inverse(columns @ columns.mT, damping)
        return lambda residual: by_parameters(columns @ residual.mT)[..., 0]
    gram = damping.new_zeros(networks, samples, samples)
    for h, d in factors:
        gram.addcmul_(h.mT @ h, d.mT @ d)
    by_samples = _shifted_inverse(gram, damping)

    def solve(residual: Tensor) -> Tensor:
        dual = by_samples(residual.mT).mT
        return torch.cat([(h @ (d * dual).mT).flatten(1) for h, d in factors], 1)

    return solve


def _shifted_inverse(gram: Tensor, damping: Tensor) -> Callable[[Tensor], Tensor]:
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal += damping[:, None] * diagonal.mean(1, keepdim=True)
    lower, failed = torch.linalg.cholesky_ex(gram)

    def solve(right: Tensor) -> Tensor:
        # Two triangular solves, because `cholesky_solve` waits for the device to report errors.
        halfway = torch.linalg.solve_triangular(lower, right, upper=False)
        solution = torch.linalg.solve_triangular(lower.mT, halfway, upper=True)
        return solution.masked_fill(failed[:, None, None] != 0, torch.nan)

    return solve


def chunks(items: Tensor, samples: int) -> list[slice]:
    """Of items that take so many samples each: what fits a CPU's cache, or keeps a GPU busy."""
    step = max(1, (1 << 20 if items.is_cpu else 1 << 24) // samples)
    return [slice(first, first + step) for first in range(0, len(items), step)]


def _sampled_adjoint(values: Tensor, like: Tensor, points: Tensor) -> Tensor:
    """That of a linear `grid_sample` of an input like this one, which is zero outside."""
    aten = torch.ops.aten
    backward = aten.grid_sampler_2d_backward if like.ndim == 4 else aten.grid_sampler_3d_backward
    return backward(values, like, points, 0, 0, False, [True, False])[0]


def _crossings(rays: Tensor, size: int) -> Tensor:
    """For `grid_sample` of the two planes, one above the other: [1, rays, size, 2]."""
    start, slope, plane = rays[..., None].unbind(1)
    k = torch.arange(size, dtype=rays.dtype, device=rays.device)
    x = torch.addcmul(start + 0.5, slope, k).mul_(2 / (size + 2))
    return torch.stack([x, plane + (k + 0.5) / size], 2).sub_(1)[None]


def _project(planes: Tensor, rays: Tensor) -> Tensor:
    """[slices, 2, size, size + 2] to [slices, rays]."""
    size, pictures = planes.shape[2], planes.flatten(1, 2)[None]
    points = (_crossings(rays[part], size) for part in chunks(rays, len(planes) * size))
    return torch.cat([grid_sample(pictures, x, align_corners=False)[0].sum(2) for x in points], 1)


def _project_adjoint(values: Tensor, rays: Tensor, size: int) -> Tensor:
    pictures = values.new_zeros(1, len(values), 2 * size, size + 2)
    for part in chunks(rays, len(values) * size):
        spread = values[None, :, part, None].expand(-1, -1, -1, size)
        pictures += _sampled_adjoint(spread, pictures, _crossings(rays[part], size))
    return pictures.view(-1, 2, size, size + 2)[..., 1:-1]


def project(planes: Tensor, rays: Tensor) -> Tensor:
    """Joseph's method: for each ray, the sum of the values interpolated at its crossings.

    A ray (start, slope, plane) crosses row k of planes [2, size, size + 2] at column
    start + slope·k. The first and last columns are padding.
    """
    return _project(planes[None], rays)[0]


def project_adjoint(values: Tensor, rays: Tensor, size: int) -> Tensor:
    """The adjoint of `project`, but for the padding columns, which are left out."""
    return _project_adjoint(values[None], rays, size)[0]


def _sheared_rays(views: Tensor, size: int) -> Tensor:
    """A view (start, slope, plane) stands for the rays (start + j, slope, plane), j < 2·size + 4.
    The first of them must pass every row on its left, and the last on its right."""
    rays = views[:, None].repeat(1, 2 * size + 4, 1)
    rays[..., 0] += torch.arange(rays.shape[1], device=views.device)
    return rays.flatten(0, 1)


def project_parallel(planes: Tensor, views: Tensor) -> Tensor:
    """`project` of planes [slices, 2, size, size + 2], as [views, slices, rays]."""
    rays = _sheared_rays(views, planes.shape[2])
    return _project(planes, rays).unflatten(1, (len(views), -1)).transpose(0, 1)


def project_parallel_adjoint(values: Tensor, views: Tensor, size: int) -> Tensor:
    """The adjoint of `project_parallel`, without the padding columns."""
    return _project_adjoint(values.transpose(0, 1).flatten(1), _sheared_rays(views, size), size)


def backproject(data: Tensor, views: Tensor, size: int, origin: float) -> Tensor:
    """Back-project data [views, slices, bins] pixel by pixel, to [slices, size, size].

    A view (a, b, c, d, e) is read at (a·x + b·y)·zoom + e and weighted by zoom², where
    zoom = 1/(1 + c·y - d·x). x and y count pixels to the right of `origin` and above it.
    """
    x = torch.arange(size, device=data.device) - origin
    y, image = -x[:, None], data.new_zeros(data.shape[1], size * size)
    for part in chunks(data, image.numel()):
        lines, (a, b, c, d, e) = data[part], views[part, :, None, None].unbind(1)
        zoom = (1 + c * y - d * x).clamp(min=0.01).reciprocal()
        at = ((a * x + b * y) * zoom + e).clamp(0, data.shape[2] - 2).flatten(1)[:, None]
        left = at.long().expand(-1, len(image), -1)
        values = lines.gather(2, left).lerp(lines[..., 1:].gather(2, left), at.frac())
        image += (values * zoom.square().flatten(1)[:, None]).sum(0)
    return image.view(-1, size, size)


def _cone_points(sheets: Tensor, level: float, rows: int, slices: int, size: int) -> Tensor:
    """Where the rays cross the volume's rows, for `grid_sample`: [1, sheets, rows, size, 3]."""
    k = torch.arange(size, device=sheets.device)
    start, slope, plane, spread, growth, height = sheets[..., None].unbind(1)
    column = start + slope * k - 1
    row = torch.arange(rows, device=sheets.device)[:, None] + height[..., None]
    z = (2 * level + 1) / slices - 1 + (spread + growth * k)[:, None] * (row * (2 / slices))
    xy = torch.stack([column.lerp(k.to(column), plane), k.to(column).lerp(column, plane)], 2)
    xy = (xy * (2 / size) + (1 / size - 1))[:, None].expand(-1, rows, -1, -1)
    return torch.cat([xy, z[..., None]], 3)[None]


def project_cone(volume: Tensor, sheets: Tensor, level: float, rows: int) -> Tensor:
    """Joseph's method in a volume [slices, size, size] that is zero outside, as [sheets, rows].

    A sheet (start, slope, plane, spread, growth, height) holds the rays to one column of the
    detector. From above they are the ray (start, slope, plane) of `project`. The ray to the
    detector's row r crosses a picture's row k at slice level + (spread + growth·k)·(r + height).
    """
    sums = []
    for part in chunks(sheets, rows * volume.shape[1]):
        points = _cone_points(sheets[part], level, rows, *volume.shape[:2])
        sums.append(grid_sample(volume[None, None], points, align_corners=False)[0, 0].sum(2))
    return torch.cat(sums)


def project_cone_adjoint(
    values: Tensor, sheets: Tensor, level: float, slices: int, size: int
) -> Tensor:
    volume, rows = values.new_zeros(1, 1, slices, size, size), values.shape[1]
    for part in chunks(sheets, rows * size):
        points = _cone_points(sheets[part], level, rows, slices, size)
        spread = values[None, None, part, :, None].expand(-1, -1, -1, -1, size)
        volume += _sampled_adjoint(spread, volume, points)
    return volume[0, 0]


def variation_prox(
    y: Tensor, dual: Tensor, support: Tensor, floor: float, radius: float, steps: int
) -> Tensor:
    """Towards the x ≥ floor within the support that has the least radius·Σ|∇x| + ½‖x - y‖², by
    steps on the dual (Beck and Teboulle). y is [channels, *shape], and the dual [axes, *y.shape]
    holds a vector a pixel, within the radius. It starts as zeros, and is updated in place."""

    def primal() -> Tensor:
        """y + div(dual), within the constraints."""
        x = dual.sum(0).add_(y)
        for axis, part in enumerate(dual, 1):
            inner = x.shape[axis] - 1
            x.narrow(axis, 1, inner).sub_(part.narrow(axis, 0, inner))
        return x.clamp_(min=floor).mul_(support)

    for _ in range(steps):
        x = primal()
        for axis, part in enumerate(dual, 1):
            slope = x.diff(dim=axis)
            part.narrow(axis, 0, slope.shape[axis]).add_(slope, alpha=DUAL_RATE / len(dual))
        dual.mul_(dual.square().sum(0).clamp_(min=radius**2).rsqrt_().mul_(radius))
    return primal()


def variation(grid: Tensor, stretch: float, edge: float, curvature: float) -> Tensor:
    """[2, *shape]: the cost √(∇xᵀM∇x) + curvature·√(tr(MHMH)) at each sample, and the gradient of
    its sum. H is the Hessian, and slopes along the first axis count `stretch` times.

    M = I - S/(tr S + edge²), where the structure tensor S is the local mean of ∇x∇xᵀ. It lifts the
    penalty across a slope steeper than `edge`, and is held fixed in the gradient.
    """
    grid, axes = grid.detach().requires_grad_(), range(grid.ndim)
    with torch.enable_grad():
        padded = grid
        for axis, length in enumerate(grid.shape):
            index = torch.arange(-VARIATION_REACH, length + VARIATION_REACH, device=grid.device)
            padded = padded.index_select(axis, index.clamp(0, length - 1))
        metric = _edge_metric(padded.detach(), stretch, edge)

        def moved(*steps: tuple[int, int]) -> Tensor:
            first = [VARIATION_REACH + sum(by for k, by in steps if k == axis) for axis in axes]
            return padded[tuple(slice(k, k + n) for k, n in zip(first, grid.shape, strict=True))]

        def second_difference(i: int, j: int) -> Tensor:
            if i == j:
                return moved((i, 1)) - 2 * grid + moved((i, -1))
            even = moved((i, 1), (j, 1)) + moved((i, -1), (j, -1))
            return (even - moved((i, 1), (j, -1)) - moved((i, -1), (j, 1))) / 4

        cost = torch.zeros_like(grid)
        for side in (1, -1):  # both, so that no direction is favoured
            slope = torch.stack([moved((axis, side)) - grid for axis in axes])
            cost = cost + _smooth_root(((metric * slope).sum(1) * slope).sum(0)) / 2
        if curvature:
            hessian = torch.stack([second_difference(i, j) for i in axes for j in axes])
            product = (metric[:, :, None] * hessian.view_as(metric)).sum(1)
            cost = cost + curvature * _smooth_root((product * product.transpose(0, 1)).sum((0, 1)))
        total = cost.sum()
    return torch.stack([cost.detach(), torch.autograd.grad(total, grid)[0]])


def _smooth_root(square: Tensor) -> Tensor:
    return (square.abs() + VARIATION_SMOOTHING**2).sqrt()


def _edge_metric(padded: Tensor, stretch: float, edge: float) -> Tensor:
    """M as [axes, axes, *shape], with the stretch folded in."""
    count = padded.ndim
    slope = torch.stack(torch.gradient(padded))[(slice(None), *[slice(1, -1)] * count)]
    slope[0] *= stretch
    structure = slope[:, None] * slope
    for axis in range(2, 2 + count):
        structure = structure.unfold(axis, 2 * VARIATION_REACH - 1, 1).mean(-1)
    identity = torch.eye(count, device=padded.device).view(count, count, *[1] * count)
    metric = identity - structure / ((structure * identity).sum((0, 1)) + edge**2)
    metric[0] *= stretch
    metric[:, 0] *= stretch
    return metric
