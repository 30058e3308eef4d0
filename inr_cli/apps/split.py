"""Holding out samples, for the tasks that learn from a set of them."""

import numpy as np

MOST_HELD_OUT = 2000


def split(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices to train on and to hold out (a fifth, at most 2,000), each in random order."""
    order = np.random.default_rng(seed).permutation(count)
    held_out = min(MOST_HELD_OUT, max(1, count // 5))
    return order[held_out:], order[:held_out]
