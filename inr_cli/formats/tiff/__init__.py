"""TIFF. tifffile decodes the samples; what they mean and where they lie is applied here."""

from inr_cli.formats.tiff.pages import holds_array, planes, read, read_stack, shape
from inr_cli.formats.tiff.writing import write, write_stack

__all__ = ["holds_array", "planes", "read", "read_stack", "shape", "write", "write_stack"]
