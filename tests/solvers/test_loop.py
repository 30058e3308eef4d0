import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inr_cli.solvers.loop import Limits, Progress, run
from inr_cli.solvers.scheduler import Goal, TileScheduler


class Scripted:
    def __init__(self, *losses):
        self.losses, self.spent = losses, []

    def advance(self, spent):
        self.spent.append(spent)
        steps = len(self.spent)
        return Progress(steps, self.losses[steps - 1], "converged" if steps == 5 else None)


@pytest.mark.parametrize(
    ("limits", "third", "reason", "steps"),
    [
        (Limits(), 3, "converged", 5),
        (Limits(steps=2), 3, "steps", 2),
        (Limits(seconds=3), 3, "time", 3),
        (Limits(), math.nan, "diverged", 3),
    ],
)
def test_each_outcome_is_named(limits, third, reason, steps):
    outcome = run(Scripted(5, 4, third, 2, 1), limits, clock=itertools.count().__next__)
    assert (outcome.reason, outcome.steps, len(outcome.history)) == (reason, steps, steps)


def test_an_interrupted_loop_goes_on_with_its_schedule():
    learner = Scripted(5, 4, 3, 2, 1)
    outcome = run(learner, Limits(steps=4), interrupted=lambda: len(learner.spent) == 2)
    assert outcome.reason == "interrupted"
    outcome.reason = None
    assert run(learner, Limits(steps=4), outcome).reason == "steps"
    assert learner.spent == [0, 0.25, 0.5, 0.75]


@given(errors=st.lists(st.floats(1e-6, 1), min_size=1, max_size=30), target=st.floats(1e-5, 0.1))
def test_the_tiles_left_alone_cannot_spoil_the_target(errors, target):
    error = np.array([errors])
    active = TileScheduler(error, np.ones(len(errors)), [True], Goal(target)).active(0)
    level = error[~active].max(initial=0)
    assert np.minimum(error, level).mean() <= target
    assert active.any() or error.mean() <= target


def test_a_stuck_tile_starts_again_and_at_last_retires():
    scheduler, tile, starts = (
        TileScheduler(np.ones((1, 1)), np.ones(1), [True], Goal(1e-9)),
        np.array([0]),
        0,
    )
    while scheduler.active(0).any():
        starts += scheduler.age[0, 0] == 0
        scheduler.record(0, tile, np.array([0.5]))
    assert starts == 4 and scheduler.error[0, 0] == 0.5
