"""CT: simulated scans against the truth, and real ones against views that the fit never saw.
DATA holds the files named below; see docs/benchmarks.md.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import tifffile
from cone_projector import drawn, exact
from harness import SCRATCH, check, finish, fit
from PIL import Image
from scipy.ndimage import map_coordinates, shift
from skimage.filters import threshold_otsu
from skimage.transform import downscale_local_mean, radon, resize

MASK_PIXEL = 0.148322  # mm, in the challenge's mask


def saved(name, array):
    np.save(SCRATCH / name, array)
    return SCRATCH / name


def picture(report, name="reconstruction"):
    return np.load(Path(report["folder"]) / f"{name}.npy")


def children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def run(title, *arguments, source=None):
    """One fit, printed beside its baselines."""
    threads = ("--threads", options.threads) if options.threads else ()
    before = children_seconds()
    report = fit("ct", *arguments, *threads, root=options.keep, source=source)
    report["cpu"] = children_seconds() - before
    print("{}: {cpu:.0f} CPU s, {wall:.0f} s, {gigabytes:.2f} GB".format(title, **report))
    for name, scores in {report["model"]["name"]: report["metrics"], **report["baselines"]}.items():
        cells = [f"{k} {scores[k]:.3%}" for k in scores if k.endswith("_error") and scores[k]]
        if scores.get("psnr"):
            cells.insert(0, f"{scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}")
        print(f"  {name}: {', '.join(cells)}", flush=True)
    return report


def chest(data):
    """256×256, with -1000..1000 HU as 0..1, masked to a circle, and projected by scikit-image."""
    image = (np.load(data / "ct/chest_512_hu.npy").clip(-1000, 1000) + 1000) / 2000
    along = np.arange(256) - 128
    truth = downscale_local_mean(image, 2) * (np.hypot(along[:, None], along) <= 128)
    for views, floor in ((20, 27.47), (50, 32.06), (100, 34.18)):  # the first release's PSNR
        sinogram = radon(truth, np.arange(views) * 180 / views)
        sinogram += np.random.default_rng(0).normal(0, 0.005 * sinogram.mean(), sinogram.shape)
        scan = saved("chest.npy", sinogram), "--truth", saved("chest_truth.npy", truth)
        check("dB", run(f"chest, {views} views", *scan)["metrics"]["psnr"], at_least=floor)
        for model in options.models:
            run(f"chest, {views} views", *scan, "--model", model)


def sparse(data):
    for name, every in (("tooth.h5", 6), ("diamond_24737.npz", 4)):
        report = run(f"{name}, --every {every}", data / "ct" / name, "--every", every)
        ours, tv = (s["held_out_error"] for s in (report["metrics"], report["baselines"]["tv"]))
        check("error on the unused views, over pixel TV's", ours / tv, at_most=1)
    for row in (20, 40, 80, 100):
        run(f"Diamond, slice {row}", data / "ct/diamond_24737.npz", "--every", 4, "--slice", row)


def tooth(data):
    report = run("tooth", data / "ct/tooth.h5")
    check("centre", report["metrics"]["center"], 296.9, 294.9)
    if options.against:
        other = run("tooth, the other version", data / "ct/tooth.h5", source=options.against)
        check("CPU time, over the other version's", report["cpu"] / other["cpu"], at_most=0.5)


def matthews(image, pixel, mask):
    """Of the picture, resampled to the mask's pixels and cut at Otsu's threshold."""
    along = (np.arange(len(mask)) - (len(mask) - 1) / 2) * MASK_PIXEL / pixel + (len(image) - 1) / 2
    image = map_coordinates(image, np.meshgrid(along, along, indexing="ij"), order=1)
    return np.corrcoef((image > threshold_otsu(image)).ravel(), mask.ravel())[0, 1]


def seam_ratio(image, tile):
    """The mean step between two pixels at a seam of the tiles, over that anywhere."""
    steps = sum(np.abs(np.diff(x, axis=0)).mean(1) for x in (image, image.T))
    return steps[tile - 1 :: tile].mean() / steps.mean()


def arc(data):
    mask = np.array(Image.open(data / "ct/htc2022_ta_full_recon_fbp_seg.png").convert("L")) > 0
    for size in options.sizes:
        scan = data / "ct/htc2022_ta_sparse_example.mat"
        report = run(f"60° fan, --size {size}", scan, "--size", size)
        pixel = report["scan"]["picture"]["pixel"]
        ours, tv = (matthews(picture(report, n), pixel, mask) for n in ("reconstruction", "tv"))
        check("Matthews correlation, against pixel TV's", ours, at_least=tv)
        check("steps at seams", seam_ratio(picture(report), report["model"]["tile"][0]), 1.25)


def neutron(data):
    """Rings are judged by eye: look at the run in --keep."""
    run("neutron", data / "ct/sinogram_360_neutron_image.tif")


def rings(data):
    """Discs and a ring 1.5 pixels thick about the axis, with exact line integrals. Counts have
    Poisson noise, and each bin's gain is off by 1% or not at all."""
    ring = [(0, 0, 30, 0.005), (0, 0, 28.5, -0.005)]
    discs = [(3, -2, 54, 0.01), (14, 9, 9, 0.01), (-12, -38, 6, 0.02), (-40, 10, 5, -0.006), *ring]
    fine = (np.arange(512) + 0.5) / 4 - 64
    angle = np.radians(np.arange(120) * 1.5)[:, None]

    def rendered(discs):
        parts = (mu * (np.hypot(fine - x, -fine[:, None] - y) < r) for x, y, r, mu in discs)
        return downscale_local_mean(sum(parts), 4)

    chords = [
        2 * mu * np.sqrt((r * r - (fine - x * np.cos(angle) - y * np.sin(angle)) ** 2).clip(0))
        for x, y, r, mu in discs
    ]
    random, truth, thin = np.random.default_rng(0), rendered(discs), rendered(ring)
    counts = random.poisson(1e4 * np.exp(-downscale_local_mean(sum(chords), (1, 4))))
    flags = "--flat", saved("flat.npy", np.full(128, 1e4)), "--truth", saved("discs.npy", truth)
    faulty = saved("faulty.npy", counts * random.normal(1, 0.01, 128))
    clean = run("true gains", saved("clean.npy", counts), *flags)
    run("1% gain errors, with no offsets", faulty, *flags, "--set", "stripes=false")
    report = run("1% gain errors", faulty, *flags)
    check("dB lost", clean["metrics"]["psnr"] - report["metrics"]["psnr"], at_most=1)
    kept = ((picture(report) - truth + thin) * thin).sum() / np.square(thin).sum()
    check("the real ring's contrast", kept, 1.2, 0.8)


def head(data):
    """The volume against a fit of each `--sample`th slice alone, from the same sinogram."""
    truth = np.load(data / "volumes/head_ct.npy").astype(np.float32)
    truth /= truth.max()
    flags = "--simulate", "--slice", "all", "--views", 20, "--noise", 0.005
    report = run("head, 20 views", saved("head.npy", truth), *flags)
    rows = range(options.sample // 2, len(truth), options.sample)
    center = report["metrics"]["center"]
    scan = saved("head_scan.npy", picture(report, "sinogram")), "--layout", "views-rows-bins"
    flags = "--angles", 180, "--center", center, "--truth", SCRATCH / "head.npy", "--no-figure"
    alone = [picture(run(f"slice {row}", *scan, *flags, "--slice", row)) for row in rows]
    whole, apart = (
        -10 * np.log10(np.mean(np.square(x - truth[rows]))) for x in (picture(report)[rows], alone)
    )
    print(f"on these {len(rows)} slices: the volume {whole:.2f} dB, one by one {apart:.2f} dB")
    check("dB above single slices", whole - apart, at_least=1)


def volume(data):
    scan, folder = np.load(data / "ct/diamond_24737.npz"), SCRATCH / "diamond"
    folder.mkdir()
    frames = {f"view_{k}": view for k, view in enumerate(scan["projections"])}
    for name, frame in (frames | {"flat": scan["flat"], "dark": scan["dark"]}).items():
        tifffile.imwrite(folder / f"{name}.tif", frame)
    flags = "--slice", "all", "--angles", saved("angles.npy", scan["angles_deg"])
    report = run("Diamond scan, 135 slices", "--projections", folder, *flags)
    check("GB", report["gigabytes"], at_most=2)
    if options.against:
        scan, source = data / "ct/diamond_24737.npz", options.against
        rows = [run("the other version", scan, "--slice", k, source=source) for k in (40, 67, 100)]
        every = 135 * np.mean([row["cpu"] for row in rows])
        check("CPU time, over that of 135 such runs", report["cpu"] / every, at_most=1 / 3)


def beads(rows, count=10):
    """Balls (x, y, z, radius, attenuation) within 48 bins; with one row, discs."""
    random = np.random.default_rng(0)
    places = random.uniform(-1, 1, (count, 3)) * (12, 12, max(0, rows / 2 - 7))
    small = np.column_stack(
        [places, random.uniform(1.5, 3.5, count), random.uniform(0.01, 0.04, count)]
    )
    return [(0, 0, 0, 16 if rows == 1 else rows / 2 - 4, 0.01), *small]


def visible(shifts, angles):
    """Less their mean, which is the centre, and the sinusoid that only moves the object."""
    basis = np.stack([np.ones(len(angles)), np.cos(angles), np.sin(angles)], 1)
    return shifts - basis @ np.linalg.lstsq(basis, shifts)[0]


def motions(angles, seed):
    """Each reaches 3 bins, and leaves the object in its place."""
    jitter = np.random.default_rng(seed).uniform(-1, 1, len(angles))
    drift = np.sin(np.linspace(0, 9, len(angles)) + seed)
    moving = {"jitter": visible(jitter, angles), "drift": visible(drift, angles)}
    return {"still": 0 * angles} | {name: 3 * x / np.abs(x).max() for name, x in moving.items()}


def moving(data):
    """A slice over 180°, and a stack over ±60° that also moves across its rows."""
    for rows, degrees in ((1, np.arange(90) * 2.0), (24, np.linspace(-60, 60, 41))):
        angles, balls, still = np.radians(degrees), beads(rows), None
        flags = "--angles", saved("angles.npy", degrees), *(("--slice", "all") if rows > 1 else ())
        flags += "--truth", saved("balls.npy", drawn(balls, rows, 48).squeeze()), "--no-figure"
        for name, along in motions(angles, 0).items():
            across = motions(angles, 1)[name] * (rows > 1)
            views = zip(angles, along, across, strict=True)
            stack = np.squeeze([exact(balls, rows, 48, a, along=u, across=v) for a, u, v in views])
            stack += np.random.default_rng(0).normal(0, 0.005, stack.shape)
            report = run(f"{rows} row(s), {name}", saved("moving.npy", stack), *flags)
            found, still = report["scan"], still or report["metrics"]["psnr"]
            check("bins RMS, along", visible(found["shifts"] - along, angles).std(), at_most=0.15)
            check("bins RMS, across", np.std(found.get("row_shifts", 0) - across), at_most=0.15)
            check("dB lost", still - report["metrics"]["psnr"], at_most=2)


def moving_tooth(data):
    sinogram, degrees = np.load(data / "ct/tooth_row0_sino.npy"), np.arange(181) * 180 / 181
    flags, still = ("--angles", saved("angles.npy", degrees), "--no-figure"), None
    for name, shifts in motions(np.radians(degrees), 0).items():
        # Whole bins, since interpolation would smooth the noise that the error is made of.
        views = [
            shift(v, x, order=0, mode="nearest") for v, x in zip(sinogram, shifts, strict=True)
        ]
        error = run(f"tooth, {name}", saved("tooth.npy", views), *flags)["metrics"][
            "held_out_error"
        ]
        still = still or error
        check("held-out error, over the still scan's", error / still, at_most=1.1)


def cone_flags(size, views):
    beam = "--source-distance", 3 * size, "--detector-distance", 0
    return "--simulate", "--slice", "all", "--views", views, "--noise", 0.005, *beam


def cone(data):
    truth = np.load(data / "volumes/head_ct.npy").astype(np.float32)
    report = run("head, cone", saved("head.npy", truth / truth.max()), *cone_flags(64, 30))
    for name, gain in (("fbp", 6), ("tv", 1)):
        above = report["metrics"]["psnr"] - report["baselines"][name]["psnr"]
        check(f"dB above {name}", above, at_least=gain)


def large_cone(data):
    head = np.load(data / "volumes/head_ct.npy").astype(np.float32)
    steps = ("--steps", options.steps) if options.steps else ()
    for size in options.cones:
        truth = saved("large.npy", resize(head / head.max(), (size,) * 3, order=1))
        report = run(f"head, {size}³", truth, *cone_flags(size, 50), *steps)
        check("GB", report["gigabytes"], at_most=2 if size <= 128 else 6)


_STILL = chest, sparse, tooth, arc, neutron, rings, head, volume
PARTS = {part.__name__: part for part in (*_STILL, moving, moving_tooth, cone, large_cone)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", default=[], help="others to fit the chest with")
    parser.add_argument("--sizes", type=int, nargs="+", default=[128, 256, 512], help="of the arc")
    parser.add_argument("--cones", type=int, nargs="+", default=[128, 256], help="their sides")
    parser.add_argument("--steps", type=int, help="for those; few will do to see the memory")
    parser.add_argument("--sample", type=int, default=12, help="1 fits each head slice alone")
    parser.add_argument("--against", type=Path, help="a checkout of the first release, to time")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--keep", type=Path, default=SCRATCH, help="where the runs go")
    options = parser.parse_args()
    for name in options.only:
        PARTS[name](options.data)
    finish()
