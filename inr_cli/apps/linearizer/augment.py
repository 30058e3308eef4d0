"""Random batches of pictures (N, C, H, W), and random changes to them."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor


def normal_like(like: Tensor, random: Generator, *shape: int) -> Tensor:
    """Standard normal numbers on the device of `like`, in its shape unless one is given."""
    return torch.randn(shape or like.shape, generator=random, device=like.device)


def uniform_like(like: Tensor, random: Generator, *shape: int) -> Tensor:
    return torch.rand(shape or like.shape, generator=random, device=like.device)


def draw(items: Tensor, count: int, random: Generator) -> Tensor:
    return items[torch.randint(len(items), (count,), generator=random, device=items.device)]


def jitter(pictures: Tensor, amount: float, random: Generator) -> Tensor:
    """Warp each picture by an affine map near the identity."""
    if amount == 0:
        return pictures
    maps = amount * normal_like(pictures, random, len(pictures), 2, 3)
    maps[:, :, 2] *= 0.7
    maps += torch.eye(2, 3, device=maps.device)
    if pictures.is_mps:  # which has no bicubic grid_sample
        return _warp(pictures.cpu(), maps.cpu()).to(pictures.device)
    return _warp(pictures, maps)


def _warp(pictures: Tensor, maps: Tensor) -> Tensor:
    grid = F.affine_grid(maps, list(pictures.shape), False)
    # Bilinear sampling would teach the decoder to blur.
    return F.grid_sample(pictures, grid, "bicubic", "border", align_corners=False).clamp(0, 1)


def crops(pictures: Tensor, count: int, side: int, random: Generator) -> Tensor:
    """Windows of at most `side` pixels a side, with even sides, from random pictures."""
    total, _, height, width = pictures.shape

    def indices(length: int, window: int) -> Tensor:
        first = torch.randint(
            length - window + 1, (count, 1), generator=random, device=pictures.device
        )
        return first + torch.arange(window, device=pictures.device)

    rows, columns = (indices(length, min(side, length // 2 * 2)) for length in (height, width))
    windows = pictures[indices(total, 1)[:, :, None], :, rows[:, :, None], columns[:, None, :]]
    return windows.permute(0, 3, 1, 2)


def damage(pictures: Tensor, random: Generator) -> Tensor:
    """Add noise of a random strength to each picture, and blank a patch in a third of them."""
    count, _, height, width = pictures.shape
    strength, blanked, shade, top, left = uniform_like(pictures, random, 5, count, 1, 1, 1)
    rows = torch.linspace(0, 1, height, device=pictures.device)[:, None]
    columns = torch.linspace(0, 1, width, device=pictures.device)
    patch = ((rows - top).abs() < 0.18) & ((columns - left).abs() < 0.18) & (blanked < 1 / 3)
    patched = torch.where(patch, (2 * shade - 0.5).clamp(0, 1), pictures)
    noisy = patched + 0.6 * strength.square() * normal_like(pictures, random)
    return torch.cat([noisy[: count // 2].clamp(0, 1), noisy[count // 2 :]])  # as files clip it


def clutter(like: Tensor, random: Generator) -> Tensor:
    """Pictures that are nothing like any data: random blotches under random noise."""
    count, channels, height, width = like.shape
    brightness, contrast, noise = uniform_like(like, random, 3, count, 1, 1, 1)
    blotches = F.interpolate(
        normal_like(like, random, count, channels, 6, 6), (height, width), mode="bilinear"
    )
    return (brightness + 0.7 * contrast * blotches + 0.5 * noise * normal_like(like, random)).clamp(
        0, 1
    )
