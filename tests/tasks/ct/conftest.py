import numpy as np
import pytest

import inr_cli


class Discs:
    """A phantom of discs (x, y, radius, attenuation), with its exact line integrals."""

    def __init__(self, *discs):
        self.discs = discs

    def picture(self, size):
        along = (np.arange(4 * size) + 0.5) / 4 - size / 2
        x, y = np.meshgrid(along, -along)
        fine = sum(mu * (np.hypot(x - a, y - b) < r) for a, b, r, mu in self.discs)
        return fine.reshape(size, 4, size, 4).mean((1, 3))

    def scan(self, bins, degrees, center=None, source=1e9):
        center = (bins - 1) / 2 if center is None else center
        angle = np.radians(degrees)[:, None, None]
        s = (np.arange(bins) - np.reshape(center, (-1, 1)))[..., None] + (np.arange(4) - 1.5) / 4
        x, y = source * np.sin(angle), -source * np.cos(angle)
        dx, dy = s * np.cos(angle) - x, s * np.sin(angle) - y
        total = 0
        for a, b, r, mu in self.discs:
            distance = ((a - x) * dy - (b - y) * dx) / np.hypot(dx, dy)
            total = total + 2 * mu * np.sqrt(np.maximum(r * r - distance**2, 0))
        return total.mean(2)

    def error(self, image):
        truth = self.picture(len(image))
        return np.linalg.norm(image - truth) / np.linalg.norm(truth)


class Balls:
    """A phantom of balls (x, y, z, radius, attenuation). z counts from the detector's middle."""

    def __init__(self, *balls):
        self.balls = balls

    def volume(self, slices, size):
        x, z = ((np.arange(3 * n) + 0.5) / 3 - n / 2 for n in (size, slices))
        fine = sum(
            mu * ((x - a) ** 2 + (-x[:, None] - b) ** 2 + (z[:, None, None] - c) ** 2 < r * r)
            for a, b, c, r, mu in self.balls
        )
        return fine.reshape(slices, 3, size, 3, size, 3).mean((1, 3, 5))

    def scan(self, rows, bins, degrees, source=1e7, along=0, across=0, middle=0, turn=0):
        """The source faces the row at `middle`. The views are moved, and the camera is turned."""
        angle, along, across = (
            np.reshape(x, (-1, 1, 1)) for x in (np.radians(degrees), along, across)
        )
        u, v = ((np.arange(2 * n) + 0.5) / 2 - n / 2 for n in (bins, rows))
        u, v = u - along, v[:, None] - middle - across
        u, v = u * np.cos(turn) - v * np.sin(turn), v * np.cos(turn) + u * np.sin(turn)
        total = 0
        for a, b, c, r, mu in self.balls:
            side = a * np.cos(angle) + b * np.sin(angle)
            depth, up = source - a * np.sin(angle) + b * np.cos(angle), c - middle
            cross = depth * v - up * source, up * u - side * v, side * source - depth * u
            square = sum(part**2 for part in cross) / (u * u + v * v + source**2)
            total = total + 2 * mu * np.sqrt(np.maximum(r * r - square, 0))
        return total.reshape(-1, rows, 2, bins, 2).mean((2, 4))


@pytest.fixture
def balls():
    return Balls


@pytest.fixture
def discs():
    return Discs


@pytest.fixture
def saved(tmp_path):
    def save(array, name="scan.npy"):
        np.save(tmp_path / name, array)
        return tmp_path / name

    return save


@pytest.fixture
def fit(saved, tmp_path):
    def run(array, **options):
        options = {"steps": 80, "threads": 1} | options
        run = inr_cli.fit("ct", saved(array), out_root=tmp_path, **options)
        return np.load(run.folder / "reconstruction.npy"), run

    return run
