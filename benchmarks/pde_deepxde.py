"""inrfit against DeepXDE on Poisson and Burgers, for the same wall time on the same cores.

pip install deepxde
python benchmarks/pde_deepxde.py FOLDER

FOLDER holds burgers.npz, with the arrays x, t and u[t, x]. inrfit runs first, for at most 30 s of
fitting. DeepXDE then gets as many seconds as that whole run took, scoring and figures included:
Adam for a share of them, and L-BFGS for the rest. Its set-up and imports are not counted.
"""

import argparse
import contextlib
import io
import os
import time
from pathlib import Path

import numpy as np
import torch
from pde import solve

os.environ["DDE_BACKEND"] = "pytorch"
import deepxde as dde

ADAM_SHARE = 0.25


class Deadline(dde.callbacks.Callback):
    def __init__(self, moment: float) -> None:
        super().__init__()
        self.moment = moment

    def on_epoch_end(self) -> None:
        self.model.stop_training |= time.perf_counter() > self.moment


def poisson(_: Path) -> tuple:
    """The data, the layers, the loss weights, and the points and values to score on."""
    k = 2 * np.pi

    def residual(p: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        x, y = p[:, :1], p[:, 1:]
        along_y = 2 * k * torch.cos(k * y**2) - k**2 * (1 + 4 * y**2) * torch.sin(k * y**2)
        laplacian = sum(dde.grad.hessian(u, p, i=axis, j=axis) for axis in (0, 1))
        return laplacian - torch.sin(k * x) * along_y

    square = dde.geometry.Rectangle([-1, -1], [1, 1])
    edge = dde.icbc.DirichletBC(square, lambda _: 0, lambda _, on_boundary: on_boundary)
    data = dde.data.PDE(square, residual, edge, num_domain=2000, num_boundary=200)
    points = square.uniform_points(40_000)
    truth = np.sin(k * points[:, 0]) * np.sin(k * points[:, 1] ** 2)
    return data, [2, 32, 32, 32, 1], [1, 1000], points, truth


def burgers(folder: Path) -> tuple:
    def residual(p: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
        u_x, u_t = (dde.grad.jacobian(u, p, j=axis) for axis in (0, 1))
        return u_t + u * u_x - 0.01 / np.pi * dde.grad.hessian(u, p, i=0, j=0)

    region = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 1))
    conditions = [
        dde.icbc.DirichletBC(region, lambda _: 0, lambda _, on_boundary: on_boundary),
        dde.icbc.IC(region, lambda p: -np.sin(np.pi * p[:, :1]), lambda _, at_start: at_start),
    ]
    data = dde.data.TimePDE(region, residual, conditions, 2540, num_boundary=80, num_initial=160)
    reference = np.load(folder / "burgers.npz")
    points = np.stack(np.meshgrid(reference["x"], reference["t"]), -1).reshape(-1, 2)
    return data, [2, 20, 20, 20, 1], None, points, reference["u"].ravel()


def train(build, folder: Path, seconds: float, activation: str) -> tuple[float, float, int]:
    """DeepXDE's relative L2 error, the seconds that it took, and its steps."""
    dde.config.set_random_seed(0)
    data, layers, weights, points, truth = build(folder)
    model = dde.Model(data, dde.nn.FNN(layers, activation, "Glorot normal"))
    # L-BFGS must neither stop early nor look at the clock only every 1,000 steps.
    dde.optimizers.set_LBFGS_options(gtol=0, maxiter=10**7)
    dde.optimizers.LBFGS_options.update(iter_per_step=50, fun_per_step=200)
    with contextlib.redirect_stdout(io.StringIO()):
        model.compile("adam", lr=1e-3, loss_weights=weights)
        model.train(iterations=1)  # torch imports much of itself here
        start = time.perf_counter()
        model.train(iterations=10**7, callbacks=[Deadline(start + ADAM_SHARE * seconds)])
        model.compile("L-BFGS", loss_weights=weights)
        model.train(callbacks=[Deadline(start + seconds)])
    elapsed = time.perf_counter() - start
    error = np.linalg.norm(model.predict(points)[:, 0] - truth) / np.linalg.norm(truth)
    return error, elapsed, model.train_state.step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder with burgers.npz")
    parser.add_argument("--activation", default="tanh", help="DeepXDE's")
    parser.add_argument("--time", type=float, default=30, help="inrfit's limit, in seconds")
    parser.add_argument("--threads", type=int, default=1, help="for both")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    dde.config.set_default_float("float64")  # as inrfit; L-BFGS needs the digits

    print(
        "| spec | inrfit: relative L2 | seconds | DeepXDE: relative L2 | seconds | steps | ratio |"
    )
    print("| --- " * 7 + "|")
    for build in (poisson, burgers):
        report = solve(build.__name__, options.data, time=options.time, threads=options.threads)
        ours, seconds = report["metrics"]["relative_l2"], report["seconds"]["total"]
        theirs, elapsed, steps = train(build, options.data, seconds, options.activation)
        print(
            f"| {build.__name__} | {ours:.1e} | {seconds:.0f} | {theirs:.1e} | {elapsed:.0f} "
            f"| {steps:,} | {theirs / ours:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
