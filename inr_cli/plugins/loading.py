"""Running a plug-in's file, and blaming it for what goes wrong there."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from inr_cli.errors import InputError, InrError, PluginError, out_of_memory
from inr_cli.plugins import plugin_file
from inr_cli.plugins.sources import importing_beside, with_imports


@dataclass(frozen=True)
class Code:
    """One name in one version of a file."""

    file: Path
    name: str
    sources: tuple[bytes, ...]  # of the file, and of the modules beside it that it imports

    @classmethod
    def read(cls, name: str, file: Path | None = None) -> Self:
        """`name` is FILE.py:NAME, and `file` takes the place of that FILE."""
        file = file or plugin_file(name)
        assert file is not None
        try:
            sources = tuple(path.read_bytes() for path in with_imports(file))
        except OSError as error:
            raise InputError(f"Cannot read the plug-in {file}: {error.strerror}.") from None
        return cls(file, name.rpartition(":")[2], sources)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def refuse(self, problem: str) -> InputError:
        return InputError(f"The plug-in {self} {problem}")

    @contextmanager
    def blamed(self, failure: str = "failed when it was called") -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            if isinstance(error, InrError) or out_of_memory(error):
                raise
            detail = " ".join(str(error).split())[:200]
            raise PluginError(
                f"The plug-in {self} {failure} ({type(error).__name__}: {detail}). "
                "Mend it; --debug shows where."
            ) from error

    @contextmanager
    def running(self, seed: int = 0) -> Iterator[None]:
        """Its random numbers are the same in every process, and its prints stay out of --json."""
        before = np.random.get_state()
        with torch.random.fork_rng(devices=[]), redirect_stdout(sys.stderr):
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)
            try:
                with importing_beside(self.file):
                    yield
            finally:
                np.random.set_state(before)

    def value(self) -> Any:
        """What the name stands for, or None."""
        with self.running(), self.blamed("failed to import"):
            return getattr(_imported(self.file, self.sources), self.name, None)

    def module_class(self) -> type[nn.Module]:
        kind = self.value()
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise InputError(
                f"The plug-in {self.file} has no subclass of torch.nn.Module named '{self.name}'."
            )
        return kind


@cache
def _imported(file: Path, sources: tuple[bytes, ...]) -> ModuleType:
    """Runs each version of a file and its imports once."""
    module = ModuleType(f"inrfit_plugin_{hashlib.sha256(b''.join(sources)).hexdigest()[:16]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    exec(compile(sources[0], file, "exec"), vars(module))
    return module


def single_precision(tensor: Tensor) -> Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex64)
    return tensor.float() if tensor.is_floating_point() else tensor


def portable(module: nn.Module) -> nn.Module:
    """In single precision and for inference. A tensor that is a plain attribute becomes a buffer,
    so that it follows the module to a device."""
    for part in module.modules():
        for name, value in list(vars(part).items()):
            if isinstance(value, Tensor):
                delattr(part, name)
                part.register_buffer(name, value.detach())
    return module._apply(single_precision).eval()


def described(value: object) -> str:
    """For a message about a wrong result."""
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else repr(value)[:40]
