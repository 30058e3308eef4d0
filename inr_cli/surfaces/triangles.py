"""Measures of a triangle mesh, and queries against it."""

import os
import weakref
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from inr_cli.errors import needs_extra
from inr_cli.formats.meshes import Mesh

_THREADS = "IGL_NUM_THREADS"
_LONG = 1e6  # a ray's direction. With a length of 1, libigl takes it as parallel to small faces.


def libigl(threads: int | None = None) -> Any:
    """It takes its number of threads from the environment, once, at its first parallel loop."""
    igl = needs_extra("igl", "shapes", "A shape is measured by libigl", "libigl")
    if threads and _THREADS not in os.environ:
        os.environ[_THREADS] = str(threads)
        try:
            igl.fast_winding_number(np.eye(3), np.array([[0, 1, 2]]), np.zeros((1, 3)))
        finally:
            del os.environ[_THREADS]
    return igl


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-300)


def components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A label from 0 for each node of a graph with these edges."""
    graph = coo_array((np.ones(first.size, bool), (first.ravel(), second.ravel())), (count, count))
    return connected_components(graph, directed=False)[1]


class Triangles:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self.vertices = np.ascontiguousarray(mesh.vertices)
        self.faces = np.ascontiguousarray(mesh.faces)
        a, b, c = (self.vertices[corner] for corner in self.faces.T)
        cross = np.cross(b - a, c - a)
        self.centres, self.normals = (a + b + c) / 3, unit(cross)
        self.areas = np.linalg.norm(cross, axis=1) / 2
        self.area = float(self.areas.sum())
        self._trees: dict[str, Any] = {}
        weakref.finalize(self, self._trees.clear)  # libigl lists any that are alive at exit

    @property
    def volume(self) -> float:
        return float(self.areas @ (self.centres * self.normals).sum(1) / 3)

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each face's three edges, numbered; and how many faces each edge has."""
        ends = self.faces, np.roll(self.faces, -1, 1)
        keys = np.minimum(*ends) * len(self.vertices) + np.maximum(*ends)
        _, edges, uses = np.unique(keys, return_inverse=True, return_counts=True)
        return edges.reshape(-1, 3), uses

    @property
    def at_rim(self) -> np.ndarray:
        """[faces]: whether a hole, or the end of a sheet, lies beside it."""
        edges, uses = self._edges
        return (uses[edges] % 2 == 1).any(1)

    @property
    def closed(self) -> bool:
        return not self.at_rim.any()

    @cached_property
    def parts(self) -> np.ndarray:
        """[faces]: a label from 0 for each connected part."""
        labels = components(len(self.vertices), self.faces[:, :2], self.faces[:, 1:])
        return np.unique(labels[self.faces[:, 0]], return_inverse=True)[1]

    @property
    def genus(self) -> int | None:
        """Summed over the parts, of a closed manifold."""
        uses = self._edges[1]
        euler = len(self.vertices) - len(uses) + len(self.faces)
        return int(self.parts.max()) + 1 - euler // 2 if (uses == 2).all() else None

    def sample(self, count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Points evenly over the area, in random order, and their faces."""
        places = (np.arange(count) + random.random(count)) * (self.area / count)
        faces = random.permutation(np.searchsorted(self.areas.cumsum()[:-1], places))
        return self.within(faces, random), faces

    def within(self, faces: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A random point of each of these faces."""
        u, v = np.sort(random.random((2, len(faces), 1)), 0)
        a, b, c = (self.vertices[corner] for corner in self.faces[faces].T)
        return u * a + (v - u) * b + (1 - v) * c

    def _tree(self, kind: str) -> Any:
        if kind not in self._trees:
            self._trees[kind] = getattr(libigl(), kind)()
            self._trees[kind].init(self.vertices, self.faces)
        return self._trees[kind]

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's distance, and the face at that distance."""
        squares, faces, _ = self._tree("AABB").squared_distance(
            self.vertices, self.faces, np.ascontiguousarray(points)
        )
        return np.sqrt(squares).reshape(-1), np.reshape(faces, -1)

    def winding(self, points: np.ndarray) -> np.ndarray:
        """The solid angle of the faces over 4π: 1 inside a closed mesh, and 0 outside."""
        return self._tree("FastWindingNumberBVH").winding_number(np.ascontiguousarray(points))

    def cast(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first face that each ray meets, or -1; and how far along the ray it is."""
        faces, steps, _ = self._tree("AABB").intersect_ray_first(
            self.vertices, self.faces, origins, _LONG * directions
        )
        return faces, _LONG * steps
