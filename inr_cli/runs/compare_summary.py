"""A comparison's runs as a row of figures for each model."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from inr_cli.runs import scores
from inr_cli.runs.batch.item import Item
from inr_cli.runs.setup import Run
from inr_cli.tasks.registry import find_task

Row = dict[str, Any]
Items = dict[str, list[Item]]  # for each model, by input and then by seed

HELD_OUT = ("held_out_psnr", "held_out_mse")
_BUDGET_TOLERANCE = 0.03
_MOST_NAMED = 5  # inputs, in a note


def runs_by_input(items: Items) -> dict[Path, dict[str, list[Run]]]:
    """Only the inputs on which every run has a report: a model gains nothing by failing on one."""
    lacking = {item.request.input for each in items.values() for item in each if not item.run}
    runs: dict[Path, dict[str, list[Run]]] = {}
    for model, each in items.items():
        for item in each:
            if item.run and item.request.input not in lacking:
                runs.setdefault(item.request.input, {}).setdefault(model, []).append(item.run)
    return runs


def _score(found: dict[str, Any], key: str) -> float | None:
    nested = {f"held_out_{name}": value for name, value in (found.get("held_out") or {}).items()}
    return (found | nested).get(key)


def _spread(values: list[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def _statistics(key: str, runs: list[Run]) -> Row:
    by_seed = defaultdict(list)
    for run in runs:
        by_seed[run.report["seed"]].append(_score(run.report["metrics"], key) or 0.0)
    values = [value for each in by_seed.values() for value in each]
    seed_means = [fmean(each) for each in by_seed.values()]
    return {key: fmean(values), f"{key}_sd": _spread(values), f"{key}_seed_sd": _spread(seed_means)}


def _cost(runs: list[Run], suffix: str = "") -> Row:
    steps = [run.report["steps"] for run in runs]
    seconds = [run.report["seconds"]["fit"] for run in runs]
    return {
        f"steps{suffix}": round(fmean(steps)) if runs else None,
        f"seconds{suffix}": fmean(seconds) if runs else None,
    }


def _target(items: list[Item]) -> Row:
    """A run that failed counts as a miss."""
    if all(item.reached_target is None for item in items):
        return {}
    reached = [item.run for item in items if item.run and item.reached_target]
    return {"reached_target": len(reached) / len(items), **_cost(reached, "_to_target")}


def _parameters(run: Run) -> int:
    return run.report["model"]["parameters"]


def _budget_gap(by_model: dict[str, list[Run]]) -> float:
    sizes = [fmean(map(_parameters, runs)) for runs in by_model.values()]
    return max(sizes) / min(sizes) - 1


def _restorer(run: Run) -> str | None:
    """The classical method that did the work, if one did."""
    done = run.report.get("restoration")
    return done["method"] if done and not done.get("direct") else None


def _named(paths: Iterable[Path]) -> str:
    names = [path.name for path in paths]
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def summarize(task: str, source: Path, items: Items) -> Row:
    every = [item for each in items.values() for item in each]
    inputs, runs = list(dict.fromkeys(item.request.input for item in every)), runs_by_input(items)
    gap = max(map(_budget_gap, runs.values()), default=0.0)
    rows, notes = {}, []
    if gap > _BUDGET_TOLERANCE:
        notes.append(f"The budgets are not equal: the parameters differ by up to {gap:.1%}.")
    if left_out := [path for path in inputs if path not in runs]:
        notes.append(f"Left out of every mean, since a run gave no result: {_named(left_out)}.")
    if method := next(filter(None, (_restorer(item.run) for item in every if item.run)), None):
        notes.append(f"The signal was restored by {method}, and the models only hold that result.")
    for model, each in items.items():
        own = [run for by_model in runs.values() for run in by_model[model]]
        rows[model] = {
            "model": model,
            "parameters": round(fmean(map(_parameters, own))) if own else None,
            "seeds": len(each) // len(inputs),
            **_cost(own),
        }
    baselines: dict[str, Row] = {}
    for key in (*find_task(task).headline, "between", *HELD_OUT):
        scored = {path: by_model for path, by_model in runs.items() if _all_have(key, by_model)}
        if not scored:
            continue
        if others := [path for path in runs if path not in scored]:
            notes.append(f"{scores.label(key)} is not finite, and left out, for {_named(others)}.")
        for model, row in rows.items():
            row |= _statistics(key, [run for each in scored.values() for run in each[model]])
        for name, value in _baselines(key, list(scored.values())).items():
            baselines.setdefault(name, {"model": name})[key] = value
    for model, row in rows.items():
        row |= _target(items[model]) | {"failed": sum(bool(i.problem) for i in items[model])}
        row |= {"inputs": len(runs), "equal_budgets": gap <= _BUDGET_TOLERANCE}
    return {
        "schema": 1,
        "task": task,
        "input": str(source),
        "inputs": list(map(str, inputs)),
        "models": list(rows.values()),
        "baselines": list(baselines.values()),
        "equal_budgets": gap <= _BUDGET_TOLERANCE,
        "notes": notes,
        "failures": [_failure(item) for item in every if item.problem],
        "runs": {m: [i.run.folder.name for i in each if i.run] for m, each in items.items()},
    }


def _all_have(key: str, by_model: dict[str, list[Run]]) -> bool:
    found = (run.report["metrics"] for runs in by_model.values() for run in runs)
    return all(_score(metrics, key) is not None for metrics in found)


def _baselines(key: str, inputs: list[dict[str, list[Run]]]) -> dict[str, float]:
    """The mean of each baseline that has this score throughout. They are alike for all models."""
    found = [run.report["baselines"] for each in inputs for run in next(iter(each.values()))]
    values = {name: [_score(each.get(name, {}), key) for each in found] for name in found[0]}
    return {
        name: fmean(v or 0.0 for v in each) for name, each in values.items() if None not in each
    }


def _failure(item: Item) -> Row:
    flags = item.request.flags
    where = {"input": str(item.request.input), "model": flags["model"], "seed": flags["seed"]}
    return where | {"failure": item.problem}
