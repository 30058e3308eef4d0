"""Data that a fit never sees, to score it or to choose its settings."""

import numpy as np


def held_out(count: int, held: int, seed: int | None) -> np.ndarray:
    """True at `held` of `count` places: at random, or with no seed evenly and never at the ends.

    Saved models hold a fingerprint of the random choice, so it must not change.
    """
    if seed is None:
        places = ((np.arange(held) + 0.5) * count / max(held, 1)).astype(int)
    else:
        places = np.random.default_rng(seed).choice(count, held, replace=False)
    chosen = np.zeros(count, bool)
    chosen[places] = True
    return chosen
