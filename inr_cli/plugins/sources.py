"""The modules beside a plug-in that it imports, and the data that it names. Finding them runs
nothing."""

import ast
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_DATA = (".npy", ".npz", ".pt", ".pth", ".h5", ".mat", ".csv", ".png", ".tif", ".tiff")
_loaded: set[str] = set()  # the names under which such modules are in sys.modules


@cache
def _imported_names(source: bytes) -> set[str]:
    names: list[str] = []
    with suppress(SyntaxError, ValueError):  # importing it will say what is wrong
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.append(node.module or "")
    return {name.partition(".")[0] for name in names}


def with_imports(plugin: Path) -> list[Path]:
    """The file, and then those of the modules and packages beside it that it leads to."""
    files, folder = [plugin], plugin.resolve().parent
    for file in files:  # which grows meanwhile
        for name in sorted(_imported_names(file.read_bytes())) if file.is_file() else ():
            found = [folder / f"{name}.py", *sorted((folder / name).rglob("*.py"))]
            files += [path for path in found if path.is_file() and path not in files]
    return files


def with_data(plugin: Path) -> list[Path]:
    """`with_imports`, and the arrays whose names they spell out, here or beside the plug-in."""
    files, names = with_imports(plugin), set()
    for file in files:
        with suppress(OSError, SyntaxError, ValueError):
            nodes = ast.walk(ast.parse(file.read_bytes()))
            texts = (node.value for node in nodes if isinstance(node, ast.Constant))
            names |= {text for text in texts if isinstance(text, str) and text.endswith(_DATA)}
    places = (folder / name for name in sorted(names) for folder in (Path(), plugin.parent))
    return files + [path for path in dict.fromkeys(places) if os.path.isfile(path)]  # noqa: PTH113


@contextmanager
def importing_beside(plugin: Path) -> Iterator[None]:
    """As for a script. A plug-in gets its modules as they are now, and leaves no bytecode."""
    while _loaded:
        sys.modules.pop(_loaded.pop(), None)
    folder, bytecode, before = plugin.resolve().parent, sys.dont_write_bytecode, set(sys.modules)
    importlib.invalidate_caches()
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        sys.dont_write_bytecode = bytecode
        own = set(with_imports(plugin)[1:])
        for name in set(sys.modules) - before:
            if Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "") in own:
                _loaded.add(name)
