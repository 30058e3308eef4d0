"""The user's own Python, named as FILE.py:NAME: an activation, a network, a loss or an operator.

Only a flag can name one; `runs/setup.py` refuses a setting that does. Only `loading` runs any.
"""

from pathlib import Path

FLAGS = ("model", "loss", "operator")  # that may name a plug-in


def plugin_file(name: object) -> Path | None:
    """The FILE of FILE.py:NAME, or None for any other name."""
    file = name.rpartition(":")[0] if isinstance(name, str) else ""
    return Path(file) if file.endswith(".py") else None
