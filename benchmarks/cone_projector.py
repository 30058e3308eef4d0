"""The cone-beam projector beside exact line integrals, and beside RTK's, which is also Joseph's.
Needs `pip install itk-rtk`.

python benchmarks/cone_projector.py [--size 128] [--threads 1]
"""

import argparse
import time

import numpy as np
import torch
from harness import check, finish

from inr_cli.kernels.compute import select
from inr_cli.operators.projection import ConeProjector
from inr_cli.tomography.geometry import ScanGeometry

# x, y, z and radius, in widths of the volume, and attenuation. They have no symmetry.
BALLS = (0.02, -0.03, 0, 0.4, 1), (0.2, 0.05, 0.15, 0.12, 1), (-0.05, 0.2, -0.1, 0.08, 2)
VIEWS, AXIS, MIDDLE = 50, 2.3, -3.0  # the last two from the detector's middle


def drawn(balls, slices, size):
    x, z = ((np.arange(2 * n) + 0.5) / 2 - n / 2 for n in (size, slices))
    fine = sum(
        np.float32(mu)
        * ((x - a) ** 2 + (-x[:, None] - b) ** 2 + (z[:, None, None] - c) ** 2 < r * r)
        for a, b, c, r, mu in balls
    )
    return fine.reshape(slices, 2, size, 2, size, 2).mean((1, 3, 5))


def exact(balls, rows, bins, angle, source=1e7, along=0, across=0, middle=0):
    """One view, moved along and across its rows, as the mean of four rays a pixel."""
    u, v = ((np.arange(2 * n) + 0.5) / 2 - n / 2 for n in (bins, rows))
    u, v, total = u - along, v[:, None] - middle - across, 0
    for a, b, c, r, mu in balls:
        side = a * np.cos(angle) + b * np.sin(angle)
        depth, up = source - a * np.sin(angle) + b * np.cos(angle), c - middle
        cross = depth * v - up * source, up * u - side * v, side * source - depth * u
        square = sum(part**2 for part in cross) / (u * u + v * v + source**2)
        total = total + 2 * mu * np.sqrt(np.maximum(r * r - square, 0))
    return total.reshape(rows, 2, bins, 2).mean((1, 3))


def timed(work):
    work()
    start = time.process_time()
    return work(), time.process_time() - start


def with_rtk(volume, geometry, threads):
    """Its x is ours, its y our slices, and its z our -y: there the source starts. Its gantry turns
    the same way. Its rays end at the detector, so that stands behind the volume.
    Returns the two operations."""
    import itk
    from itk import RTK

    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(threads)
    scan, kind, size = RTK.ThreeDCircularProjectionGeometry.New(), itk.Image[itk.F, 3], len(volume)
    for angle in np.degrees(geometry.angles):
        scan.AddProjection(geometry.source, 2 * geometry.source, angle)

    def image(array, spacing, *origin):
        made = itk.image_from_array(np.ascontiguousarray(array))
        made.SetSpacing(spacing), made.SetOrigin([-spacing * float(x) for x in origin])
        return made

    def run(operation, onto, source):
        each = operation[kind, kind].New()
        each.SetInput(0, onto), each.SetInput(1, source), each.SetGeometry(scan), each.Update()
        return itk.array_from_image(each.GetOutput())

    views = np.zeros((VIEWS, size, geometry.bins), np.float32)
    in_space = 1, geometry.axis, geometry.middle, geometry.axis
    on_detector = 2, geometry.center, geometry.middle, 0
    return (
        lambda: run(
            RTK.JosephForwardProjectionImageFilter,
            image(views, *on_detector),
            image(volume.swapaxes(0, 1), *in_space),
        ),
        lambda data: run(
            RTK.JosephBackProjectionImageFilter,
            image(0 * volume, *in_space),
            image(data, *on_detector),
        ).swapaxes(0, 1),
    )


def relative(found, wanted):
    return 100 * np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def main(size, threads):
    balls, half = [(*(size * x for x in ball[:4]), ball[4]) for ball in BALLS], (size - 1) / 2
    angles, volume = np.arange(VIEWS) * 2 * np.pi / VIEWS, drawn(balls, size, size)
    geometry = ScanGeometry(angles, size, half + AXIS, size, half, 1, 3 * size, True, half + MIDDLE)
    (compute := select("cpu", threads=threads)).configure()
    projector = ConeProjector(geometry, compute, range(size), range(size))
    ours, forward = timed(lambda: projector.forward(torch.from_numpy(volume)))
    back, adjoint = timed(lambda: projector.adjoint(ours))
    wanted = [exact(balls, size, size, angle, 3 * size, AXIS, 0, MIDDLE) for angle in angles]
    check("% from the exact integrals", relative(ours.numpy(), wanted), at_most=1)
    project, back_project = with_rtk(volume, geometry, threads)
    theirs, their_forward = timed(project)
    their_back, their_adjoint = timed(lambda: back_project(ours.numpy()))
    check("% from RTK's projections", relative(ours.numpy(), theirs), at_most=1)
    check("% from RTK's adjoint", relative(back.numpy(), their_back), at_most=5)
    check("CPU seconds forward, against RTK's", forward, at_most=their_forward)
    check("CPU seconds back, against RTK's", adjoint, at_most=their_adjoint)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--threads", type=int, default=1)
    main(**vars(parser.parse_args()))
    finish()
