"""A module as ONNX, with a free number of points."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr_cli.errors import InputError
from inr_cli.process import available_cores

OPSET = 18
_AT_ONCE = 8192  # points
_MOST_FOLDED = 64  # values of a constant that is computed now. Larger ones would swell the file.


def require_extra() -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
        import onnxscript  # noqa: F401
    except ImportError:
        raise InputError(
            "ONNX needs the 'onnx' extra: pip install onnx onnxruntime onnxscript."
        ) from None


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs each optional library that is missing, and prints a graph if it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def to_onnx(module: nn.Module, example: Tensor, name: str) -> bytes:
    """Input `points` [N, coordinates], of the type of `example`; output `values` [N, outputs]."""
    from onnxscript import ir, optimizer

    try:
        with _quietly():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=["points"],
                output_names=["values"],
                dynamic_shapes=({0: "N"},),
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
            assert program is not None
            optimizer.optimize(
                program.model, 1, input_size_limit=_MOST_FOLDED, output_size_limit=_MOST_FOLDED
            )
        file = _bare(ir.to_proto(program.model)).SerializeToString()
        runner(file)(example[1:].numpy())
    except Exception as error:  # any of the libraries can raise anything
        detail = " ".join(str(error.__cause__ or error).split())[:160]
        raise InputError(
            f"The model {name} cannot be exported to ONNX ({detail}). Use model.module() in torch."
        ) from error
    return file


def _bare(model: Any) -> Any:
    """Without the notes on each node, which swell a small file and name the user's folders."""
    graph = model.graph
    graph.ClearField("value_info")
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        item.ClearField("metadata_props")
    for node in graph.node:
        node.ClearField("name")
    return model


def runner(model: bytes) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised
    options.intra_op_num_threads = available_cores()  # its own default ignores a scheduler's limit
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def run(points: np.ndarray) -> np.ndarray:
        parts = np.split(points, range(_AT_ONCE, len(points), _AT_ONCE))
        return np.concatenate([session.run(["values"], {"points": part})[0] for part in parts])

    return run
