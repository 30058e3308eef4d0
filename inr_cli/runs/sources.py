"""What a saved model was made from, so that no command writes over it."""

from pathlib import Path

from inr_cli.formats.folders import digest
from inr_cli.formats.models import model_file
from inr_cli.formats.ownership import read_report


def sources(model: Path, out: Path) -> list[Path]:
    """The model's file, and the inputs that its run's report names. Those names hold only in the
    directory where it was fitted, so `out` is also told by its content."""
    file = model_file(model)
    report = read_report(file.parent)
    if not report or not out.is_file():
        return [file]
    source, asked = report["input"], (report["request"] or {"settings": {}})["settings"]
    path = Path(source["path"])
    named = [path, *(Path(asked[key]) for key in ("mask", "truth") if asked.get(key))]
    suspects = [each for each in (out, *out.absolute().parents) if each.name == path.name]
    suspects += [out] * (out.stat().st_size == source["bytes"])
    return [file, *named, *(each for each in suspects if digest(each) == source["sha256"])]
