"""Runs as tidy tables, for one's own analysis."""

from collections.abc import Sequence

import pandas as pd

from metaprox.reports.phrases import grid_value
from metaprox.reports.reading import Json, Run
from metaprox.reports.selection import Contest

_TEST = ("mean", "ci95", "ci95_over_tasks", "nll", "brier", "ece", "coverage", "width")
_CONTEXT = (
    *("dataset", "method", "metric", "ways", "shots", "queries", "episodes", "protocol"),
    *("parameters", "step", "checkpoint_step", "train_seconds", "device", "data_fingerprint"),
)


def members_frame(runs: Sequence[Run], contests: Sequence[Contest]) -> pd.DataFrame:
    """One row for each member, finished or not."""
    winners = {run for contest in contests if contest.winner for run in contest.winner.runs}

    def row(run: Run) -> Json:
        results, validation = run.results, run.results.get("validation", {})
        return {
            **_identity(run),
            "status": run.status,
            "winner": run in winners,
            **{f"validation_{name}": validation.get(name) for name in ("mean", "ci95")},
            **{f"test_{name}": results.get(name) for name in _TEST},
            **{name: results.get(name) for name in _CONTEXT},
            "diverged_at": run.diverged.get("step"),
        }

    # As objects, so that a column of whole numbers with gaps stays whole.
    return pd.DataFrame(map(row, runs), dtype=object)


def curves_frame(runs: Sequence[Run]) -> pd.DataFrame:
    """One row for each member, step and logged quantity."""
    identities = {run: list(_identity(run).values()) for run in runs}
    records = [
        (*identities[run], row["step"], name, value)
        for run in runs
        for row in run.rows
        for name, value in row.items()
        if name != "step"
    ]
    return pd.DataFrame(records, columns=[*_identity(runs[0]), "step", "quantity", "value"])


def _identity(run: Run) -> Json:
    values = {"seed": run.config.get("seed")} | run.values
    return {"member": run.path.resolve().name} | {
        key: "" if key == "seed" and value is None else grid_value(value)
        for key, value in values.items()
    }
