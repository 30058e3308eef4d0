"""Saved files of every format version, brought up to the current one as they are read.

A kind of file has one step for each version that changed it. No other code knows what an earlier
version wrote.
"""

import json
from collections.abc import Callable
from typing import Any

FORMAT = 4
Document = dict[str, Any]
Steps = dict[int, Callable[[Document], Document]]  # from that version to the next

# A report of version 1 names only its main result.
_FILES_OF_1 = "model.safetensors config.yaml history.csv summary.png report.html report.json"
_MORE_FILES_OF_1 = {
    "ct": ["reconstruction.tif", "reconstruction.png", "fbp.npy", "tv.npy"],
    "linearizer": ["previews/[01][0-9]0.png"],
}
_COORDINATES_OF_1 = {"image": ["x", "y"], "ct": ["x", "y"], "audio": ["seconds"]}


def _upgraded(document: Document, version: int, steps: Steps) -> Document:
    """Its `format` stays the version that wrote it."""
    for start in sorted(start for start in steps if start >= version):
        document = steps[start](document)
    return document | {"format": version}


def _model_from_1(meta: Document) -> Document:
    if "field" not in meta:
        return meta
    return meta | {
        "coordinates": _COORDINATES_OF_1.get(meta["task"]) or meta["signal"]["variables"]
    }


def _model_from_2(meta: Document) -> Document:
    """All channels had the signal's range as their units."""
    if "field" not in meta:
        return meta
    if meta["task"] in ("image", "volume", "ct"):
        units = {"offset": [meta["signal"]["low"]], "scale": [meta["signal"]["span"]]}
        meta = meta | {"field": meta["field"] | {"units": units}}
    return meta | {"held_out": None}


def model(meta: Document) -> Document:
    """A model file's metadata."""
    return _upgraded(meta, int(meta["format"]), {1: _model_from_1, 2: _model_from_2})


def _report_from_1(old: Document) -> Document:
    files = [*_FILES_OF_1.split(), *_MORE_FILES_OF_1.get(old["task"], [])]
    files += filter(None, [old["written"].get("file")])
    files += ["sinogram.npy"] if "simulation" in old.get("scan", {}) else []
    return old | {
        "input": old["input"] | {"bytes": None},
        "ssim_window": None,
        "reached_target": old["stop_reason"] == "target" or None,
        "files": files,
    }


def _run_from_2(old: Document) -> Document:
    """It did not record what the user asked for."""
    return old | {"request": None, "settings_id": None}


def _report_from_2(old: Document) -> Document:
    return _run_from_2(old) | {"input": old.get("input", {}) | {"others_sha256": []}}


def _version(summary: Document) -> int:
    """Versions 1 and 2 did not state theirs."""
    return int(summary.get("format", 2 if "files" in summary else 1))


def report(document: Document) -> Document:
    """A report.json."""
    return _upgraded(document, _version(document), {1: _report_from_1, 2: _report_from_2})


def _comparison_from_1(old: Document) -> Document:
    return old | {"files": ["compare.csv", "compare.png", "compare.json"]}


def _comparison_from_2(old: Document) -> Document:
    """Its runs are not reused, so its tables cannot be made again."""
    return old | {"id": None}


def comparison(document: Document) -> Document:
    """A compare.json."""
    return _upgraded(document, _version(document), {1: _comparison_from_1, 2: _comparison_from_2})


def _marker_from_1(old: Document) -> Document:
    return old | {"files": _MORE_FILES_OF_1["linearizer"]}


def marker(text: str) -> Document:
    """That of an unfinished run. Version 1 wrote its id alone, and 2 also a line for each file."""
    if text.startswith("{"):
        document = json.loads(text)
    else:
        run_id, *files = text.splitlines()
        document = {"format": 2 if files else 1, "id": run_id, "files": files}
    return _upgraded(document, document["format"], {1: _marker_from_1, 2: _run_from_2})


def _ledger_from_2(old: Document) -> Document:
    """Its runs are fitted again, into new folders. With other keys, their rows stay as well."""
    rows = {
        json.dumps([*json.loads(key), row["folder"]]) if "folder" in row else key: row
        for key, row in old["rows"].items()
    }
    return {"rows": rows}


def ledger(document: Document) -> Document:
    """The rows of results.csv. Versions 1 and 2 wrote nothing but the rows."""
    document = document if "format" in document else {"format": 2, "rows": document}
    return _upgraded(document, document["format"], {2: _ledger_from_2})
