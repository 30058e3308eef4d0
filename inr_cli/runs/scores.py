"""A report as rows of text, for the terminal and the web page alike."""

import math
from typing import Any

Report = dict[str, Any]

_LABELS = {
    "psnr": "PSNR", "snr": "SNR", "ssim": "SSIM", "mse": "MSE", "l2": "L2", "rms": "RMS",
    "fbp": "FBP", "tv": "TV", "pca": "PCA", "mlp": "MLP", "rbf": "RBF", "mls": "MLS",
    "iou": "IoU", "chamfer": "Chamfer", "hausdorff": "Hausdorff", "bayes": "Bayes",
}  # fmt: skip
_SCORED = {
    "result": "{method}",
    "model": "{method}, held by {model}",
    "known": "{model}, at the known values",
}
_STOPS = {
    "target": "reached the target",
    "steps": "step limit",
    "time": "time limit",
    "converged": "no further gain",
}


def strict(value: Any) -> Any:
    """Plain JSON types. An infinite or undefined figure becomes None."""
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def label(key: str) -> str:
    """A nested key may hold the user's own words, which stay as they are."""
    head, dot, rest = key.partition(".")
    words = " ".join(_LABELS.get(word, word) for word in head.split("_"))
    return f"{words}: {rest}" if dot else words


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        elif not isinstance(value, list):
            flat[prefix + key] = value
    return flat


def number(key: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key.endswith(("snr", "between")):
        return f"{value:.2f} dB"
    if key.endswith(("ssim", "similarity", "iou", "consistency")):
        return f"{value:.4f}"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.5g}" if abs(value) >= 1 else f"{value:.3g}"


def score_table(columns: dict[str, dict[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, with a column for each set of scores."""
    flat = [flatten(scores) for scores in columns.values()]
    for scores in flat:
        if scores.get("mse") == 0 and "psnr" in scores and scores.get("data_range", 1):
            scores["psnr"] = "infinite"
    keys = dict.fromkeys(key for s in flat for key, value in s.items() if value is not None)
    rows = [[label(key), *(number(key, scores.get(key)) for scores in flat)] for key in keys]
    return ["", *columns], [row for key, row in zip(keys, rows, strict=True) if key != "data_range"]


def scores(report: Report) -> tuple[list[str], list[list[str]]]:
    baselines = {label(name): values for name, values in report["baselines"].items()}
    name = report["model"]["name"]
    if (done := report.get("restoration")) and done["method"]:
        name = _SCORED[done["scored"]].format(method=done["method"], model=name)
    return score_table({name: report["metrics"], **baselines})


def conventions(scores: dict[str, Any], ssim_window: str | None) -> str:
    """What a reader needs to reproduce the PSNR and the SSIM."""
    parts = [f"PSNR peak {scores['data_range']:.7g}"] if scores.get("data_range") else []
    return "; ".join([*parts, f"SSIM window {ssim_window}"] if ssim_window else parts)


def _method(report: Report) -> list[tuple[str, str]]:
    model, rows = report["model"], []
    size = f"{model['parameters']:,} parameters in {model['networks']:,} network(s)"
    if model.get("parameters_per_value"):
        size += f", {model['parameters_per_value']:.2f} per value"
    size += f", {model['bytes']:,} bytes"
    if source := report["input"]["bytes"]:
        size += f" for the input's {source:,}"
    rows.append(("model", size))
    if omega := model.get("omega"):
        text = f"ω up to {omega['top']:.3g}, median {omega['median']:.3g}, where a network spans ±1"
        rows.append(("first layer", text))
    if text := conventions(report["metrics"], report["ssim_window"]):
        rows.append(("scores", text))
    return rows


def caption(report: Report) -> str:
    return ".   ".join(f"{name.capitalize()}: {text}" for name, text in _method(report)) + "."


def _restoration(report: Report) -> list[tuple[str, str]]:
    done = report.get("restoration")
    if not (done and done["method"]):
        return []
    text = f"by {done['method']}"
    if done["model_psnr"] is not None:
        text += f", which the model holds at {done['model_psnr']:.1f} dB"
    if report["metrics"]["mse"] is None and "held_out" not in report["metrics"]:
        text += ". To score it, give --truth or --holdout."
    return [("restored", text)]


def facts(report: Report) -> list[tuple[str, str]]:
    written, reason = report["written"], report["stop_reason"]
    where = f"{report['device']} ({report['backend']})"
    outputs = report.get("pde", {}).get("outputs", {})
    rows = [
        *((name, f"{value:.7g}") for name, value in outputs.items() if value is not None),
        *_restoration(report),
        *_method(report),
        ("fit", f"{report['seconds']['fit']:.2f} s, {report['steps']:,} steps on {where}"),
        ("stopped", _STOPS.get(reason) or reason),
    ]
    if written.get("exact"):
        rows.append(("written", f"{written.get('file', 'the file')} equals the input"))
    elif written.get("psnr") is not None:
        rows.append(
            ("written", f"{written.get('file', 'the file')}, PSNR {written['psnr']:.2f} dB")
        )
    return rows
