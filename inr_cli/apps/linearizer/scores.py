"""How good samples are, with no pretrained network: distances between sets of pictures."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

FEATURE_SPACE = "random-conv-v1"
BASELINE_RANK = 32
FLAT = 0.01  # of a picture's mean local variance: where the eye stops telling smooth from smoother
COPY_DISTANCE = 1 / 3  # of a held-out picture's distance to the training set


def random_features(pictures: Tensor) -> Tensor:
    """(N, C, H, W) -> (N, 240): the feature space `random-conv-v1`, the same in every run.

    Three untrained 3 x 3 convolutions with ReLU, each at half the resolution of the last. The
    features are the means of the first two over the picture, and of the third over its quarters.
    The first layer's filters sum to zero, but for one a channel, so that edges count, and so blur.
    """
    random = torch.Generator().manual_seed(0)
    channels = pictures.shape[1]
    shapes = [(16, channels, 3, 3), (32, 16, 3, 3), (48, 32, 3, 3)]
    filters = [torch.randn(s, generator=random) * math.sqrt(2 / (9 * s[1])) for s in shapes]
    filters[0][channels:] -= filters[0][channels:].mean(dim=(2, 3), keepdim=True)
    biases = [0.1 * torch.randn(s[0], generator=random) for s in shapes]

    def features(batch: Tensor) -> Tensor:
        batch, pooled = 4 * batch.clamp(0, 1) - 2, []
        for weight, bias, cells in zip(filters, biases, (1, 1, 2), strict=True):
            batch = F.conv2d(F.pad(batch, (1, 1, 1, 1), "replicate"), weight, bias).relu()
            pooled.append(F.adaptive_avg_pool2d(batch, cells).flatten(1))
            batch = F.max_pool2d(batch, 2, ceil_mode=True)
        return torch.cat(pooled, dim=1)

    return torch.cat([features(batch) for batch in pictures.cpu().split(256)])


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """|m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^(1/2)), between Gaussians fitted to two sets of rows.

    With C = R^T R, the trace of the root is the sum of the singular values of R1 R2^T.
    """
    first, second = first.double(), second.double()
    r1, r2 = (
        torch.linalg.qr((rows - rows.mean(0)) / math.sqrt(len(rows) - 1), mode="r").R
        for rows in (first, second)
    )
    spread = r1.square().sum() + r2.square().sum() - 2 * torch.linalg.svdvals(r1 @ r2.T).sum()
    return float((first.mean(0) - second.mean(0)).square().sum() + spread)


def detail_maps(pictures: Tensor) -> Tensor:
    """Where a picture is smooth and where it has detail: (N, C, H, W) -> (N, windows).

    The log variance of 3 x 3 windows, over the picture's mean one. Mottled skin or a halo shows
    here, and an even softness hardly does.
    """
    windows = pictures.unfold(2, 3, 2).unfold(3, 3, 2)
    variance = windows.var(dim=(4, 5), correction=0).mean(1).flatten(1)
    return (variance / (variance.mean(1, keepdim=True) + 1e-6) + FLAT).log()


def energy_distance(samples: Tensor, real: Tensor) -> float:
    """2 E|x - y| - E|x - x'| - E|y - y'|, over E|y - y'|, between two sets of rows.

    It is 0 on average if they come from one distribution, however few the rows.
    """

    def within(rows: Tensor) -> Tensor:
        return torch.cdist(rows, rows).sum() / (len(rows) * (len(rows) - 1))

    spread = within(real)
    return float((2 * torch.cdist(samples, real).mean() - within(samples) - spread) / spread)


def sample_distance(samples: Tensor, real: Tensor) -> float:
    """The energy distance in pixels, for shape and colour, plus that in detail maps."""
    in_pixels = energy_distance(samples.flatten(1), real.flatten(1))
    return in_pixels + energy_distance(detail_maps(samples), detail_maps(real))


def copy_share(samples: Tensor, trained_on: Tensor, held_out: Tensor) -> float:
    """The share of samples that lie far nearer to a training picture than new pictures do."""
    own, usual = (
        torch.cdist(pictures.flatten(1), trained_on.flatten(1)).amin(1)
        for pictures in (samples, held_out)
    )
    return float((own < COPY_DISTANCE * usual.median()).float().mean())


def nearest_ratio(samples: Tensor, trained_on: Tensor, held_out: Tensor) -> float:
    """Mean distance to the nearest training picture, over that to the nearest held-out one.

    Both sets are cut to one size. Well below 1, the samples copy the training pictures.
    """
    count = min(len(trained_on), len(held_out))
    near, far = (
        torch.cdist(samples.flatten(1), pictures[:count].flatten(1)).amin(1).mean()
        for pictures in (trained_on, held_out)
    )
    return float(near / far)


class PrincipalComponents:
    """The linear baseline: what a Linearizer can do when g is the identity."""

    def __init__(self, pictures: Tensor, rank: int) -> None:
        self.shape = pictures.shape[1:]
        rows = pictures.flatten(1)
        self.mean = rows.mean(0)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            _, values, vectors = torch.pca_lowrank(rows, min(rank + 16, *rows.shape), niter=4)
        self.components = vectors[:, :rank]
        self.deviations = values[:rank] / math.sqrt(len(rows) - 1)

    def sample(self, count: int, random: torch.Generator) -> Tensor:
        weights = self.deviations * torch.randn(count, len(self.deviations), generator=random)
        return (self.mean + weights @ self.components.T).unflatten(1, self.shape).clamp(0, 1)

    def project(self, pictures: Tensor) -> Tensor:
        weights = (pictures.flatten(1) - self.mean) @ self.components
        return (self.mean + weights @ self.components.T).unflatten(1, self.shape).clamp(0, 1)
