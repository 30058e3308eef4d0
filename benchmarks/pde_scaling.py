"""How the time of one Gauss-Newton step grows with the number of tiles.

python benchmarks/pde_scaling.py
"""

import time

import numpy as np
import torch
from harness import SAMPLES, check, finish

from inr_cli.equations.on_tiles import OnTiles
from inr_cli.equations.spec import read_spec
from inr_cli.fields.settings import ModelSettings
from inr_cli.fitting.adaptive.basis import RESOLUTION, choose_basis
from inr_cli.fitting.adaptive.readouts import Estimates, ReadoutFit, Setup
from inr_cli.kernels.compute import select
from inr_cli.runs.resolve import resolve


def seconds(setup, side):
    """Of a step on side × side equal tiles."""
    corners = np.indices((side, side)).reshape(2, -1).T
    tiles = setup.statement.tiles(np.stack([corners, corners + 1], 1) / side)
    one = torch.ones(1, dtype=torch.float64)
    fit = ReadoutFit(setup, tiles, Estimates(one, one, 0 * one, one[:0], one))
    start = time.process_time()
    fit.step()
    spent = time.process_time() - start
    print(f"{side**2} tiles: {spent:.2f} s", flush=True)
    return spent


if __name__ == "__main__":
    model = ModelSettings(**resolve("pde", None).model.model_dump(exclude_none=True))
    basis = choose_basis(model, (2, 1), RESOLUTION[2], order=2, seed=0)
    statement = OnTiles(read_spec(SAMPLES / "poisson.yaml"), {})
    setup = Setup(statement, basis, RESOLUTION[2], 0.0, select("cpu", threads=1))
    _, few, many = (seconds(setup, side) for side in (2, 10, 32))  # the first warms up
    check("a step on 1,024 tiles over one on 100", many / few, at_most=30)
    finish()
