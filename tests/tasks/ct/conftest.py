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
        s = (np.arange(bins) - center)[:, None] + (np.arange(4) - 1.5) / 4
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
