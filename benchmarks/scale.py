"""Real files at real sizes, and batches that survive. See docs/benchmarks.md for DATA."""

import argparse
import csv
import json
import math
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import soundfile
from harness import INRFIT, SCRATCH, check, finish, fit, measured
from PIL import Image

import inr_cli
from inr_cli.formats.audio import read_audio
from inr_cli.formats.images import read_image
from inr_cli.formats.models import read_model


def photographs(data):
    return [read_image(path).pixels for path in sorted((data / "images").glob("*.png"))]


def formats(data):
    """Every file is read; up to 16 bits it comes back equal, and deeper data at 120 dB."""
    counts = dict.fromkeys(("exact", "120 dB", "too large to fit here", "refused", "short"), 0)
    for path in sorted((data / "formats").rglob("*.*")):
        task = "audio" if path.suffix == ".wav" else "image"
        try:
            values = read_audio(path).samples if task == "audio" else read_image(path).pixels
            deep = read_audio(path).bits in (24, None) if task == "audio" else values.itemsize > 2
            outcome = "too large to fit here"
            if values.size <= 100_000:
                report = inr_cli.fit(task, path, out_root=SCRATCH).report
                enough = deep and (report["metrics"]["psnr"] or math.inf) >= 120
                outcome = "exact" if report["written"]["exact"] else "120 dB" if enough else "short"
        except inr_cli.InputError:
            outcome = "refused"
        counts[outcome] += 1
        if outcome in ("refused", "short"):
            print(outcome, path.name)
    print(counts)
    check("refused", counts["refused"], at_most=3)
    check("short", counts["short"], at_most=0)


def cost_of(report):
    return report["seconds"]["fit"] / math.prod(report["input"]["shape"])


def show(report, key):
    print(
        f"{report['input']['shape']}: {report['metrics'][key]:.1f} dB, fit "
        f"{report['seconds']['fit']:.1f} s, command {report['wall']:.0f} s, "
        f"{report['gigabytes']:.2f} GB"
    )


def growth(task, small, large, key, level):
    reports = [fit(task, path, "--preset", "fast") for path in (small, large)]
    for report in reports:
        show(report, key)
    check(key, reports[1]["metrics"][key], at_least=level)
    check("GB", reports[1]["gigabytes"], at_most=2)
    check("time a value at 10× the size", cost_of(reports[1]) / cost_of(reports[0]), at_most=1.3)


def mosaics(data):
    """Three Kodak pictures side by side, and 12 megapixels of those."""
    strip = np.concatenate(
        [read_image(data / f"images/kodim{k}.png").pixels for k in ("03", "13", "23")], 1
    )
    small, large = SCRATCH / "small.png", SCRATCH / "large.png"
    Image.fromarray(strip).save(small)  # 512 × 2304
    Image.fromarray(np.tile(strip, (6, 2, 1))[:3000, :4000]).save(large, compress_level=1)
    return small, large


def exact(data):
    """With no flags. The small picture goes before and after, as a machine's speed drifts."""
    small, large = mosaics(data)
    reports = [fit("image", path) for path in (small, large, small)]
    for report in reports:
        show(report, "psnr")
    before, cost, after = map(cost_of, reports)
    check("exact", reports[1]["written"]["exact"], at_least=1)
    check("GB", reports[1]["gigabytes"], at_most=4)
    check("time a value at 10× the size", 2 * cost / (before + after), at_most=1.2)


def large(data):
    """Both are repeats of real material, so every size is equally hard. The picture is a mosaic
    of photographs at their own resolution, which has more detail than a camera's 12 megapixels."""
    growth("image", *mosaics(data), "psnr", 40)
    music = read_audio(data / "audio" / "music_brahms_hungarian_dance_5.ogg", duration=18)
    soundfile.write(SCRATCH / "short.wav", music.samples, music.rate)
    soundfile.write(SCRATCH / "long.wav", np.tile(music.samples, (10, 1)), music.rate)
    growth("audio", SCRATCH / "short.wav", SCRATCH / "long.wav", "snr", 30)


def crops(data, folder, count, side):
    folder.mkdir()
    sources, rng = photographs(data), random.Random(0)
    for index in range(count):
        source = rng.choice(sources)
        top, left = (rng.randrange(length - side) for length in source.shape[:2])
        Image.fromarray(source[top : top + side, left : left + side]).save(
            folder / f"{index:04}.png"
        )
    return folder


def many(data):
    folder, root = crops(data, SCRATCH / "many", 1000, 32), SCRATCH / "many-runs"
    corrupt = sorted(folder.iterdir())[100::200]
    for path in corrupt:
        path.write_bytes(path.read_bytes()[:200])
    command = [
        *INRFIT,
        "image",
        folder,
        "--preset",
        "fast",
        "--jobs",
        2,
        "--out-root",
        root,
        "--json",
        "--quiet",
    ]
    output, code, wall, _ = measured(*command)
    reports = [json.loads(line) for line in output.splitlines()]
    done = [report for report in reports if not report["failure"]]
    with (root / "results.csv").open() as file:
        failed = [row["input"] for row in csv.DictReader(file) if row["status"] == "failed"]
    spent = {key: sum(report["seconds"][key] for report in done) / 2 for key in ("fit", "write")}
    reached = sum((report["metrics"]["psnr"] or math.inf) >= 40 for report in done)
    print(
        f"{wall:.0f} s: fitting {spent['fit']:.0f} s, writing {spent['write']:.0f} s; "
        f"{reached / len(done):.1%} reached 40 dB"
    )
    check("results", len(done), 995, 995)
    check(
        "the five are named, and the exit code is 1",
        failed == list(map(str, corrupt)) and code == 1,
        at_least=1,
    )
    check("share of the time outside fitting and writing", 1 - sum(spent.values()) / wall, 0.1)
    check("seconds for a second run", measured(*command)[2], at_most=15)


def whole(path):
    readers = {
        ".json": lambda: json.loads(path.read_text()),
        ".png": lambda: read_image(path),
        ".safetensors": lambda: read_model(path),
        ".html": lambda: path.read_text().rstrip().endswith("</html>"),
    }
    try:
        return bool(readers.get(path.suffix, lambda: path.read_text().endswith("\n"))())
    except (ValueError, inr_cli.InputError):
        return False


def kills(data):
    """Each kill comes at a random moment after the run has begun to write."""
    folder, rng, broken = crops(data, SCRATCH / "kills", 40, 32), random.Random(0), []
    root, clean = SCRATCH / "killed", SCRATCH / "clean"
    command = list(
        map(str, [*INRFIT, "image", folder, "--preset", "fast", "--json", "--quiet", "--out-root"])
    )
    for _ in range(20):
        start = time.time()
        with subprocess.Popen([*command, root], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not any(
                p.stat().st_mtime > start for p in root.glob("*/") if (p / "config.yaml").exists()
            ):
                time.sleep(0.01)
            time.sleep(rng.uniform(0, 0.8))
            os.kill(process.pid, signal.SIGKILL)
        broken += [path for path in root.rglob("[!.]*.*") if path.is_file() and not whole(path)]
    check("half-written files", len(broken), at_most=0)
    check(
        "exit codes of the rerun and of a clean run",
        measured(*command, root)[1] + measured(*command, clean)[1],
        0,
    )
    pairs = [(path, root / path.relative_to(clean)) for path in clean.rglob("model.safetensors")]
    check(
        "models equal to the clean run's",
        sum(a.read_bytes() == b.read_bytes() for a, b in pairs),
        at_least=40,
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (formats, exact, large, many, kills)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data)
    finish()
