"""Long work as a generator, which yields wherever it may be left for a signal or a limit."""

from collections.abc import Callable, Generator, Hashable
from typing import TypeVar

Found = TypeVar("Found")
Score = TypeVar("Score")
Trial = TypeVar("Trial", bound=Hashable)
Work = Generator[None, None, Found]


class _Untried(Exception):
    pass


def completed(work: Work[Found]) -> Found:
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


def trial_by_trial(
    search: Callable[[Callable[[Trial], Score]], Found], score: Callable[[Trial], Score]
) -> Work[Found]:
    """`search(score)`, with a pause after each new trial. A search that calls back cannot pause, so
    it is left there, and runs again on the scores so far. It must be cheap and deterministic."""
    scores: dict[Trial, Score] = {}

    def known(trial: Trial) -> Score:
        if trial not in scores:
            raise _Untried(trial)
        return scores[trial]

    while True:
        try:
            return search(known)
        except _Untried as untried:
            (trial,) = untried.args
        scores[trial] = score(trial)
        yield
