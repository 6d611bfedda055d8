"""Runs as tidy tables, for one's own analysis."""

from collections.abc import Mapping, Sequence

import pandas as pd

from metaprox.reports.cells import Column, choice
from metaprox.reports.differences import differences
from metaprox.reports.phrases import grid_value
from metaprox.reports.reading import Json, Run
from metaprox.reports.scores import spread
from metaprox.reports.selection import Contest

_TEST = ("mean", "ci95", "ci95_over_tasks", "ci95_over_classes")
_TEST_UNCERTAINTY = ("nll", "brier", "ece", "coverage", "width")
_CONDITIONS = (
    "trained_on",
    "dataset",
    "metric",
    "ways",
    "shots",
    "queries",
    "episodes",
    "protocol",
)
_CONTEXT = (
    *("dataset", "method", "metric", "ways", "shots", "queries", "episodes", "protocol"),
    *("parameters", "step", "checkpoint_step", "train_seconds", "device", "data_fingerprint"),
)


def members_frame(runs: Mapping[Run, str], contests: Sequence[Contest]) -> pd.DataFrame:
    """One row for each run, finished or not. `runs` gives their names."""
    winners = {run.path for contest in contests if contest.winner for run in contest.winner.runs}
    identities = _identities(runs)

    def row(run: Run) -> Json:
        results, validation = run.results, run.results.get("validation", {})
        return {
            **identities[run],
            "status": "damaged" if run.damage else run.status,
            "winner": run.path in winners,
            **{f"validation_{name}": validation.get(name) for name in ("mean", "ci95")},
            **{f"test_{name}": results.get(name) for name in (*_TEST, *_TEST_UNCERTAINTY)},
            **{name: results.get(name) for name in _CONTEXT},
            "diverged_at": run.diverged.get("step"),
        }

    # As objects, so that a column of whole numbers with gaps stays whole.
    return pd.DataFrame(map(row, runs), dtype=object)


def curves_frame(runs: Mapping[Run, str]) -> pd.DataFrame:
    """One row for each member, step and logged quantity."""
    identities = _identities(runs)
    records = [
        (*identities[run].values(), row["step"], name, value)
        for run in runs
        for row in run.rows
        for name, value in row.items()
        if name != "step"
    ]
    names = next(iter(identities.values()))
    return pd.DataFrame(records, columns=[*names, "step", "quantity", "value"])


def table_frame(columns: Sequence[Column]) -> pd.DataFrame:
    """One row for each cell of the table of methods by settings."""
    records = []
    for column in columns:
        unlike = differences([cell.run for cell in column.cells.values()])
        for method, cell in sorted(column.cells.items()):
            paired = column.reference and cell.less(column.reference)
            records.append(
                {"method": method, "column": column.title}
                | {name: cell.run.results.get(name) for name in _CONDITIONS}
                | {"test_mean": cell.score.mean, "test_ci95": cell.score.ci95}
                | {"seeds": len(cell.scores), "seed_sd": spread(cell.scores.mean(axis=1).tolist())}
                | {"reference": column.reference and column.reference.method}
                | {"difference": paired and paired.mean, "difference_ci95": paired and paired.ci95}
                | {"validation_mean": cell.winner.validation, "setting": choice(cell)}
                | {"tried": len(cell.contest.settings), "also_differ_in": ", ".join(unlike)}
            )
    return pd.DataFrame(records or {"method": [], "column": []}, dtype=object)


def _identities(runs: Mapping[Run, str]) -> dict[Run, Json]:
    """Each run's name, and its values of the seed and of any grid's keys."""
    keys = dict.fromkeys(["seed", *(key for run in runs for key in run.values)])
    identities = {}
    for run, name in runs.items():
        values = {"seed": run.config.get("seed", "")} | run.values
        identities[run] = {"member": name} | {key: grid_value(values.get(key, "")) for key in keys}
    return identities
