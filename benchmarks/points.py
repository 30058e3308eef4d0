"""Scattered points: the error beside a thin-plate spline's, and whether a fit knows its error.

python benchmarks/points.py [--only heights|rows|gaps|times] [--seeds 0 1 2]
"""

import argparse
import subprocess
import time
from pathlib import Path

import numpy as np
from harness import INRFIT, SCRATCH, check, finish, fit
from matplotlib.cbook import get_sample_data
from scipy.interpolate import RBFInterpolator
from scipy.ndimage import map_coordinates
from scipy.spatial import Delaunay

import inr_cli

CORNER, SIDE = np.array([512_000.0, 5_403_000.0]), 4000.0  # metres


def hills(points):
    x, y = ((points - CORNER) / SIDE).T
    waves = 30 * np.sin(7 * x + 1) * np.cos(5 * y) + 8 * np.sin(23 * x * y)
    return 400 + waves + 120 * np.exp(-40 * ((x - 0.3) ** 2 + (y - 0.6) ** 2))


def terrain(points):
    """Real, rough ground: the elevation model among Matplotlib's samples."""
    elevation = get_sample_data("jacksboro_fault_dem.npz")["elevation"].astype(float)
    return map_coordinates(elevation, (340 * (points - CORNER) / SIDE).T)


def seabed(points):
    """200 waves, of lengths from a fifth of the side to three times it."""
    random = np.random.default_rng(3)
    waves = random.normal(size=(200, 2)) * np.exp(random.uniform(*np.log([2, 32]), (200, 1)))
    phases = (points - CORNER) / SIDE @ waves.T + random.uniform(0, 2 * np.pi, 200)
    return -3000 + 180 * np.sin(phases) @ np.linalg.norm(waves, axis=1) ** -0.8


def at_random(random, count):
    return random.random((count, 2))


def tracks(random, count, lines=10):
    """Straight, from one side to the opposite one."""
    along = np.linspace(0, 1, count // lines)
    ends = random.random((lines, 2))
    each = [np.column_stack([along, a + (b - a) * along]) for a, b in ends]
    return np.vstack([line[:, ::-1] if k % 2 else line for k, line in enumerate(each)])


def clusters(random, count, centres=20):
    middles = np.repeat(random.uniform(0.05, 0.95, (centres, 2)), count // centres, 0)
    return (middles + 0.015 * random.standard_normal(middles.shape)).clip(0, 1)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors), -1))


def survey(surface, pattern, count, noise, seed):
    """The rows, and the report of their fit."""
    random = np.random.default_rng(seed)
    points = CORNER + SIDE * pattern(random, count)
    fresh = CORNER + SIDE * random.random((5000, 2))
    values = surface(points) + noise * random.standard_normal(len(points))
    np.save(SCRATCH / "input.npy", np.column_stack([points, values]))
    report = fit("points", SCRATCH / "input.npy", "--seed", seed, "--no-figure", "--threads", 1)
    print(
        f"{surface.__name__}, {len(points):,} rows {pattern.__name__}, noise {noise} m, "
        f"seed {seed}: {report['model']['parameters']:,} parameters, "
        f"fit {report['seconds']['fit']:.0f} s, command {report['wall']:.0f} s"
    )
    return points, values, fresh, report


def spline_error(points, values, noise, places, truth):
    """With its smoothing chosen against the truth."""
    near = 50 if len(points) > 5000 else None
    splines = (
        RBFInterpolator(points / SIDE, values, near, smoothing)
        for smoothing in (np.geomspace(1e-5, 1, 11) if noise else [0])
    )
    return min(rms(spline(places / SIDE) - truth) for spline in splines)


def accuracy(surface, count, noise, seed):
    """The report, and our RMS error at fresh points over the spline's."""
    points, values, fresh, report = survey(surface, at_random, count, noise, seed)
    ours = rms(inr_cli.load(report["folder"]).at(fresh)[:, 0] - surface(fresh))
    spline = spline_error(points, values, noise, fresh, surface(fresh))
    print(f"  {ours:.3g} m, spline {spline:.3g} m")
    return report, ours / spline


def heights(seed):
    for surface, noise in ((hills, 0), (hills, 2), (terrain, 0), (terrain, 20)):
        check("error over the spline's", accuracy(surface, 2000, noise, seed)[1], at_most=1)


def rows(seed):
    for surface, noise in ((hills, 2), (terrain, 0)):
        check("GB", accuracy(surface, 200_000, noise, seed)[0]["gigabytes"], at_most=2)


def honesty(surface, pattern, noise, seed):
    """At the points of the written grid that lie in the rows' hull."""
    points, values, _, report = survey(surface, pattern, 1000, noise, seed)
    with np.load(Path(report["folder"], "reconstruction.npz")) as grid:
        places = np.stack(np.meshgrid(grid["1"], grid["2"], indexing="ij"), -1)[::3, ::3]
        inside = Delaunay(points - CORNER).find_simplex(places - CORNER) >= 0
        fitted, std = (grid[name][::3, ::3][inside] for name in ("3", "3_std"))
    truth, metrics = surface(places[inside]), report["metrics"]
    error, spline = rms(fitted - truth), spline_error(points, values, noise, places[inside], truth)
    print(f"  {error:.3g} m, spline {spline:.3g} m")
    check("estimated over true error", metrics["estimated_error"] / error, 2, 0.5)
    check(
        "held-out over true, with noise",
        metrics["held_out"]["rms"] / np.hypot(error, noise),
        2,
        0.5,
    )
    check("% within two deviations", 100 * np.mean(np.abs(fitted - truth) < 2 * std), 99, 85)


def gaps(seed):
    for surface, noise in ((hills, 2), (seabed, 5), (terrain, 0)):
        for pattern in (at_random, tracks, clusters):
            honesty(surface, pattern, noise, seed)


def times(seed):
    """Of the whole command, and from a signal in the first level to the exit."""
    walls = [survey(terrain, at_random, n, 0, seed)[3]["wall"] for n in (300, 3000, 30_000)]
    check("seconds more for ten times the rows", min(np.diff(walls)), at_least=0)
    folder = SCRATCH / f"stopped{seed}"
    flags = "--out", folder, "--threads", "1", "--no-figure", "--quiet"
    with subprocess.Popen([*INRFIT, "points", SCRATCH / "input.npy", *flags]) as process:
        while process.poll() is None and not (folder / ".unfinished").exists():
            time.sleep(0.1)
        time.sleep(3)
        process.terminate()
        start = time.perf_counter()
    check("seconds from a signal to the exit", time.perf_counter() - start, at_most=10)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (heights, rows, gaps, times)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="of the rows and the fit")
    options = parser.parse_args()
    for name in options.only:
        for seed in options.seeds:
            parts[name](seed)
    finish()
