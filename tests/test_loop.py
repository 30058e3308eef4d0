import itertools
import math

import pytest

from inr_cli.loop import Limits, Progress, run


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
