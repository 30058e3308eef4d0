"""Errors that a user can act on. Each message names the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from typing import Any


class InrError(Exception):
    """An expected failure: the command line prints its message, without a traceback."""

    exit_code = 1


class InputError(InrError):
    """Bad usage or bad input."""

    exit_code = 2


class PluginError(InputError):
    """A user's code raised an error."""


class FitError(InrError):
    """The fit ran and gave nothing usable."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    names = sorted(choices)
    nearest = get_close_matches(name, names, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(names)}.")


def needs_extra(module: str, extra: str, reason: str, package: str = "") -> Any:
    """An optional module, imported."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f"{reason}, which needs the '{extra}' extra: pip install {package or module}."
        ) from None


def out_of_memory(error: BaseException) -> bool:
    """Only CUDA has a type for it. The CPU and mps raise a plain RuntimeError."""
    named = type(error).__name__ == "OutOfMemoryError"
    return (
        named
        or isinstance(error, MemoryError)
        or any(words in str(error) for words in ("allocate memory", "out of memory"))
    )


def explain(error: Exception) -> str:
    """Any error as a sentence or two."""
    if isinstance(error, InrError):
        return str(error)
    if out_of_memory(error):
        return "Out of memory. Fit a part of the input, lower --params, or change --device."
    detail = " ".join(str(error).split())[:300]
    return f"Unexpected {type(error).__name__}: {detail} (--debug shows where)."
