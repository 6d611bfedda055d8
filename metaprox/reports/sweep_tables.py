"""What the report of a run or a sweep says: validation for every setting, test for the winner."""

import functools
from collections.abc import Sequence

from metaprox.reports.choosing import Contest, Setting
from metaprox.reports.formats import TextTable
from metaprox.reports.phrases import (
    amount,
    assignments,
    describe_test,
    grid_value,
    metric_title,
    number,
)
from metaprox.reports.scores import Score, score_of
from metaprox.store.folder import Json

_UNCERTAINTY = {
    "test_nll": "NLL",
    "test_brier": "Brier score",
    "test_ece": "ECE",
    "test_coverage": "90% coverage",
    "test_width": "90% width",
}


class Section:
    """The words and tables of one contest, as plain text that each format sets in its own way."""

    def __init__(self, contest: Contest) -> None:
        self.contest, self.title, self.heat_map = contest, "No score yet", _heat_map(contest)
        self.validation = _validation_table(contest) if contest.axes else None
        self.test: TextTable | None = None
        self.warnings: list[str] = []
        if winner := contest.winner:
            fixed = f" ({assignments(contest.fixed)})" if contest.fixed else ""
            self.title = describe_test(winner.first) + fixed
            self.budget, self.warnings = budget(winner), _warnings(contest, winner)
            means = {label: winner.mean(c) for c, label in _UNCERTAINTY.items()}
            self.uncertainty = {k: number(v, 3) for k, v in means.items() if v is not None}
            metrics = ", ".join(map(" ".join, self.uncertainty.items()))
            notes = [f"{self.title}.", self.budget, *[f"Uncertainty: {metrics}."] * bool(metrics)]
            notes += [f"Warning: {warning}" for warning in self.warnings]
            # Seeds are averaged within each episode, so more seeds never count as more episodes.
            self.score = score_of(winner.scores.mean(axis=0), winner.first)
            self.test = _test_table(contest, winner, self.score, notes)


def _test_table(contest: Contest, winner: Setting, test: Score, notes: Sequence[str]) -> TextTable:
    shown = functools.partial(amount, winner.metric)

    def cells(name: str, score: Score) -> list[str]:
        widths = (score.intervals.get(units) for units in test.intervals)
        doubts = ("–" if width is None else f"± {shown(width, 2)}" for width in widths)
        return [name, shown(score.mean), *doubts]

    rows = [[*cells(winner.first.method, test), shown(winner.seed_sd, 2), str(winner.finished)]]
    for name, score in winner.first.baselines.items():
        rows.append([*cells(f"{name} (baseline)", Score.from_json(score)), "–", "–"])
    chosen = assignments({key: winner.values[key] for key in contest.axes})
    title = f"Test score of the winner, chosen on validation: {chosen}" if chosen else "Test score"
    header = ["method", f"test {metric_title(winner.metric)}"]
    header += [*(f"95% over {units}" for units in test.intervals), "SD over seeds", "seeds"]
    return TextTable(title=title, header=header, rows=rows, notes=notes)


def _validation_table(contest: Contest) -> TextTable:
    keys, metric = list(contest.axes), contest.settings[0].metric
    rows = [
        [
            *(grid_value(setting.values[key]) for key in keys),
            *[number(setting.standardised)] * contest.is_standardised,
            amount(metric, setting.validation),
            amount(metric, setting.spread("validation_mean"), 2),
            *map(str, (setting.finished, setting.diverged, setting.missing)),
        ]
        for setting in contest.settings
    ]
    scores = [*["standardised mse"] * contest.is_standardised, f"validation {metric_title(metric)}"]
    return TextTable(
        title="Validation score of each setting, as the mean over its finished seeds",
        header=[*keys, *scores, "SD over seeds", "finished", "diverged", "missing"],
        rows=rows,
        names=len(keys),
    )


def _heat_map(contest: Contest) -> Json | None:
    """Validation scores over the two keys with the most values, each at its best of the others."""
    axes = {key: list(map(grid_value, v)) for key, v in contest.axes.items() if len(v) > 1}
    if not axes or not contest.winner:
        return None
    across, *others = sorted(axes, key=lambda key: -len(axes[key]))
    down = others[0] if others else ""
    best = {
        (grid_value(setting.values.get(down, "")), grid_value(setting.values[across])): setting
        for setting in reversed(contest.settings)
    }
    # Shaded by rank, because one nearly diverged square would leave all the others one colour.
    levels = sorted({contest.rank(setting) for setting in best.values() if setting.finished})

    def square(setting: Setting | None) -> Json:
        blank = {"text": "", "shade": 0, "winner": False, "note": ""}
        if setting is None:
            return blank
        if not setting.finished:
            return blank | {"text": "diverged" if setting.diverged else "missing"}
        seeds = len(setting.runs)
        return {
            "text": amount(setting.metric, setting.validation),
            "shade": 1 - levels.index(contest.rank(setting)) / len(levels),
            "winner": setting is contest.winner,
            "note": f"{setting.finished} of {seeds} seeds" * (setting.finished < seeds),
        }

    rows = {y: [square(best.get((y, x))) for x in axes[across]] for y in axes.get(down, [""])}
    keys = {"across": across, "down": down, "hidden": others[1:]}
    return keys | {"columns": axes[across], "rows": rows}


def budget(winner: Setting) -> str:
    """A sentence on its size, its training and its test."""
    test, seconds = winner.first, winner.mean("train_seconds")
    return (
        f"{test.parameters:,} parameters; {test.step:,} training steps in "
        f"{number(seconds, 3)} s on {test.device}; "
        + f"{test.adaptation_steps} adaptation steps; " * (test.adaptation_steps is not None)
        + f"{test.views} views; " * (test.views > 1)
        + f"checkpoint: {test.checkpoint}."
    )


def edge_warnings(contest: Contest) -> list[str]:
    """A sentence for each key whose best value is the first or the last that was tried."""
    return [
        f"{key}={contest.settings[0].values[key]} is at the edge of the grid: it is the {side} "
        "value tried, and a better one may lie beyond."
        for key, side in contest.edges.items()
    ]


def _warnings(contest: Contest, winner: Setting) -> list[str]:
    warnings = edge_warnings(contest)
    if better := set().union(*winner.tests.beaten_by):
        warnings.append(f"On test episodes, it lost to {' and '.join(sorted(better))}.")
    if winner.diverged:
        warnings.append(
            f"{winner.diverged} of its {len(winner.runs)} seeds diverged, and the score is that of "
            "the others."
        )
    if any(setting.missing for setting in contest.settings):
        warnings.append("Members are missing, so this may change. Repeat the sweep's command.")
    return warnings
