"""A module as ONNX, with a free number of points."""

import io
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from inr_cli.errors import InputError
from inr_cli.process import available_cores

OPSET = 18
_AT_ONCE = 8192  # points


def require_extra() -> None:
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError:
        raise InputError("ONNX needs the 'onnx' extra: pip install onnx onnxruntime.") from None


def to_onnx(module: nn.Module, example: Tensor, name: str) -> bytes:
    """Input `points` [N, coordinates], of the type of `example`; output `values` [N, outputs].

    This is torch's tracing exporter. It copes with shapes that depend on the data, as each
    bank's share of the points does.
    """
    file, free = io.BytesIO(), {"points": {0: "N"}, "values": {0: "N"}}
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module.cpu().eval(),
                (example,),
                file,  # type: ignore[arg-type]
                input_names=["points"],
                output_names=["values"],
                dynamic_axes=free,
                opset_version=OPSET,
                dynamo=False,
            )
        runner(file.getvalue())(example[1:].numpy())  # a trace can fix the number of points
    except Exception as error:  # either library can raise anything
        detail = " ".join(str(error).split())[:160]
        raise InputError(
            f"The model {name} cannot be exported to ONNX ({detail}). Use model.module() in torch."
        ) from error
    return file.getvalue()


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
