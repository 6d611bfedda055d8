"""What a report says, in plain text that each format then sets in its own way."""

import functools
import statistics
from collections.abc import Sequence
from typing import get_args

from metaprox.errors import list_some
from metaprox.reports.formats import Table
from metaprox.reports.phrases import (
    amount,
    assignments,
    describe_test,
    grid_value,
    metric_title,
    number,
)
from metaprox.reports.reading import Run, Status
from metaprox.reports.scores import Score, spread
from metaprox.reports.selection import Contest, Setting, all_standardised

_STATUSES: tuple[Status, ...] = get_args(Status)
_UNCERTAINTY = {
    "nll": "NLL",
    "brier": "Brier score",
    "ece": "ECE",
    "coverage": "90% coverage",
    "width": "90% width",
}


class Section:
    """The words and tables of one contest: validation for every setting, test for the winner."""

    def __init__(self, contest: Contest) -> None:
        self.contest, self.title = contest, "No score yet"
        self.validation = _validation_table(contest) if contest.axes else None
        self.test: Table | None = None
        self.warnings: list[str] = []
        if winner := contest.winner:
            fixed = f" ({assignments(contest.fixed)})" if contest.fixed else ""
            self.title = describe_test(winner.finished[0]) + fixed
            self.budget, self.warnings = _budget(winner), _warnings(contest, winner)
            self.uncertainty = {
                label: number(statistics.fmean(run.results[name] for run in winner.finished), 3)
                for name, label in _UNCERTAINTY.items()
                if name in winner.finished[0].results
            }
            metrics = ", ".join(map(" ".join, self.uncertainty.items()))
            notes = [f"{self.title}.", self.budget, *[f"Uncertainty: {metrics}."] * bool(metrics)]
            notes += [f"Warning: {warning}" for warning in self.warnings]
            self.test = _test_table(contest, winner, notes)


def standing(runs: Sequence[Run], names: Sequence[str], *, folder: bool) -> list[str]:
    """How many runs have finished, and which could not be used; or how a single run stands."""
    if not folder and not runs[0].values:
        if runs[0].diverged:
            return [f"This run {runs[0].failure}."]
        return [f"This run has {'' if runs[0].results else 'not '}finished."]
    counts = (f"{sum(run.status == status for run in runs):,} {status}" for status in _STATUSES)
    noun = ("run" if folder else "member") + "s" * (len(runs) > 1)
    lines = [f"{len(runs):,} {noun}: {', '.join(counts)}."]
    whole = {name: run for name, run in zip(names, runs, strict=True) if not run.damage}
    for status, label in (("diverged", "Diverged"), ("missing", "Not finished")):
        if folder and (named := [name for name, run in whole.items() if run.status == status]):
            lines.append(f"{label}: {list_some(named)}.")
    return lines + [f"Left out: {run.damage}" for run in runs if run.damage]


def _test_table(contest: Contest, winner: Setting, notes: Sequence[str]) -> Table:
    results, test = winner.finished[0].results, winner.test
    shown = functools.partial(amount, winner.metric)
    over_seeds = spread([run.results["mean"] for run in winner.finished])

    def cells(name: str, score: Score) -> list[str]:
        widths = (score.intervals.get(units) for units in test.intervals)
        return [
            name,
            shown(score.mean),
            *("–" if w is None else f"± {shown(w, 2)}" for w in widths),
        ]

    rows = [[*cells(results["method"], test), shown(over_seeds, 2), str(len(winner.finished))]]
    for name, score in results["baselines"].items():
        rows.append([*cells(f"{name} (baseline)", Score.from_json(score)), "–", "–"])
    chosen = assignments({key: winner.values[key] for key in contest.axes})
    title = f"Test score of the winner, chosen on validation: {chosen}" if chosen else "Test score"
    header = ["method", f"test {metric_title(winner.metric)}"]
    header += [*(f"95% over {units}" for units in test.intervals), "SD over seeds", "seeds"]
    return Table(title=title, header=header, rows=rows, notes=notes)


def _validation_table(contest: Contest) -> Table:
    keys, metric = list(contest.axes), contest.settings[0].metric
    shown = functools.partial(amount, metric)
    standardised = all_standardised(contest.settings)
    rows = [
        [
            *(grid_value(setting.values[key]) for key in keys),
            *[number(setting.standardised)] * standardised,
            shown(setting.validation),
            shown(spread(setting.validations), 2),
            *(str(len(setting.having(status))) for status in _STATUSES),
        ]
        for setting in contest.settings
    ]
    scores = [*["standardised mse"] * standardised, f"validation {metric_title(metric)}"]
    return Table(
        title="Validation score of each setting, as the mean over its finished seeds",
        header=[*keys, *scores, "SD over seeds", *_STATUSES],
        rows=rows,
        names=len(keys),
    )


def _budget(winner: Setting) -> str:
    results = winner.finished[0].results
    seconds = statistics.fmean(run.results["train_seconds"] for run in winner.finished)
    steps, views = results["adaptation_steps"], results["views"]
    return (
        f"{results['parameters']:,} parameters; {results['step']:,} training steps in "
        f"{number(seconds, 3)} s on {results['device']}; "
        f"{'' if steps is None else f'{steps} adaptation steps; '}"
        f"{f'{views} views; ' if views > 1 else ''}checkpoint: {results['checkpoint']}."
    )


def _warnings(contest: Contest, winner: Setting) -> list[str]:
    warnings = [
        f"{key}={winner.values[key]} is at the edge of the grid: it is the {side} value tried, "
        "and a better one may lie beyond."
        for key, side in contest.edges.items()
    ]
    if better := {name for run in winner.finished for name in run.results["beaten_by"]}:
        warnings.append(f"On test episodes, it lost to {' and '.join(sorted(better))}.")
    if diverged := winner.having("diverged"):
        warnings.append(
            f"{len(diverged)} of its {len(winner.runs)} seeds diverged, and the score is that of "
            "the others."
        )
    if any(setting.having("missing") for setting in contest.settings):
        warnings.append("Members are missing, so this may change. Repeat the sweep's command.")
    return warnings
