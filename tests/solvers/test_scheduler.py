import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from inr_cli.solvers.allocation import allocate
from inr_cli.solvers.scheduler import Goal, Ladder, TileScheduler

SIZES = np.array([3, 20, 45, 100])


def equal_tiles(errors, target):
    ladder = Ladder(np.array([9]), np.array([True]), np.zeros((len(errors), 1), np.float32), 0)
    return TileScheduler(np.array(errors), np.ones(len(errors)), ladder, Goal(target))


@given(errors=st.lists(st.floats(1e-6, 1), min_size=1, max_size=30), target=st.floats(1e-5, 0.1))
def test_the_tiles_left_alone_cannot_spoil_the_target(errors, target):
    error, active = np.array(errors), equal_tiles(errors, target).active(0)
    assert np.minimum(error, error[~active].max(initial=0)).mean() <= target
    assert active.any() or error.mean() <= target


@given(errors=st.lists(st.floats(1e-6, 1), min_size=1, max_size=30), share=st.floats(0.01, 0.9))
def test_only_tiles_above_the_water_line_take_a_step(errors, share):
    """If the others come down to that line, the target is met, with a little to spare."""
    error, target = np.array(errors), share * np.mean(errors)
    low, high = (
        brentq(lambda t, mean=mean: np.minimum(error, t).mean() - mean, 0, 1, xtol=1e-15)
        for mean in (0.9 * target, target)
    )
    active = equal_tiles(errors, target).active(0)
    assert active[error > high].all() and not active[error < low].any()


def test_a_tight_tile_is_left_alone_once_it_has_the_error_that_it_was_sized_for():
    ladder = Ladder(np.array([9]), np.array([False]), np.float32([[0.5], [0.1], [0.1]]), 0)
    scheduler = TileScheduler(np.ones(3), np.ones(3), ladder, Goal(0.7 / 3))
    scheduler.record(np.arange(3), np.array([0.4, 0.4, 0.08]))
    assert scheduler.active(1).tolist() == [False, True, False]
    assert scheduler.active(30).all()  # later, all make up for the slow one


def test_a_stuck_tile_starts_again_and_at_last_retires():
    scheduler, starts = equal_tiles([1.0], 1e-9), 0
    for _ in range(100):
        if scheduler.active(0).any():
            starts += scheduler.age[0] == 0
            scheduler.record(np.array([0]), np.array([0.9]))
    assert not scheduler.active(0).any() and starts == 4 and not scheduler.reached


@pytest.mark.parametrize(("expected", "error", "starts"), [(1e-3, 1, 4), (0.5, 1, 1), (0, 0.01, 1)])
def test_a_tight_tile_starts_again_only_if_it_is_left_nearly_flat(expected, error, starts):
    ladder = Ladder(np.array([9]), np.array([False]), np.float32([[expected]]), 0)
    scheduler = TileScheduler(np.ones(1), np.ones(1), ladder, Goal())
    for _ in range(100):
        if scheduler.active(0).any():
            scheduler.record(np.array([0]), np.array([error]))
    assert not scheduler.active(0).any() and scheduler.attempt[0] + 1 == starts


def test_later_steps_go_to_the_tiles_that_gain_most_for_their_cost():
    curves = np.float32([[1, 0.1, np.inf, np.inf]] * 4 + [[1, np.inf, np.inf, 0.1]] * 2)
    curves[:, 0] = np.inf
    ladder = Ladder(SIZES, np.zeros(4, bool), curves, 280)
    scheduler = TileScheduler(np.ones(6), np.full(6, 200.0), ladder, Goal())
    falls = np.array([0.99, 0.9, 0.9, 0.9, 0.99, 0.9])
    for step in range(1, 7):
        scheduler.record(np.arange(6), falls**step)
    assert scheduler.active(6).all()
    assert scheduler.active(40).tolist() == [True] * 4 + [False, True]  # the slow, large one waits


def falling_curves(seed, tiles):
    rng = np.random.default_rng(seed)
    return np.float32(
        10 ** rng.uniform(-3, 0, (tiles, 1)) * np.exp(-SIZES / rng.uniform(10, 40, (tiles, 1)))
    )


@given(seed=st.integers(0, 99), budget=st.integers(15, 520))
def test_a_budget_buys_nearly_the_least_error_of_any_choice(seed, budget):
    curves, tiles = falling_curves(seed, 5), np.arange(5)
    chosen = allocate(curves, SIZES, budget, 0)
    every = np.array(list(itertools.product(range(4), repeat=5)))
    least = curves[tiles, every[SIZES[every].sum(1) <= budget]].sum(1).min()
    assert SIZES[chosen].sum() <= budget and curves[tiles, chosen].sum() <= 1.5 * least


@pytest.mark.parametrize("equal", [False, True])
def test_a_target_takes_no_more_than_it_needs(equal):
    curves, tiles = falling_curves(0, 200), np.arange(200)
    curves = curves[:1].repeat(200, 0) if equal else curves
    allowed = 0.1 * curves[:, 0].sum()
    chosen = allocate(curves, SIZES, 10**6, allowed)
    assert 0.95 * allowed < curves[tiles, chosen].sum() <= allowed * 1.0001


def test_a_tile_that_falls_short_of_the_target_grows_within_the_budget():
    curves = np.float32([[1, 1e-2, 1e-3, 1e-4]] * 2)
    for budget, grown in ((500, [1]), (40, [])):
        ladder = Ladder(SIZES, np.zeros(4, bool), curves, budget)
        scheduler = TileScheduler(np.ones(2), np.ones(2), ladder, Goal(0.04))
        scheduler.record(np.arange(2), np.array([0.001, 0.5]))
        assert scheduler.grow(16).tolist() == grown
