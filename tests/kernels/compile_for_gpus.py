"""Compile every Triton kernel for two GPU generations, with the constants that `ops` passes.

This needs no GPU. It prints a line of JSON for each result.
"""

import json

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from inr_cli.kernels.chain import Chain, ChainLayer
from inr_cli.kernels.gpu import ops


def compile_instead_of_launching(kernel, rows, tensors, *sizes, **constants):
    constants = {"BLOCK": ops.BLOCK} | constants
    constants.pop("whole", None)
    kinds = ["*fp32" if tensor.is_floating_point() else "*i32" for tensor in tensors]
    kinds += ["fp32" if isinstance(size, float) else "i32" for size in sizes]
    kinds += ["constexpr"] * len(constants)
    source = ASTSource(kernel, dict(zip(kernel.arg_names, kinds, strict=True)), constants)
    for capability in (80, 90):
        compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32))
        found = {"kernel": kernel.__name__, "sm": capability, "bytes": len(compiled.asm["cubin"])}
        print(json.dumps(found | {"tf32": "tf32" in compiled.asm["ptx"]}))


if __name__ == "__main__":
    ops.launch = compile_instead_of_launching
    h, weight, v = torch.ones(1, 106, 64), torch.ones(1, 107, 1696), torch.ones(1, 106, 16, 1)
    u, a = torch.ones(1, 106, 16, 64), torch.ones(1, 4, 1)
    for kind in range(3):
        ops.wave_forward(h, kind)
        ops.wave_backward(h, h, kind)
        ops.product_forward(u, v, kind)
        ops.product_backward(u, v.expand_as(u) if kind == 0 else v, h, kind)
        ops.product_layer_forward(h, weight, v, kind)
    ops.hermite_forward(h, a)
    ops.hermite_backward(h, a, h)
    ops.variation(h, 1, 0.02, 0.5)
    chain, theta, x = Chain(2, 14, (ChainLayer(),)), torch.ones(1, 57), torch.ones(1, 2, 64)
    ops.evaluate_chain(chain, theta, x)
    ops.chain_gradient(chain, theta, x, x)
    ops.marquardt_step(chain, (1, 1), (theta, x, x, x, x), 64, 5, 0.9)
