"""Compositional test problems: train on single parts, then test on their combinations.

The paper's generators are not public. These follow its four kinds, with our own numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from skimage.transform import AffineTransform, warp

from inr_cli.apps.vn.settings import VnNetworkSettings

Array = NDArray[np.floating]
Predictor = Callable[[Array], Array]  # rows with NaN in them -> the whole rows
TEST_ROWS = 500
ROLLOUT_SYSTEMS, ROLLOUT_STEPS, ROLLOUT_SECONDS = 32, 50, 5.0
ESCAPED = 1e3  # positions and velocities are held within this, so that an error stays finite


@dataclass(frozen=True)
class Case:
    """Test rows: what the model is `given`, with NaN where hidden, and the `truth`.

    The error is taken over the hidden entries, or over all entries if none is hidden.
    """

    given: Array
    truth: Array

    def mse(self, estimate: Array) -> float:
        hidden = np.isnan(self.given)
        errors = np.square(estimate - self.truth)
        return float(errors[hidden].mean() if hidden.any() else errors.mean())

    def score(self, predict: Predictor) -> float:
        return self.mse(predict(self.given))


@dataclass(frozen=True)
class BenchProblem:
    """Training rows and named cases, of which the first is in distribution."""

    train: Array
    cases: dict[str, Case]
    network: VnNetworkSettings
    targets: int = 0  # how many of the last columns are targets


def _hide_last(rows: Array, columns: int) -> Case:
    given = rows.copy()
    given[:, -columns:] = np.nan
    return Case(given, rows)


def _hide_at_random(rng: Generator, rows: Array, share: float) -> Case:
    return Case(np.where(rng.random(rows.shape) < share, np.nan, rows), rows)


def planted(
    rng: Generator, count: int, atoms: int = 64, width: int = 32, active: int = 3
) -> tuple[Array, Array]:
    """Rows that each mix `active` random unit atoms, with normal weights; and those atoms."""
    dictionary = rng.normal(size=(atoms, width))
    dictionary /= np.linalg.norm(dictionary, axis=1, keepdims=True)
    chosen = rng.random((count, atoms)).argsort(axis=1)[:, :active]
    return np.einsum("nk,nkw->nw", rng.normal(size=chosen.shape), dictionary[chosen]), dictionary


def _bumps(rng: Generator, count: int, central: bool = False) -> Array:
    """Gaussians (sigma 2, peak 1) on 28 x 28, centred outside the central 6 x 6, or inside it."""
    reach = 3 if central else 10.5
    centres = 13.5 + rng.uniform(-reach, reach, (2 * count + 50, 2))
    inside = (np.abs(centres - 13.5) <= 3).all(axis=1)
    profiles = np.exp(-np.square(np.arange(28) - centres[inside == central][:count, :, None]) / 8)
    return np.einsum("ny,nx->nyx", profiles[:, 0], profiles[:, 1]).reshape(count, -1)


def bumps(rng: Generator) -> BenchProblem:
    """Reconstruct pictures of one, two and three bumps, having seen single ones."""
    tests = {
        name: np.sum([_bumps(rng, TEST_ROWS) for _ in range(parts)], axis=0)
        for parts, name in enumerate(["one bump", "two bumps", "three bumps"], start=1)
    }
    tests["unseen centre"] = _bumps(rng, TEST_ROWS, central=True)
    cases = {name: Case(rows, rows) for name, rows in tests.items()}
    return BenchProblem(_bumps(rng, 4000), cases, VnNetworkSettings(atoms=128, k=8))


def _functions(rng: Generator, family: NDArray[np.integer]) -> Array:
    """One function on 128 points for each entry of `family`, with an RMS in 0.5..1.5."""
    count, t = len(family), np.arange(128) / 128
    phase = rng.uniform(0, 2 * np.pi, (count, 1))

    def wave(lowest: int, highest: int, time: Array) -> Array:
        return np.sin(2 * np.pi * rng.integers(lowest, highest + 1, (count, 1)) * time + phase)

    cubics = np.polynomial.legendre.legval(2 * t - 1, rng.normal(size=(4, count)))
    families = np.stack([wave(2, 10, t), np.tanh(4 * wave(2, 5, t)), wave(4, 8, t**2), cubics])
    rows = families[family, np.arange(count)]
    return rows * rng.uniform(0.5, 1.5, (count, 1)) / np.sqrt(np.square(rows).mean(1))[:, None]


def function_sums(rng: Generator, count: int, parts: int) -> Array:
    """Sums over `parts` different families (sine, square, chirp, cubic), with noise of 0.05."""
    families = rng.random((count, 4)).argsort(axis=1).T[:parts]
    total = np.sum([_functions(rng, family) for family in families], axis=0)
    return total + rng.normal(scale=0.05, size=total.shape)


def functions(rng: Generator) -> BenchProblem:
    """Forecast the last quarter of sums of functions, having seen single ones."""
    cases = {
        name: _hide_last(function_sums(rng, TEST_ROWS, parts), 32)
        for parts, name in enumerate(["one family", "two families", "three families"], start=1)
    }
    return BenchProblem(function_sums(rng, 8000, 1), cases, VnNetworkSettings(atoms=256, k=4))


def _accelerations(state: Array, flags: Array) -> Array:
    """`state` (N, 20) holds five bodies' positions, then their velocities; `flags` is (N, 4)."""
    position, velocity = state.reshape(-1, 2, 5, 2).swapaxes(0, 1)
    towards = position[:, None] - position[:, :, None]  # (N, body, other, 2)
    softened = (np.square(towards).sum(-1, keepdims=True) + 0.5) ** 1.5
    gravity = (towards / softened).sum(2)
    springs = 0.1 * towards.sum(2)
    drag = -0.3 * velocity * np.linalg.norm(velocity, axis=-1, keepdims=True)
    magnetic = 0.5 * velocity[..., ::-1] * [1, -1]
    forces = np.stack([gravity, springs, drag, magnetic])
    return np.einsum("nf,fnbx->nbx", flags, forces).reshape(-1, 10)


def _systems(rng: Generator, count: int, forces: int) -> tuple[Array, Array]:
    """Random states, each under `forces` of the four forces."""
    state = rng.normal(size=(2, count, 10)).swapaxes(0, 1).reshape(count, 20)
    return state, (rng.random((count, 4)).argsort(axis=1) < forces).astype(float)


def _body_rows(state: Array, flags: Array) -> Array:
    """The state times each flag, then the accelerations."""
    inputs = (flags[:, :, None] * state[:, None]).reshape(len(state), -1)
    return np.hstack([inputs, _accelerations(state, flags)])


def _bodies(rng: Generator, count: int, forces: int) -> Array:
    return _body_rows(*_systems(rng, count, forces))


@dataclass(frozen=True)
class Rollout(Case):
    """The model's accelerations are integrated, and the error is that of the last positions."""

    state: Array
    flags: Array

    def score(self, predict: Predictor) -> float:
        def predicted(state: Array) -> Array:
            return predict(_hide_last(_body_rows(state, self.flags), 10).given)[:, -10:]

        truth = self._integrate(lambda state: _accelerations(state, self.flags))
        return float(np.square(self._integrate(predicted) - truth)[:, :10].mean())

    def _integrate(self, accelerations: Callable[[Array], Array]) -> Array:
        """Classical Runge-Kutta."""

        def rate(state: Array) -> Array:
            return np.hstack([state[:, 10:], accelerations(state)])

        state, step = self.state, ROLLOUT_SECONDS / ROLLOUT_STEPS
        for _ in range(ROLLOUT_STEPS):
            k1 = rate(state)
            k2 = rate(state + step / 2 * k1)
            k3 = rate(state + step / 2 * k2)
            k4 = rate(state + step * k3)
            state = (state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)).clip(-ESCAPED, ESCAPED)
        return state


def nbody(rng: Generator) -> BenchProblem:
    """Predict accelerations under several forces, having seen one force at a time."""
    cases = {
        name: _hide_last(_bodies(rng, TEST_ROWS, forces), 10)
        for forces, name in enumerate(["one force", "two forces", "three forces"], start=1)
    }
    return BenchProblem(
        _bodies(rng, 8000, 1), cases, VnNetworkSettings(atoms=256, k=16), targets=10
    )


def rollouts(rng: Generator) -> BenchProblem:
    """Follow the bodies of `nbody` for five seconds, on predicted accelerations alone."""
    problem = nbody(rng)
    cases: dict[str, Case] = {}
    for forces, (name, case) in enumerate(problem.cases.items(), start=1):
        cases[name] = Rollout(case.given, case.truth, *_systems(rng, ROLLOUT_SYSTEMS, forces))
    return replace(problem, cases=cases)


# Each digit is one pen stroke through points of a 5 x 9 lattice, written "xy xy ...".
_STROKES = (
    "20 01 04 07 28 47 44 41 20",
    "12 20 28",
    "02 10 30 42 34 08 48",
    "01 20 42 24 46 28 07",
    "38 30 05 45",
    "40 10 04 33 46 28 07",
    "30 12 06 28 46 34 05",
    "00 40 18",
    "24 02 20 42 06 28 46 24",
    "43 14 02 20 42 36 18",
)


def _pen_digit(rng: Generator) -> Array:
    """A 28 x 28 digit, drawn with an unsteady hand."""
    lattice = np.array([divmod(int(point), 10) for point in _STROKES[rng.integers(10)].split()])
    corners = lattice * [2.5, 2] + [8.5, 5.5] + rng.normal(scale=0.5, size=lattice.shape)
    path = np.linspace(corners[:-1], corners[1:], 12).reshape(-1, 2, 1)
    across, down = np.square(np.arange(28) - path).transpose(1, 0, 2)
    distance = np.sqrt((down[:, :, None] + across[:, None, :]).min(axis=0))
    return np.clip(1.8 - distance, 0, 1)


def _moved_digits(rng: Generator, count: int, moves: int) -> Array:
    """Digits under `moves` of three changes: a shift, a rotation and a zoom."""
    rows = []
    for _ in range(count):
        shift, turn, zoom = rng.permutation(3) < moves
        change = AffineTransform(
            translation=13.5 + shift * rng.uniform(-3, 3, 2),
            rotation=turn * rng.uniform(-0.6, 0.6),
            scale=1 + zoom * rng.uniform(-0.25, 0.25),
        )
        rows.append(warp(_pen_digit(rng), AffineTransform(translation=(-13.5, -13.5)) + change))
    return np.reshape(rows, (count, -1))


def digits(rng: Generator) -> BenchProblem:
    """Fill in half the pixels of digits, having seen them shifted, rotated or zoomed."""
    tests = {
        "one move": _moved_digits(rng, TEST_ROWS, 1),
        "three moves": _moved_digits(rng, TEST_ROWS, 3),
        "two digits": _moved_digits(rng, TEST_ROWS, 1) + _moved_digits(rng, TEST_ROWS, 1),
    }
    cases = {name: _hide_at_random(rng, rows, 0.5) for name, rows in tests.items()}
    return BenchProblem(_moved_digits(rng, 4000, 1), cases, VnNetworkSettings(atoms=256, k=16))


def hierarchy(rng: Generator) -> BenchProblem:
    """Fill in the last quarter of rows that have two real levels: parts, and objects of parts.

    Each of 32 parts covers its own 16 of the 512 columns, and each of 200 objects is a fixed
    mixture of 6 parts. Only knowledge of the objects can tell the hidden parts.
    """
    parts = np.kron(np.eye(32), np.ones(16)) * rng.normal(size=512)
    members = rng.random((200, 32)).argsort(axis=1) < 6
    objects = (members * rng.uniform(0.5, 1.5, members.shape)) @ parts

    def scenes(count: int, present: int) -> Array:
        weights = (rng.random((count, 200)).argsort(axis=1) < present) * rng.uniform(
            0.5, 1.5, (count, 200)
        )
        return weights @ objects + rng.normal(scale=0.05, size=(count, 512))

    cases = {
        name: _hide_last(scenes(TEST_ROWS, present), 128)
        for present, name in enumerate(["one object", "two objects"], start=1)
    }
    return BenchProblem(scenes(4000, 1), cases, VnNetworkSettings(atoms=40, k=8, upper_atoms=256))


PROBLEMS: dict[str, Callable[[Generator], BenchProblem]] = {
    "bumps": bumps,
    "functions": functions,
    "nbody": nbody,
    "rollouts": rollouts,
    "digits": digits,
    "hierarchy": hierarchy,
}
