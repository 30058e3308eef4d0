"""Signed distances of imperfect meshes, isosurfaces, and the surfaces of point clouds."""

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from skimage.measure import marching_cubes

from inr_cli.export.isosurface import Isosurface
from inr_cli.formats.meshes import Mesh, cloud
from inr_cli.surfaces.scan import Scan, without_strays
from inr_cli.surfaces.solid import Solid
from inr_cli.surfaces.triangles import Triangles

PLACES = np.random.default_rng(1).uniform(-1, 1, (3000, 3))


def solid(*parts):
    whole = trimesh.util.concatenate([trimesh.Trimesh(*part[:2], process=False) for part in parts])
    return Solid.of(Mesh(np.array(whole.vertices), np.array(whole.faces)), np.random.default_rng(0))


def box(low, high):
    made = trimesh.creation.box(bounds=[low, high])
    return Mesh(np.array(made.vertices), np.array(made.faces))


def box_distance(points, low, high):
    beyond = np.maximum(low - points, points - high)
    return np.linalg.norm(beyond.clip(min=0), axis=1) + beyond.max(1).clip(max=0)


@pytest.mark.parametrize("fault", ["none", "flipped", "inside out", "soup", "doubled", "hole"])
def test_a_faulty_mesh_has_the_distance_of_the_sound_one(torus, fault):
    vertices, faces, _ = torus.mesh()
    flipped = np.where(
        np.random.default_rng(0).random((len(faces), 1)) < 0.5, faces, faces[:, ::-1]
    )
    mesh = {
        "none": (vertices, faces),
        "flipped": (vertices, flipped),
        "inside out": (vertices, faces[:, ::-1]),
        "soup": (vertices[flipped].reshape(-1, 3), np.arange(faces.size).reshape(-1, 3)),
        "doubled": (vertices, np.r_[faces, faces[:, ::-1]]),
        "hole": (vertices, faces[np.linalg.norm(vertices[faces[:, 0]] - [1, 0, 0], axis=1) > 0.12]),
    }[fault]
    tolerance = 0.03 if fault == "hole" else 0.004
    np.testing.assert_allclose(solid(mesh)(PLACES), torus.distance(PLACES), atol=tolerance)


@pytest.mark.parametrize("start", [0.0, -0.2], ids=["touching", "overlapping"])
def test_two_boxes_have_the_distance_of_their_union(start):
    union = solid(box([-0.5, -0.4, -0.4], [0, 0.4, 0.4]), box([start, -0.4, -0.4], [0.5, 0.4, 0.4]))
    ends = np.array([0.5, 0.4, 0.4])
    np.testing.assert_allclose(union(PLACES), box_distance(PLACES, -ends, ends), atol=0.005)


def test_a_cavity_stays_empty_and_a_fin_gets_a_thickness():
    outer, inner = box([-0.5] * 3, [0.5] * 3), box([-0.2] * 3, [0.2] * 3)
    fin = np.array([[0.5, -0.3, 0], [0.9, -0.3, 0], [0.9, 0.3, 0], [0.5, 0.3, 0]])
    shape = solid(outer, (inner.vertices, inner.faces[:, ::-1]), (fin, [[0, 1, 2], [0, 2, 3]]))
    np.testing.assert_allclose(
        shape(np.array([[0.0, 0, 0], [0, 0.35, 0]])), [0.2, -0.15], atol=1e-3
    )
    heights = np.linspace(-0.1, 0.1, 200)
    inside = shape(np.c_[0 * heights + 0.75, 0 * heights, heights]) < 0
    assert 0.01 < np.ptp(heights[inside]) < 0.02


@settings(max_examples=5)
@given(st.integers(0, 99), st.tuples(*[st.integers(6, 45)] * 3))
def test_an_isosurface_is_that_of_the_dense_grid(seed, counts):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=counts), 2)
    values = np.pad(values - values.mean(), 1, constant_values=values.std())

    def function(points):
        return values[tuple(points.round().astype(int).T)]

    found = Triangles(Isosurface(function, np.zeros(3), 1.0, values.shape).search(1))
    dense = trimesh.Trimesh(*marching_cubes(values, 0)[:2], process=False)
    assert found.closed and len(found.faces) == pytest.approx(len(dense.faces), rel=0.01)
    assert found.volume == pytest.approx(abs(dense.volume), rel=2e-3)


def test_a_fine_isosurface_of_a_distance_looks_only_near_it_and_misses_no_part(torus):
    asked = []

    def function(points):
        asked.append(len(points))
        return np.minimum(torus.distance(points), np.linalg.norm(points - 0.8, axis=1) - 0.03)

    found = Triangles(Isosurface(function, np.full(3, -1.1), 0.02, (111,) * 3).search(16, True))
    assert (found.parts.max() + 1, found.genus) == (2, 1) and sum(asked) < 0.15 * 111**3
    assert found.volume == pytest.approx(torus.volume, rel=0.003)


@pytest.mark.parametrize("given", ["none", "long", "either side", "inwards", "colours", "gaps"])
def test_a_cloud_gets_outward_normals_whatever_the_file_has(torus, given):
    (points, true), random, notes = torus.points(1500), np.random.default_rng(0), []
    normals = {
        "none": None,
        "long": true * random.uniform(0.01, 50, (1500, 1)),
        "either side": true * random.choice([-1, 1], (1500, 1)),
        "inwards": -true,
        "colours": random.random((1500, 3)),
        "gaps": true * random.choice([1, 0, np.nan], (1500, 1)),
    }[given]
    found = Scan(cloud(points, normals), notes).cloud.normals
    assert (found * true).sum(1).min() > 0.8
    assert bool(notes) == (given in ("either side", "inwards", "colours"))


def test_more_noise_gets_more_smoothing_and_the_surface_is_better_than_the_points(torus):
    clean, noisy = (Scan(cloud(torus.points(3000, noise)[0]), []) for noise in (0, 0.015))
    assert noisy.smoothing.neighbours > 3 * clean.smoothing.neighbours
    assert np.abs(torus.distance(noisy.quadrics.points)).mean() < 0.3 * 0.015


def test_stray_points_go_and_the_others_stay(torus):
    strays = PLACES[np.abs(torus.distance(PLACES)) > 0.2][:150]
    kept = without_strays(np.r_[torus.points(4000, 0.003)[0], strays, [[1e6, 0, 0]]])
    assert kept[:4000].mean() > 0.99 and not kept[4000:].any()
