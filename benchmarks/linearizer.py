"""The figures of docs/benchmarks.md on the Linearizer.

    python benchmarks/linearizer.py digits MNIST_FOLDER [--preset paper] [--steps N]
    python benchmarks/linearizer.py projector MNIST_FOLDER
    python benchmarks/linearizer.py faces
    python benchmarks/linearizer.py ranges --steps 600
    python benchmarks/linearizer.py colour
    python benchmarks/linearizer.py styles

MNIST_FOLDER holds t10k-images-idx3-ubyte.gz and its labels. Samples are judged in the features of
a small classifier, which is trained here on the same pictures as the model.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import scenes
import torch
import torch.nn.functional as F
from scipy.ndimage import gaussian_filter
from skimage.data import lfw_subset
from torch import nn

import inr_cli
from inr_cli import metrics
from inr_cli.apps.linearizer import assess, augment, commands, scores
from inr_cli.apps.linearizer.fitted import to_array, to_tensor
from inr_cli.apps.split import split
from inr_cli.formats.datasets import read_idx, read_pictures
from inr_cli.formats.images import write_image
from inr_cli.formats.picture import from_floats
from inr_cli.loop import Limits, run
from inr_cli.solvers.adamw import AdamWLearner, AdamWSetup

SAMPLES = 2000


class Judge:
    """A two-layer convolutional classifier with 64 features, on the split that a fit makes."""

    def __init__(self, pictures, labels, seed):
        train, held_out = split(len(pictures), seed)
        self.train, self.held_out = to_tensor(pictures[train]), to_tensor(pictures[held_out])
        labels = torch.from_numpy(labels.astype(np.int64))
        _, channels, height, width = self.train.shape
        torch.manual_seed(0)
        self.net = nn.Sequential(
            *(nn.Conv2d(channels, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
            *(nn.Linear(2 * height * width, 64), nn.ReLU(), nn.Linear(64, int(labels.max()) + 1)),
        )
        taught = labels[train]

        def loss(random):
            batch = torch.randint(len(train), (64,), generator=random)
            return F.cross_entropy(self.net(self.train[batch]), taught[batch])

        run(AdamWLearner(AdamWSetup(self.net.parameters(), loss, 2e-3), 0), Limits(steps=1000))
        self.net.requires_grad_(False)
        accuracy = (self.net(self.held_out).argmax(1) == labels[held_out]).float().mean()
        print(f"classifier: {accuracy:.1%} of {len(held_out):,} held-out pictures right")

    def show(self, name, samples):
        samples = samples.clamp(0, 1)
        features = self.net[:-1](samples)
        distance = scores.frechet_distance(features, self.net[:-1](self.held_out))
        confidence, classes = self.net[-1](features).softmax(1).max(1)
        rarest = classes.bincount(minlength=self.net[-1].out_features).min() / len(samples)
        nearest = scores.nearest_ratio(samples, self.train, self.held_out)
        print(
            f"{name}: Frechet distance {distance:.1f}, confidence {confidence.mean():.3f}, "
            f"rarest class {rarest:.1%}, nearest ratio {nearest:.3f}"
        )
        return distance


def fit(data, options, name, preset=None, **flags):
    preset = preset or options.preset
    flags |= {"steps": options.steps, "time": options.time, "seed": options.seed}
    folder = (
        options.out / f"{name}-{preset or 'default'}-{options.time or options.steps}-{options.seed}"
    )
    done = inr_cli.fit(
        "linearizer", data, preset=preset, out=folder, threads=options.threads, **flags
    )
    report = done.report
    print(f"{folder}: {report['steps']:,} steps in {report['seconds']['fit']:.0f} s")
    print(f"early stops: {report['early_stops']}; warnings: {report['warnings']}")
    for scored, values in {"model": report["metrics"], **report["baselines"]}.items():
        print(f"report, {scored}: {values}")
    return done.load()


def judge_samples(model, judge):
    judge.show("training pictures", judge.train[-SAMPLES:])
    pca = scores.PrincipalComponents(judge.train, scores.BASELINE_RANK)
    linear = judge.show("PCA-Gaussian", pca.sample(SAMPLES, torch.Generator().manual_seed(0)))
    own = judge.show("one step", to_tensor(model.sample(SAMPLES)))
    print(f"one step over PCA-Gaussian: {own / linear:.3f}")


def seconds(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def check_collapse(model):
    for method in ("euler", "rk4"):
        for steps in (100, 1000):
            model.collapse(steps, method)
            quick = min(seconds(model.sample, 256)[0] for _ in range(5))
            slow, stepwise = seconds(model.sample, 256, 0, steps, method)
            print(
                f"{method}, {steps} steps: MSE {metrics.mse(stepwise, model.sample(256)):.1e}; "
                f"256 samples in {quick:.3f} s collapsed and {slow:.2f} s stepwise"
            )


def mnist(options):
    if options.data is None:
        raise SystemExit("Give the folder that holds MNIST's test set.")
    images = options.data / "t10k-images-idx3-ubyte.gz"
    labels = read_idx(options.data / "t10k-labels-idx1-ubyte.gz")
    return images, Judge(read_pictures(images).pixels, labels, options.seed)


def digits(options):
    images, judge = mnist(options)
    model = fit(images, options, "digits")
    judge_samples(model, judge)
    check_collapse(model)


def projector(options):
    images, judge = mnist(options)
    model = fit(images, options, "digits", "projector")
    random = torch.Generator().manual_seed(0)
    strangers = {
        "uniform noise": torch.rand(judge.held_out.shape, generator=random),
        "clutter": augment.clutter(judge.held_out, random),
    }
    for name, pictures in strangers.items():
        judge.show(name, pictures)
        judge.show(f"{name}, projected", to_tensor(model.project(to_array(pictures))))


def check_range(path, model):
    """Through the commands: the samples' extremes, and the inversion of the fitted file."""
    commands.sample(model, out := path.with_name("samples.npy"), 500, 0, None, "euler")
    data, samples = np.load(path), np.load(out)
    print(
        f"data {data.min():.3g} to {data.max():.3g}, mean {data.mean():.3g}; samples "
        f"{samples.min():.3g} to {samples.max():.3g}, mean {samples.mean():.3g}; "
        f"invert {commands.invert(model, path, None, None)['psnr']:.2f} dB"
    )


def faces(options):
    """scikit-image's 100 faces; and what the score says of real faces, spoilt in known ways."""
    pictures = lfw_subset()[:100, ..., None].astype(np.float32)
    np.save(path := options.out / "faces.npy", pictures)
    check_range(path, fit(path, options, "faces"))
    train, held_out = (pictures[part] for part in split(100, options.seed))
    noise = np.random.default_rng(0).normal(size=train.shape)
    controls = {
        "slightly blurred": gaussian_filter(train, (0, 0.7, 0.7, 0)),
        "blurred": gaussian_filter(train, (0, 2, 2, 0)),
        "noise of 0.15": (train + 0.15 * noise).clip(0, 1),
        "upside down": train[:, ::-1],
        "the mean face": np.broadcast_to(train.mean(0), train.shape),
    }
    for name, control in controls.items():
        print(f"{name}: {scores.sample_distance(to_tensor(control), to_tensor(held_out)):.3f}")


def ranges(options):
    pictures = scenes.scenes(500)[0].astype(np.float32)
    for name, values in {"0-255": pictures, "signed": pictures / 127.5 - 1}.items():
        np.save(path := options.out / f"{name}.npy", values)
        check_range(path, fit(path, options, name))


def colour(options):
    pictures, shapes = scenes.scenes(10_000)
    np.save(options.out / "scenes.npy", pictures)
    judge = Judge(pictures / 255, shapes, options.seed)
    judge_samples(fit(options.out / "scenes.npy", options, "scenes"), judge)


def styles(options):
    content = scenes.scenes(200, 64)[0] / 255
    folders = {"content": content, "sepia": scenes.sepia(content), "ink": scenes.ink(content)}
    for name, pictures in folders.items():
        for index, picture in enumerate(from_floats(pictures, np.dtype(np.uint8))):
            write_image(options.out / name / f"{index:03}.png", picture)
    teachers = [str(options.out / name) for name in ("sepia", "ink")]
    model = fit(options.out / "content", options, "styles", "style", styles=teachers)
    frames = assess.sweep(model, scenes.scenes(40, 64, seed=1)[0] / 255, 11).swapaxes(0, 1)

    def distances(first, second):
        return np.sqrt(np.square(first - second).mean(axis=(1, 2, 3, 4))).round(3)

    print("RMS from sepia, by tenths:", distances(frames, frames[:1]))
    print("RMS from ink, by tenths:", distances(frames, frames[-1:]))
    print("RMS between neighbours:", distances(frames[1:], frames[:-1]))


def main():
    parts = {part.__name__: part for part in (digits, projector, faces, ranges, colour, styles)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--preset")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--time", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/linearizer-benchmark"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    parts[options.part](options)


if __name__ == "__main__":
    main()
