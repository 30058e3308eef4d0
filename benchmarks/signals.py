"""Pictures and sound on the default path: speed, exactness and tight budgets.

DATA holds images/kodim13.png, audio/gt_bach.wav and audio/gt_counting.wav; see docs/benchmarks.md.
"""

import argparse
import math
import re
import sys
from pathlib import Path

import numpy as np
from harness import CAMERAMAN, INRFIT, check, finish, fit, measured
from scipy.signal import resample_poly

import inr_cli
from inr_cli.formats.audio import read_audio


def show(name, report):
    scores, model = report["metrics"], report["model"]
    print(
        f"{name}: {model['parameters']:,} parameters, PSNR {scores['psnr']:.1f} dB, "
        f"MSE {scores['mse']:.2e}, fit {report['seconds']['fit']:.2f} s, "
        f"command {report['wall']:.1f} s, {report['gigabytes']:.2f} GB"
    )
    return report


def seconds_a_value(report):
    return report["seconds"]["fit"] / math.prod(report["input"]["shape"])


def cameraman(baseline):
    reports = {}
    for model in ("lrnn", "siren", "spder", "hermite"):
        reports[model] = show(f"cameraman, {model}", fit("image", CAMERAMAN, "--model", model))
        check("exact", reports[model]["written"]["exact"], at_least=1)
    ours = reports["lrnn"]
    check("LRNN's parameters", ours["model"]["parameters"], at_most=197_267)
    check("LRNN's PSNR", ours["metrics"]["psnr"], at_least=120)
    show("cameraman, lrnn, plain torch", fit("image", CAMERAMAN, "--backend", "reference"))
    if baseline:
        seconds = float(re.search(r"([\d.]+) s\b", measured(sys.executable, baseline)[0])[1])
        check(f"time against the baseline's {seconds:g} s", ours["seconds"]["fit"] / seconds, 1 / 3)
    return ours


def recordings(folder):
    for name, limit in (("gt_bach.wav", 1e-5), ("gt_counting.wav", 7.2e-5)):
        for model in ("siren", "lrnn"):
            report = show(
                f"{name}, {model}",
                fit("audio", folder / name, "--params", "200k", "--model", model),
            )
        check("MSE", report["metrics"]["mse"], at_most=limit)
        check("seconds", report["wall"], at_most=60)
    report = show("gt_bach.wav, no flags", fit("audio", folder / "gt_bach.wav"))
    wanted = resample_poly(
        read_audio(folder / "gt_bach.wav").samples[:, 0], 2, 1, window=("kaiser", 9)
    )
    error, window = (
        inr_cli.load(report["folder"]).render(rate=88_200)[:, 0] - wanted,
        2 * report["model"]["tile"][0],
    )
    at_joins = np.abs((np.arange(len(error)) + 8) % window) < 16
    print(f"at twice the rate: RMS error {error.std():.1e} against band-limited resampling")
    check(
        "error at the joins, against elsewhere", error[at_joins].std() / error[~at_joins].std(), 2
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--baseline", help="a script that fits the cameraman and prints 'N s'")
    options = parser.parse_args()
    measured(*INRFIT, "doctor")  # fills the kernel cache
    check("seconds for --help", min(measured(*INRFIT, "--help")[2] for _ in range(5)), at_most=0.4)
    small = cameraman(options.baseline)
    kodim = options.data / "images" / "kodim13.png"
    large = show("kodim13", fit("image", kodim))
    check("exact", large["written"]["exact"], at_least=1)
    check("GB", large["gigabytes"], at_most=1.5)
    check(
        "time a value, against the cameraman's",
        seconds_a_value(large) / seconds_a_value(small),
        1.5,
    )
    for preset in ("fast", "compact"):
        show(f"kodim13, {preset}", fit("image", kodim, "--preset", preset))
    recordings(options.data / "audio")
    finish()
