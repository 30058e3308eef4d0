import numpy as np
import pytest

from inr_cli.formats.meshes import Mesh

RING, TUBE = 0.7, 0.3


class Torus:
    """Around the z axis, just within the unit sphere."""

    volume = 2 * np.pi**2 * RING * TUBE**2

    @staticmethod
    def distance(points):
        return np.hypot(np.hypot(points[:, 0], points[:, 1]) - RING, points[:, 2]) - TUBE

    @staticmethod
    def at(u, v):
        """Points and normals."""
        outwards = np.stack([np.cos(u), np.sin(u), 0 * u], 1)
        normals = np.cos(v)[:, None] * outwards + np.sin(v)[:, None] * [0, 0, 1]
        return RING * outwards + TUBE * normals, normals

    def mesh(self, along=64, around=32):
        u, v = np.indices((along, around)).reshape(2, -1) * 2 * np.pi / [[along], [around]]
        index = np.arange(along * around).reshape(along, around)
        a, b, c, d = (np.roll(index, s, (0, 1)) for s in ((0, 0), (-1, 0), (-1, -1), (0, -1)))
        return Mesh(self.at(u, v)[0], np.stack([a, b, c, a, c, d], -1).reshape(-1, 3))

    def points(self, count, noise=0.0):
        random = np.random.default_rng(0)
        points, normals = self.at(*random.uniform(0, 2 * np.pi, (2, count)))
        return points + random.normal(0, noise, points.shape), normals


@pytest.fixture(scope="session")
def torus():
    return Torus()
