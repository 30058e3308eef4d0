"""What a saved model was made from, so that no command writes over it."""

from pathlib import Path

from inr_cli.formats.folders import digest
from inr_cli.formats.models import model_file
from inr_cli.formats.ownership import CONFIG, read_report
from inr_cli.formats.yamlfile import read_mapping

_NAMING_FILES = ("mask", "truth", "reference")  # settings


def sources(model: Path, out: Path) -> list[Path]:
    """The model's file, and the inputs that its run's report names. Those names hold only in the
    directory where it was fitted, so `out` is also told by its content."""
    file = model_file(model)
    report = read_report(file.parent)
    if not report or not out.is_file() or out.stat().st_size == 0:
        return [file]
    source, config = report["input"], file.parent / CONFIG
    path, settings = Path(source["path"]), read_mapping(config) if config.is_file() else {}
    named = [path, *(Path(settings[key]) for key in _NAMING_FILES if settings.get(key))]
    folders = [each for each in out.absolute().parents if each.name == path.name]
    known = {source["sha256"], *source["others_sha256"]}
    return [file, *named, *(each for each in (out, *folders) if digest(each) in known)]
