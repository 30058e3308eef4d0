"""On a CUDA GPU: the paper's LRNN step in plain torch, compiled and with our kernels, and the
default fit of the cameraman."""

import sys

import torch
from harness import CAMERAMAN, SCRATCH, check, finish, paper_steps

import inr_cli

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU.")
    print(torch.cuda.get_device_name())
    steps = paper_steps("cuda")
    check("times faster than plain torch", steps["plain"][0] / steps["ours"][0], at_least=3)
    check("share of plain torch's memory", steps["ours"][1] / steps["plain"][1], at_most=0.25)
    for turn in ("first", "second"):  # the first also compiles kernels for its own shapes
        report = inr_cli.fit("image", CAMERAMAN, out=SCRATCH / turn, device="cuda").report
        print(f"cameraman, {turn} fit: {report['seconds']['fit']:.2f} s", *report["warnings"])
    check("PSNR", report["metrics"]["psnr"], at_least=120)
    check("seconds", report["seconds"]["fit"], at_most=1)
    finish()
