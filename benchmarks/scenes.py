"""Generated colour pictures with no constant border, and two teachers that restyle them."""

import numpy as np
from scipy import ndimage


def scenes(count: int, side: int = 32, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A disc, square or triangle on a colour gradient: (N, side, side, 3) uint8, and the shapes."""
    rng = np.random.default_rng(seed)
    y, x = (np.mgrid[:side, :side][:, None] + 0.5) / side
    centre_x, centre_y = rng.uniform(0.3, 0.7, (2, count, 1, 1))
    x, y_off = x - centre_x, y - centre_y
    outlines = [
        np.hypot(x, y_off),
        1.15 * np.maximum(abs(x), abs(y_off)),
        np.maximum(1.5 * y_off, 1.3 * abs(x) - 0.75 * y_off),
    ]
    shapes = rng.integers(3, size=count)
    distance = np.choose(shapes[:, None, None], outlines) - rng.uniform(0.16, 0.28, (count, 1, 1))
    cover = np.clip(0.5 - distance * side, 0, 1)[..., None]
    top, bottom = rng.uniform(0, 0.55, (2, count, 1, 1, 3))
    colour = 0.65 + 0.35 * np.cos(2 * np.pi * (rng.random((count, 1, 1, 1)) + np.arange(3) / 3))
    pictures = cover * colour + (1 - cover) * (top + (bottom - top) * y[..., None])
    pictures += rng.normal(scale=0.01, size=pictures.shape)
    return np.rint(255 * pictures.clip(0, 1)).astype(np.uint8), shapes


def sepia(pictures: np.ndarray) -> np.ndarray:
    """Soft, brown and brightened. Both teachers take and give (N, H, W, 3) in 0..1."""
    grey = ndimage.gaussian_filter(pictures.mean(axis=3, keepdims=True), (0, 0.7, 0.7, 0))
    return grey ** np.array([0.5, 0.75, 1.2])


def ink(pictures: np.ndarray) -> np.ndarray:
    """Strong colours, with dark outlines."""
    grey = pictures.mean(axis=3, keepdims=True)
    edges = np.stack([ndimage.gaussian_gradient_magnitude(one[..., 0], 0.8) for one in grey])
    return np.clip(0.2 + grey + 1.8 * (pictures - grey), 0, 1) * np.exp(-15 * edges[..., None])
