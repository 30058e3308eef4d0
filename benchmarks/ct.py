"""CT: a chest slice projected by scikit-image, against pixel total variation whose weight is tuned
against the truth; and three real scans. DATA holds the files named below; see docs/benchmarks.md.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from harness import SCRATCH, check, finish, fit
from skimage.transform import downscale_local_mean, radon

from inr_cli.formats.images import read_image
from inr_cli.kernels.compute import select
from inr_cli.metrics import image_scores
from inr_cli.tasks.ct.baseline import pixel_total_variation
from inr_cli.tasks.ct.geometry import Geometry
from inr_cli.tasks.ct.misfit import Misfit
from inr_cli.tasks.ct.projector import Projector, back_projection


def chest_slice(folder):
    """256×256, with -1000..1000 HU as 0..1, masked to a circle."""
    image = (np.load(folder / "chest_512_hu.npy").clip(-1000, 1000) + 1000) / 2000
    along = np.arange(256) - 128
    return downscale_local_mean(image, 2) * (np.hypot(along[:, None], along) <= 128)


def best_total_variation(truth, sinogram, degrees):
    compute, geometry = select("cpu"), Geometry(np.radians(degrees), 256, 128, 256, 128)
    measured, support = torch.tensor(sinogram).float(), torch.tensor(geometry.support())
    misfit, image = (
        Misfit(Projector(geometry, compute), measured),
        back_projection(measured, geometry, compute),
    )
    scores = []
    for weight in np.geomspace(0.012, 0.0008, 7):
        image = pixel_total_variation(misfit, image, support, float(weight), 80 if scores else 200)
        scores.append(image_scores(truth, image.numpy(), 1))
    return max(scores, key=lambda found: found["psnr"])


def line(name, scores, report=None):
    seconds = (
        f", fit {report['seconds']['fit']:.1f} s, command {report['wall']:.1f} s" if report else ""
    )
    print(f"  {name}: {scores['psnr']:.2f} dB, SSIM {scores['ssim']:.3f}{seconds}", flush=True)


def chest(folder, views, models):
    truth, degrees = chest_slice(folder), np.arange(views) * 180 / views
    sinogram = radon(truth, degrees)
    sinogram += np.random.default_rng(0).normal(0, 0.005 * sinogram.mean(), sinogram.shape)
    np.save(SCRATCH / "truth.npy", truth)
    np.save(SCRATCH / "sinogram.npy", sinogram)
    print(f"chest, {views} views, noise 0.5% of the mean")
    command, reports = ("ct", SCRATCH / "sinogram.npy", "--truth", SCRATCH / "truth.npy"), {}
    for model in models:
        reports[model] = fit(*command, "--model", model)
        line(model, reports[model]["metrics"], reports[model])
    ours, tuned = reports["lrnn"], best_total_variation(truth, sinogram.T, degrees)
    for name, scores in (*ours["baselines"].items(), ("tv, tuned against the truth", tuned)):
        line(name, scores)
    if views == 50:
        plain = [
            "--set",
            "prior.edges=false",
            "--set",
            "prior.curvature=0",
            "--set",
            "prior.strength=1",
        ]
        line("lrnn with plain total variation", fit(*command, *plain)["metrics"])
        check("dB above tuned TV", ours["metrics"]["psnr"] - tuned["psnr"], at_least=-0.2)
        check("SSIM above tuned TV", ours["metrics"]["ssim"] - tuned["ssim"], at_least=-0.01)
        check("seconds", ours["wall"], at_most=60)


def real_scans(folder, root):
    def run(name, *flags):
        report = fit("ct", folder / name, *flags, root=root)
        key = "held_out_error" if "--every" in flags else "sinogram_error"
        errors = {"lrnn": report["metrics"], **report["baselines"]}
        print(
            name,
            *flags,
            f"centre {report['metrics']['center']:.2f},",
            key,
            *(f"{k} {v[key]:.2%}" for k, v in errors.items()),
            f"{report['wall']:.0f} s",
            flush=True,
        )
        return report

    check("centre", run("tooth.h5")["metrics"]["center"], 296.9, 294.9)
    sparse = run("tooth.h5", "--every", "4")
    check(
        "error on unused views, against FBP's",
        sparse["metrics"]["held_out_error"] / sparse["baselines"]["fbp"]["held_out_error"],
        1,
    )
    run("sinogram_360_neutron_image.tif")
    image = np.load(
        Path(run("htc2022_ta_sparse_example.mat", "--size", "512")["folder"]) / "reconstruction.npy"
    )
    mask = read_image(folder / "htc2022_ta_full_recon_fbp_seg.png").floats()[..., 0]
    turned = [np.rot90(x, k) for x in (image, image.T) for k in range(4)]
    own, *others = (np.corrcoef(x.ravel(), mask.ravel())[0, 1] for x in turned)
    check("correlation with the mask, against any other orientation's", own, at_least=max(others))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--views", type=int, nargs="*", default=[20, 50, 100])
    parser.add_argument("--models", nargs="+", default=["lrnn", "siren", "spder", "hermite"])
    parser.add_argument("--no-real", action="store_true", help="skip the real scans")
    parser.add_argument("--keep", type=Path, default=SCRATCH, help="where their runs go")
    options = parser.parse_args()
    for count in options.views:
        chest(options.data / "ct", count, options.models)
    if not options.no_real:
        real_scans(options.data / "ct", options.keep)
    finish()
