"""Classical solvers on four of the specs, each written and sized by hand for its problem.

pip install scikit-fem
python benchmarks/pde_classical.py [FOLDER]

FOLDER holds burgers.npz, with the arrays x, t and u[t, x].
"""

import sys
import time
from pathlib import Path

import numpy as np
import skfem
from numpy import cos, pi, sin
from numpy.polynomial import chebyshev
from scipy.integrate import solve_ivp
from scipy.linalg import solve_sylvester
from skfem.models import laplace


def wave(n, x, y):
    return sin(n * pi * x) * sin(n * pi * y**2)


def source(n, x, y):
    """The Laplacian of `wave`."""
    k = n * pi
    return 2 * k * sin(k * x) * cos(k * y**2) - k**2 * (1 + 4 * y**2) * wave(n, x, y)


def singular(x, y):
    return np.hypot(x, y) ** (2 / 3) * sin(pi / 2 + 2 / 3 * np.arctan2(-x - y, y - x))


def relative(found, exact, weights=1):
    return np.sqrt(np.sum(weights * (found - exact) ** 2) / np.sum(weights * exact**2))


def finite_elements(mesh, exact, laplacian):
    """Quartic triangles, with the exact values on the boundary."""
    basis = skfem.Basis(mesh, skfem.ElementTriP4())
    load = skfem.LinearForm(lambda v, w: -laplacian(*w.x) * v).assemble(basis)
    system = skfem.condense(
        laplace.assemble(basis), load, x=exact(*basis.doflocs), D=basis.get_dofs()
    )
    found = basis.interpolate(skfem.solve(*system))
    return relative(np.asarray(found), exact(*basis.global_coordinates()), basis.dx)


def poisson_elements(n, cells):
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(-1, 1, cells + 1)] * 2)
    return finite_elements(mesh, lambda x, y: wave(n, x, y), lambda x, y: source(n, x, y))


def corner_elements():
    """On a mesh that is graded towards the corner."""
    mesh = skfem.MeshTri.init_tensor(*[np.linspace(-1, 1, 17)] * 2)
    mesh = mesh.remove_elements(mesh.elements_satisfying(lambda p: (p[0] > 0) & (p[1] < 0)))
    for level in range(14):
        centres = mesh.p[:, mesh.t].mean(1)
        mesh = mesh.refined(np.flatnonzero(np.hypot(*centres) < 0.4 * 0.55**level))
    return finite_elements(mesh, singular, lambda x, y: 0 * x)


def poisson_chebyshev(n, degree):
    """Collocation: D²U + UD²ᵀ = F at the inner nodes."""
    x = chebyshev.chebpts2(degree + 1)
    to_series = np.linalg.inv(chebyshev.chebvander(x, degree))
    second = chebyshev.chebval(x, chebyshev.chebder(to_series, 2)).T[1:-1, 1:-1]
    values = solve_sylvester(second, second.T, source(n, x[1:-1, None], x[1:-1]))
    series = to_series @ np.pad(values, 1) @ to_series.T
    fine = np.linspace(-1, 1, 181)
    return relative(chebyshev.chebgrid2d(fine, fine, series), wave(n, fine[:, None], fine))


def burgers_fourier(reference, points=2048):
    """The start is odd and periodic, so the walls hold by themselves."""
    k = pi * np.arange(points // 2 + 1)

    def slope(_, series):
        flux = np.fft.rfft(np.fft.irfft(series) ** 2) / 2
        return -1j * k * flux - 0.01 / pi * k**2 * series

    start, t = np.fft.rfft(-sin(pi * (2 * np.arange(points) / points - 1))), reference["t"].ravel()
    series = solve_ivp(slope, (0, t[-1]), start, t_eval=t, rtol=1e-7, atol=1e-7).y
    values = np.exp(1j * np.outer(reference["x"] + 1, k)) @ series
    return relative(2 / points * values.real.T, reference["u"])


if __name__ == "__main__":
    cases = {
        "poisson, scikit-fem": lambda: poisson_elements(2, 64),
        "poisson, Chebyshev": lambda: poisson_chebyshev(2, 48),
        "poisson4, scikit-fem": lambda: poisson_elements(4, 96),
        "poisson4, Chebyshev": lambda: poisson_chebyshev(4, 64),
        "poisson16, Chebyshev": lambda: poisson_chebyshev(16, 160),
        "corner, scikit-fem": corner_elements,
    }
    if sys.argv[1:]:
        cases["burgers, Fourier"] = lambda: burgers_fourier(
            np.load(Path(sys.argv[1], "burgers.npz"))
        )
    for name, case in cases.items():
        start = time.process_time()
        print(f"{name}: relative L2 {case():.1e} in {time.process_time() - start:.2f} s")
