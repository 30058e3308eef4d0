"""Whole fits on a pretended GPU. The numbers stay on the CPU, but every tensor remembers where it
would be, and what the real device rejects is an error."""

from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map

import inr_cli
from inr_cli.solvers.tiles import TileLearner

SAMPLES = Path(__file__).parent.parent / "samples"
MISSING = {"mps": {"take", "linalg_qr", "linalg_lstsq", "linalg_eigh"}, "cuda": set()}
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "mv", "tensordot"}
# These take tensors from two devices.
CROSSING = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "expand_as", "view_as"}


def flattened(value):
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in flattened(part)]
    return [value]


class StandIn(TorchFunctionMode):
    def __init__(self, name):
        super().__init__()
        self.device, self.operations = torch.device(name), 0

    def holds(self, tensor):
        return getattr(tensor.untyped_storage(), "on_device", False)

    def place(self, tensor):
        if self.device.type == "mps" and tensor.dtype in (torch.float64, torch.complex128):
            raise TypeError("mps has no float64")
        tensor.untyped_storage().on_device = True
        return tensor

    def named(self, value):
        return isinstance(value, str | torch.device) and str(value).startswith(self.device.type)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        leaves = flattened([*args, *kwargs.values()])
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        inside, asked = any(map(self.holds, tensors)), any(map(self.named, leaves))
        if name == "pin_memory":
            return self.pinned(args[0])
        self.check_generator(name, kwargs.get("generator"), inside or asked)
        if not (inside or asked) or name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu"):
            return self.device if function.__self__.__name__ == "device" else False
        self.operations += 1
        to_host = name == "cpu" or any(
            isinstance(x, str | torch.device) and str(x) == "cpu" for x in leaves
        )
        if asked:
            args, kwargs = tree_map(lambda x: "cpu" if self.named(x) else x, (args, kwargs))
        if name in ("to", "cpu"):
            if len(tensors) == 2:
                asked, to_host = self.holds(tensors[1]), not self.holds(tensors[1])
            result, stays = function(*args, **kwargs), asked or not to_host
            result = result.clone() if stays != self.holds(args[0]) else result
            return self.place(result) if stays else result
        self.check(name, args, tensors)
        result = function(*args, **kwargs)
        if not to_host and (asked or name not in CROSSING):
            for leaf in flattened(result):
                if isinstance(leaf, torch.Tensor):
                    self.place(leaf)
        return result

    def pinned(self, tensor):
        """As `_pin_memory` in ATen's Memory.cpp: the same strides, and then a copy."""
        if self.holds(tensor):
            raise RuntimeError("only dense CPU tensors can be pinned")
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)

    def check_generator(self, name, generator, on_device):
        if generator is not None and getattr(generator, "on_device", False) != on_device:
            raise RuntimeError(f"{name} has the generator of another device")

    def check(self, name, args, tensors):
        if name in PRODUCTS and not (args[0].is_floating_point() or args[0].is_complex()):
            raise NotImplementedError(f"{name} takes no integers on {self.device}")
        if name in MISSING[self.device.type] or name in ("numpy", "__array__"):
            raise NotImplementedError(f"{name} does not work on {self.device}")
        if name in ("__getitem__", "__setitem__") and self.holds(args[0]):  # any index will do
            tensors = [t for t in tensors if t.is_floating_point()]
        # Only a scalar may stay on the host.
        if (
            name not in CROSSING
            and any(map(self.holds, tensors))
            and any(t.ndim and not self.holds(t) for t in tensors)
        ):
            raise RuntimeError(f"{name} mixes devices")


class HostGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.on_device = torch.device(device).type != "cpu"
        return generator


@pytest.fixture(params=["mps", "cuda"])
def stand_in(request, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(request.param == "cuda"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: request.param == "mps")
    monkeypatch.setattr(torch, "Generator", HostGenerator)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1 << 30, 1 << 30))
    monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 1 << 30)
    with StandIn(request.param) as mode:
        yield mode


def test_the_stand_in_rejects_what_a_device_would(stand_in):
    there = torch.ones(3, device=stand_in.device)
    assert (there * 2).device == stand_in.device and there.cpu().is_cpu
    with pytest.raises(RuntimeError, match="mixes"):
        there + torch.ones(3)
    with pytest.raises(RuntimeError, match="mixes"):
        there.sum() * torch.ones(3)
    with pytest.raises(NotImplementedError):
        there.numpy()
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(3, device=stand_in.device, generator=torch.Generator())
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.ones(1).expand(3).pin_memory()
    if stand_in.device.type == "mps":
        with pytest.raises(TypeError, match="float64"):
            there.double()


CONE = {"source_distance": 1e3, "detector_distance": 0, "pixel_size": 1}
FITS = {
    "tiles": ("image", "astronaut.png", {"max_side": 24, "steps": 4}),
    "budget": ("image", "astronaut.png", {"max_side": 32, "params": 900, "steps": 4}),
    "soap tiles": ("image", "cameraman.png", {"max_side": 24, "solver": "soap", "steps": 12}),
    "single": (
        "image",
        "cameraman.png",
        {"max_side": 16, "single": True, "params": 900, "steps": 12},
    ),
    "restored": (
        "image",
        "astronaut.png",
        {"max_side": 12, "denoise": True, "upscale": 2, "holdout": 0.2, "steps": 4},
    ),
    "blend": ("image", "astronaut.png", {"max_side": 20, "preset": "compact", "steps": 5}),
    "audio": ("audio", "bach.wav", {"duration": 0.02, "steps": 2}),
    "tight audio": ("audio", "bach.wav", {"duration": 0.02, "preset": "compact", "steps": 2}),
    "volume": ("volume", "vortex.npy", {"params": 400, "steps": 2}),
    "points": ("points", "heights.csv", {"params": 200}),
    "shape": ("shape", "knot.obj", {"params": 700, "tile_steps": 2, "resolution": 12}),
    "ct": ("ct", "sinogram_truth.npy", {"simulate": True, "size": 16, "views": 8, "steps": 12}),
    "cone": ("ct", "raw_scan.nxs", {"size": 8, "steps": 2, "every": 4} | CONE),
    "dataset": ("dataset", "digits.npz", {"shard": "0/200", "steps": 2}),
    "pde": ("pde", "heat.yaml", {"params": 80, "steps": 3}),
    "direct": (
        "image",
        "astronaut.png",
        {"max_side": 12, "denoise": True, "upscale": 2, "direct": True, "loss": "l1", "steps": 11},
    ),
    "network": (
        "image",
        "cameraman.png",
        {"max_side": 16, "model": f"{SAMPLES}/networks.py:FourierFeatures", "steps": 4},
    ),
    "inverse": (
        "inverse",
        "kspace.npz",
        {"operator": f"{SAMPLES}/operators.py:Mri", "pixel_steps": 2, "params": 2000, "steps": 3},
    ),
    "linearizer": (
        "linearizer",
        "digits.npz",
        {
            "steps": 6,
            "size": 8,
            "network.rank": 4,
            "network.flow_couplings": 2,
            "collapse.steps": 3,
        },
    ),
    "vn": ("vn", "spectra.csv", {"steps": 2, "network.atoms": 8, "network.k": 2}),
}
# The stand-in makes each operation slow, and a loop's first turns meet all of its operations.
SHORTER_LOOPS = {
    "tasks.ct.baseline._STEPS_IF_SPARSE": 4,
    "tasks.ct.baseline._FIELD_STEPS": 2,
    "tomography.matching._STEPS": 2,
    "tomography.matching._FIRST_STEPS": 2,
    "restoring.variation._STEPS": 2,
    "restoring.variation._COARSE_STEPS": 2,
    "apps.linearizer.recipes.FLOW_CODES": 100,
    "apps.linearizer.assess.SAMPLES": 100,
    "apps.vn.model.SWEEPS": 3,
    "apps.vn.search.PILOT_STEPS": 2,
    "apps.vn.search.FOLDS": 2,
    "apps.vn.dense.ITERATIONS": 1,
    "apps.vn.assess.SETTLING_SWEEPS": 3,
}


@pytest.mark.parametrize("case", FITS)
def test_a_whole_fit(stand_in, samples, tmp_path, monkeypatch, case):
    for name, value in SHORTER_LOOPS.items():
        monkeypatch.setattr(f"inr_cli.{name}", value)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", Mock(side_effect=AssertionError("reseeded")))
    task, name, options = FITS[case]
    device = stand_in.device.type
    run = inr_cli.fit(
        task,
        samples / name,
        out=tmp_path,
        device=device,
        backend="reference",
        figure=False,
        **options,
    )
    needs_float64 = task in ("pde", "points") and device == "mps"
    assert run.report["device"] == ("cpu" if needs_float64 else device)
    assert needs_float64 or stand_in.operations > 100
    load = partial(inr_cli.load, run.folder, backend="reference", plugin=options.get("model"))
    model = load(device)
    if hasattr(model, "field"):
        assert abs(model.render() - load("cpu").render()).max() < 1e-4


@pytest.mark.parametrize("stand_in", ["cuda"], indirect=True)
def test_auto_goes_on_with_the_cpu_after_a_fault_on_the_gpu(
    stand_in, samples, tmp_path, monkeypatch
):
    def step(learner, *arguments, real=TileLearner.step):
        if learner.compute.device.type == "cuda":
            raise RuntimeError("CUDA error: an illegal memory access")
        return real(learner, *arguments)

    monkeypatch.setattr(TileLearner, "step", step)
    source, options = samples / "cameraman.png", {"max_side": 16, "backend": "reference"}
    with pytest.raises(RuntimeError, match="illegal"):
        inr_cli.fit("image", source, device="cuda", out=tmp_path, **options)
    report = inr_cli.fit("image", source, out=tmp_path, figure=False, **options).report
    assert report["device"] == "cpu" and report["written"]["exact"]
    assert "illegal memory access" in report["warnings"][-1]


@pytest.mark.parametrize("stand_in", ["cuda"], indirect=True)
def test_the_callers_own_error_is_no_fault_of_the_gpu(stand_in, samples):
    progress = Mock(side_effect=TimeoutError)
    options = {"max_side": 16, "backend": "reference", "save": False}
    with pytest.raises(TimeoutError):
        inr_cli.fit("image", samples / "cameraman.png", progress=progress, **options)
    assert progress.call_count == 1


@pytest.mark.parametrize("stand_in", ["cuda"], indirect=True)
def test_an_operator_that_works_only_on_the_cpu_runs_there(stand_in, tmp_path):
    (path := tmp_path / "mine.py").write_text(
        "import torch\nclass Mine(torch.nn.Module):\n    shape = 6, 8\n"
        "    def __init__(self, data): super().__init__()\n"
        "    def forward(self, x): return x * torch.linspace(1, 2, 8)"
    )
    options = {"operator": f"{path}:Mine", "pixel_steps": 2, "steps": 2, "backend": "reference"}
    report = inr_cli.fit("inverse", torch.eye(6, 8), save=False, **options).report
    assert report["device"] == "cpu" and "mixes devices" in report["warnings"][-1]
