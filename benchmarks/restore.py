"""Gaps, noise and low resolution, beside the classical methods.

python benchmarks/restore.py DATA [--only quality|speed|sound]
"""

import argparse
from pathlib import Path

import numpy as np
import soundfile
from harness import CAMERAMAN, SCRATCH, check, finish, fit
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from skimage.restoration import denoise_tv_chambolle

import inr_cli

SIDE = 160
KODAK = ("kodim03", "kodim13", "kodim23")


def degraded(truth, job):
    """The input, and the flag that says what is wrong with it. NaN is a missing value."""
    random, (height, width) = np.random.default_rng(0), truth.shape[:2]
    values = truth.copy()
    if job == "quarter":
        values[random.random((height, width)) > 0.25] = np.nan
    elif job == "hole":
        values[height // 2 - 20 : height // 2 + 20, width // 2 - 20 : width // 2 + 20] = np.nan
    elif job == "upscale":
        blocks = truth.reshape(height // 2, 2, width // 2, 2, *truth.shape[2:])
        return blocks.mean((1, 3)), {"upscale": 2}
    else:
        return truth + random.normal(0, job / 255, truth.shape).astype("f4"), {"denoise": True}
    return values, {}


def crops(data, mode):
    for path in (CAMERAMAN, *(data / "images" / f"{name}.png" for name in KODAK)):
        pixels = np.asarray(Image.open(path).convert(mode), np.float32) / 255
        top, left = ((side - SIDE) // 2 for side in pixels.shape[:2])
        if mode == "L" or path != CAMERAMAN:
            yield pixels[top : top + SIDE, left : left + SIDE]


def best_variation(truth, noisy, level):
    axis = 2 if truth.ndim == 3 else None
    weights = level / 255 * np.geomspace(0.2, 2, 16)
    results = (denoise_tv_chambolle(noisy, weight, channel_axis=axis) for weight in weights)
    return max(peak_signal_noise_ratio(truth, each.clip(0, 1), data_range=1) for each in results)


def scores(truth, job):
    values, flags = degraded(truth, job)
    np.save(SCRATCH / "truth.npy", truth)
    report = inr_cli.fit("image", values, save=False, truth=SCRATCH / "truth.npy", **flags).report
    found = {name: each["psnr"] for name, each in report["baselines"].items()}
    if "denoise" in flags:
        found = {"tuned variation": best_variation(truth, values, job)} | found
    return {"ours": report["metrics"]["psnr"]} | found


def quality(data):
    gains = {"quarter": 0.8, "hole": 0, 10: 0.7, 25: 0.7, 50: 0.7, "upscale": 1}
    for mode in ("L", "RGB"):
        for job, gain in gains.items():
            rows = [scores(truth, job) for truth in crops(data, mode)]
            means = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
            print(mode, job, ", ".join(f"{name} {psnr:.2f} dB" for name, psnr in means.items()))
            ours, baseline, *_ = means.values()
            check("gain in dB", ours - baseline, at_least=gain)


def speed(data):
    def run(truth, job):
        values, flags = degraded(truth, job)
        np.save(SCRATCH / "input.npy", values)
        words = ["--upscale", 2] if job == "upscale" else ["--denoise"] if flags else []
        return fit("image", SCRATCH / "input.npy", *words)

    plain = min(fit("image", CAMERAMAN)["seconds"]["fit"] for _ in range(2))
    whole = np.asarray(Image.open(data / "images" / "kodim23.png"), np.float32) / 255
    print(f"the default fit of the cameraman: {plain:.2f} s")
    for job in ("quarter", 25, "upscale"):
        check(
            f"{job}, in default fits",
            run(next(crops(data, "L")), job)["seconds"]["fit"] / plain,
            20,
        )
        report = run(whole, job)
        print(
            f"kodim23, {job}: fit {report['seconds']['fit']:.0f} s, command {report['wall']:.0f} s"
        )
        check("peak GB", report["gigabytes"], at_most=2)


def sound(data):
    for name in ("gt_bach", "gt_counting"):
        truth, rate = soundfile.read(data / "audio" / f"{name}.wav", 100_000, dtype="float32")
        np.save(SCRATCH / "truth.npy", truth)
        frames = np.arange(len(truth))
        gaps = {f"gaps of {n}": abs(frames % 5000 - 2500.5) < n / 2 for n in (20, 400)}
        gaps["a random 30%"] = np.random.default_rng(0).random(len(truth)) < 0.3
        for text, missing in gaps.items():
            values, options = np.where(missing, np.nan, truth), {"truth": SCRATCH / "truth.npy"}
            report = inr_cli.fit("audio", values, rate=rate, save=False, **options).report
            errors = report["metrics"]["mse"], report["baselines"]["interpolation"]["mse"]
            ours, line = 10 * np.log10(np.mean(truth**2 * missing) / np.array(errors))
            print(f"{name}, {text}: SNR in the gaps {ours:.1f} dB; straight lines {line:.1f} dB")


if __name__ == "__main__":
    parts = {"quality": quality, "speed": speed, "sound": sound}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.data)
    finish()
