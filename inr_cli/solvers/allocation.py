"""How many parameters each tile gets. This runs on the host.

A ladder is a list of ever larger networks, and `curves` [tiles, rungs] has the squared error that
each tile is expected to keep on each rung. Tiles are independent, so the best choice minimises
error + λ·parameters in every tile with one common λ.
"""

import numpy as np

# Fitted to photographs: a network leaves the error of a tile's largest cosines, if there are
# _COSINES of them for each of its parameters beyond _OVERHEAD times the least network's.
_COSINES, _OVERHEAD = 0.7, 0.75
_BLENDED_OVERHEAD = 0.35  # where neighbours share the work at a tile's edge
# Of a tile's variance: with few parameters, a fit seldom gets lower. A window of sound does, as
# it starts from its own sinusoids.
_TIGHT_FLOOR, _SOUND_FLOOR = 1e-5, 1e-9
_PLANE_FLOOR = 0.02  # a slope is not quite a cosine
_BISECTIONS = 30
_LAST_UPGRADES = 8


def expected_errors(
    power: np.ndarray, sizes: list[int], exact: int, blended: bool = False
) -> np.ndarray:
    """The curves, from each tile's squared cosine coefficients [tiles, *shape] about its mean.

    The first rung is a plane, and a network of `exact` parameters or more matches every sample.
    """
    shape, power = power.shape[1:], power.reshape(len(power), -1)
    variance, samples = power.sum(1, keepdims=True), power.shape[1]
    slopes = np.cumprod([1, *shape[:0:-1]])[np.array(shape[::-1]) > 1]  # each axis's first cosine
    plane = np.maximum(variance - power[:, slopes].sum(1, keepdims=True), _PLANE_FLOOR * variance)
    networks = np.array(sizes[1:])
    overhead = _BLENDED_OVERHEAD if blended and len(shape) > 1 else _OVERHEAD
    kept = np.maximum(1, _COSINES * (networks - overhead * networks[0])).astype(int)
    tails = np.sort(power, axis=1).cumsum(1)[:, np.maximum(samples - kept, 1) - 1]
    floor = _SOUND_FLOOR if len(shape) == 1 else _TIGHT_FLOOR
    # Beyond all the cosines, each further parameter still helps.
    tails = np.maximum(tails, floor * variance) * np.minimum(1, samples / kept) ** 4
    return np.hstack([plane, np.where(networks >= exact, 0, np.minimum(tails, plane))])


def allocate(curves: np.ndarray, sizes: np.ndarray, budget: int, allowed: float) -> np.ndarray:
    """Each tile's rung: the fewest parameters whose errors sum to `allowed`, or if the budget does
    not reach that far, the least error within it. An infinite error rules a rung out."""
    tiles = np.arange(len(curves))

    def rungs(price: float) -> np.ndarray:
        return (curves + np.float32(price) * sizes.astype(np.float32)).argmin(1)

    def enough(chosen: np.ndarray) -> bool:
        return sizes[chosen].sum() > budget or curves[tiles, chosen].sum() <= allowed

    high = 2 * float(curves[np.isfinite(curves)].max()) + 1e-30  # at this price, nothing is bought
    low = max(1e-20 * high, 1e-37)
    for _ in range(_BISECTIONS):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if enough(rungs(middle)) else (low, middle)
    # Between the two prices lie the tiles that are tied. Take as many as are needed and paid for.
    chosen, richer = rungs(high), rungs(low)
    gains = curves[tiles, chosen] - curves[tiles, richer]
    needed = gains.cumsum() - gains < curves[tiles, chosen].sum() - allowed
    paid = (sizes[richer] - sizes[chosen]).cumsum() <= budget - sizes[chosen].sum()
    return _spend_the_rest(np.where(needed & paid, richer, chosen), curves, sizes, budget, allowed)


def _spend_the_rest(
    chosen: np.ndarray, curves: np.ndarray, sizes: np.ndarray, budget: int, allowed: float
) -> np.ndarray:
    """With few tiles, one upgrade is a large share of the budget, and a price cannot place it."""
    for _ in range(_LAST_UPGRADES):
        errors, left = curves[np.arange(len(curves)), chosen], budget - sizes[chosen].sum()
        gains = np.where(sizes - sizes[chosen][:, None] <= left, errors[:, None] - curves, 0)
        tile, rung = np.unravel_index(gains.argmax(), gains.shape)
        if errors.sum() <= allowed or not 0 < sizes[rung] - sizes[chosen[tile]] <= left:
            break
        chosen[tile] = rung
    return chosen
