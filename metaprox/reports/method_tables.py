"""The table of methods by test conditions, and the tables that say how far to trust it."""

import collections
from collections.abc import Callable, Iterator, Sequence

import pandas as pd

from metaprox.reports.choosing import Column, Contest, grouped
from metaprox.reports.comparison import Differences, caution, differences, differences_table
from metaprox.reports.formats import Bold, TextTable
from metaprox.reports.frame import conditions
from metaprox.reports.phrases import amount, assignments, describe_test, interval, metric_title
from metaprox.reports.scores import as_loss, leading_ci95

_CONDITIONS = (
    *("trained_on", "dataset", "metric"),
    *("ways", "shots", "queries", "episodes", "protocol"),
)


def method_tables(columns: Sequence[Column]) -> Iterator[TextTable]:
    """Scores, paired differences, what else differs, the spread over seeds, and the choices."""
    if columns:
        yield _scores(columns)
    if compared := [c for c in columns if c.reference in c.winners and len(c.winners) > 1]:
        notes = [
            "Each method less the reference, on identical episodes, with 95% intervals as for "
            "scores.",
            "Bold: the interval excludes 0. There is no correction for the number of comparisons.",
        ]
        yield _by_method("Paired differences", compared, _difference_text, notes)
    # Columns that test the same runs share a table of what else differs.
    for alike in grouped(filter(_unlike, columns), lambda c: [list(c.winners), _unlike(c)]):
        first, where = alike[0], f": {'; '.join(column.title for column in alike)}"
        groups = ["", "", *[first.dataset] * len(first.winners)]
        yield differences_table(_unlike(first), list(first.winners), where=where, groups=groups)
    if any(len(winner.runs) > 1 for column in columns for winner in column.winners.values()):
        notes = ["The standard deviation of the seeds' test scores, and in brackets their number."]
        yield _by_method("Spread over seeds", columns, _spread_text, notes)
    if any(len(each.settings) > 1 for column in columns for each in column.contests.values()):
        yield _choices(columns)


def method_frame(columns: Sequence[Column]) -> pd.DataFrame:
    """The same as numbers, with a row for each method in each column."""
    records = []
    for column in columns:
        reference = column.reference if column.reference in column.winners else None
        unlike = ", ".join(_unlike(column))
        for method, winner in column.winners.items():
            paired, contest = column.difference(method), column.contests[method]
            records.append(
                {"method": method, "column": column.title}
                | {name: winner.first[name] for name in _CONDITIONS}
                | {"test_mean": winner.score.mean, "test_ci95": winner.score.ci95}
                | {"seeds": winner.finished, "seed_sd": winner.seed_sd, "reference": reference}
                | {"difference": paired and paired.mean, "difference_ci95": paired and paired.ci95}
                | {"validation_mean": winner.validation, "setting": _choice(contest)}
                | {"tried": len(contest.settings), "also_differ_in": unlike}
            )
    return pd.DataFrame(records or {"method": [], "column": []}, dtype=object)


def _by_method(
    title: str,
    columns: Sequence[Column],
    text: Callable[[Column, str], str],
    notes: Sequence[str],
    below: Sequence[Sequence[str]] = (),
) -> TextTable:
    rows = [
        [method, *(text(column, method) if method in column.winners else "–" for column in columns)]
        for method in sorted({method for column in columns for method in column.winners})
    ]
    return TextTable(
        title=title,
        groups=["", *(column.dataset for column in columns)],
        header=["method", *(column.episodes for column in columns)],
        rows=[*rows, *below],
        notes=notes,
    )


def _scores(columns: Sequence[Column]) -> TextTable:
    names = dict.fromkeys(name for column in columns for name in column.example.baselines)
    baselines = [[f"{n} (baseline)", *(_baseline_text(c, n) for c in columns)] for n in names]
    by_task = any(column.example.tasks for column in columns)
    tests = dict.fromkeys(describe_test(column.example, shape=False) for column in columns)
    notes = [
        "Each cell is its method's best setting on validation, with a 95% interval over episodes"
        f"{' (for tables, tasks)' * by_task} and, given several, training seeds.",
        "Bold: the best mean, and those whose paired difference from it is not clear.",
        f"Tests: {'; '.join(tests)}.",
        *caution([aspect for column in columns for aspect in _unlike(column)]),
        *_footnotes(columns),
    ]
    metrics = " and ".join(dict.fromkeys(metric_title(column.metric) for column in columns))
    return _by_method(f"Test {metrics}", columns, _score_text, notes, below=baselines)


def _score_text(column: Column, method: str) -> str:
    winner, rivals = column.winners[method], column.winners.values()
    behind = winner.less(
        min(rivals, key=lambda each: as_loss(each.score.mean, each.higher_is_better))
    )
    shown = interval(column.metric, winner.score.mean, winner.score.ci95)
    shown = "† " * bool(_caveats(column, method)) + shown
    return Bold(shown) if len(rivals) > 1 and behind and abs(behind.mean) <= behind.ci95 else shown


def _baseline_text(column: Column, name: str) -> str:
    score = column.example.baselines.get(name)
    return interval(column.metric, score["mean"], leading_ci95(score)) if score else "–"


def _difference_text(column: Column, method: str) -> str:
    if method == column.reference:
        return "reference"
    if not (paired := column.difference(method)):
        return "not paired"
    shown = interval(column.metric, paired.mean, paired.ci95, signed=True)
    return Bold(shown) if abs(paired.mean) > paired.ci95 else shown


def _spread_text(column: Column, method: str) -> str:
    winner = column.winners[method]
    return f"{amount(column.metric, winner.seed_sd, 2)} ({winner.finished})"


def _footnotes(columns: Sequence[Column]) -> Iterator[str]:
    places = collections.defaultdict(list)
    for column in columns:
        for method in column.winners:
            for caveat in _caveats(column, method):
                places[method, caveat].append(column.title)
    for (method, caveat), titles in sorted(places.items()):
        everywhere = len(titles) == sum(method in column.winners for column in columns)
        yield f"† {method}{'' if everywhere else ' on ' + ' and '.join(titles)}: {caveat}."


def _caveats(column: Column, method: str) -> list[str]:
    winner, test = column.winners[method], column.winners[method].first
    lost = {"diverged": winner.diverged, "did not finish": winner.missing}
    caveats = [f"{n} of its {len(winner.runs)} seeds {fate}" for fate, n in lost.items() if n]
    if conditions(test) != conditions(column.example):
        episodes = f"{test.episodes:,} of {test.queries} queries, eval.seed={test.eval_seed}"
        caveats.append(f"tested on other episodes ({episodes})")
    return caveats


def _unlike(column: Column) -> Differences:
    return differences([winner.first for winner in column.winners.values()])


def _choices(columns: Sequence[Column]) -> TextTable:
    rows: list[list[str]] = []
    for column in columns:
        rows.append([Bold(column.title)])
        for method, contest in column.contests.items():
            validation = amount(column.metric, column.winners[method].validation)
            rows.append([method, _choice(contest) or "–", str(len(contest.settings)), validation])
    return TextTable(
        title="Chosen on validation",
        header=["method", "setting", "tried", "validation"],
        rows=rows,
        names=2,
        notes=["A setting is the runs that differ only in seed. Validation is their mean score."],
    )


def _choice(contest: Contest) -> str:
    """The values that set the winner apart, with a mark on any at the edge of those tried."""
    # A run's own config names the folder of a warm start, where its setting has that run's keys.
    edges, own = contest.edges, contest.settings[0].first.config
    return ", ".join(
        assignments({key: own.get(key)}) + (f" ({edges[key]} tried)" if key in edges else "")
        for key in contest.axes
    )
