"""The paper's table of methods by settings, and the tables that say how far to trust it."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence

from metaprox.reports.cells import Cell, Column, choice
from metaprox.reports.differences import Differences, caution, differences, differences_table
from metaprox.reports.formats import Bold, Table
from metaprox.reports.phrases import amount, describe_test, interval, metric_title
from metaprox.reports.scores import as_loss, leading_ci95, spread
from metaprox.reports.selection import grouped
from metaprox.store.folder import Json


def overview(columns: Sequence[Column]) -> list[Table]:
    """Scores, paired differences, what else differs, the spread over seeds, and the choices."""
    cells = [cell for column in columns for cell in column.cells.values()]
    tables = [_scores(columns)] if cells else []
    if compared := [column for column in columns if column.reference and len(column.cells) > 1]:
        tables.append(_paired(compared))
    tables += _besides_the_method(columns)
    if any(len(cell.winner.runs) > 1 for cell in cells):
        tables.append(_seeds(columns))
    if any(len(cell.contest.settings) > 1 for cell in cells):
        tables.append(_choices(columns))
    return tables


def _scores(columns: Sequence[Column]) -> Table:
    def text(column: Column, cell: Cell) -> str:
        metric = _metric(column)
        leader = min(column.cells.values(), key=lambda each: as_loss(metric, each.score.mean))
        behind = cell.less(leader)
        level = len(column.cells) > 1 and behind and abs(behind.mean) <= behind.ci95
        shown = interval(metric, cell.score.mean, cell.score.ci95)
        shown = "† " * bool(_caveats(column, cell)) + shown
        return Bold(shown) if level else shown

    baselines = [column.example.results["baselines"] for column in columns]
    rows = [
        [f"{name} (baseline)"]
        + [
            _baseline(_metric(column), own[name]) if name in own else "–"
            for column, own in zip(columns, baselines, strict=True)
        ]
        for name in dict.fromkeys(name for own in baselines for name in own)
    ]
    by_task = any(column.example.results["tasks"] for column in columns)
    tests = dict.fromkeys(describe_test(column.example, shape=False) for column in columns)
    notes = [
        "Each cell is its method's best setting on validation, with a 95% interval over episodes"
        f"{' (for tables, tasks)' * by_task} and, given several, training seeds.",
        "Bold: the best mean, and those whose paired difference from it is not clear.",
        f"Tests: {'; '.join(tests)}.",
        *caution([aspect for column in columns for aspect in _unlike(column)]),
        *_footnotes(columns),
    ]
    metrics = " and ".join(dict.fromkeys(metric_title(_metric(column)) for column in columns))
    return _by_method(f"Test {metrics}", columns, text, notes, below=rows)


def _footnotes(columns: Sequence[Column]) -> Iterator[str]:
    places = collections.defaultdict(list)
    for column in columns:
        for method, cell in column.cells.items():
            for caveat in _caveats(column, cell):
                places[method, caveat].append(column.title)
    for (method, caveat), titles in sorted(places.items()):
        everywhere = len(titles) == sum(method in column.cells for column in columns)
        yield f"† {method}{'' if everywhere else ' on ' + ' and '.join(titles)}: {caveat}."


def _caveats(column: Column, cell: Cell) -> list[str]:
    caveats = [
        f"{len(lost)} of its {len(cell.winner.runs)} seeds {fate}"
        for fate, lost in (
            ("diverged", cell.winner.having("diverged")),
            ("did not finish", cell.winner.having("missing")),
        )
        if lost
    ]
    if cell.run.conditions != column.example.conditions:
        results = cell.run.results
        caveats.append(
            f"tested on other episodes ({results['episodes']:,} of {results['queries']} queries, "
            f"eval.seed={results['eval_seed']})"
        )
    return caveats


def _paired(columns: Sequence[Column]) -> Table:
    def text(column: Column, cell: Cell) -> str:
        if cell is column.reference:
            return "reference"
        if not (paired := column.reference and cell.less(column.reference)):
            return "not paired"
        shown = interval(_metric(column), paired.mean, paired.ci95, signed=True)
        return Bold(shown) if abs(paired.mean) > paired.ci95 else shown

    notes = [
        "Each method less the reference, on identical episodes, with 95% intervals as for scores.",
        "Bold: the interval excludes 0. There is no correction for the number of comparisons.",
    ]
    return _by_method("Paired differences", columns, text, notes)


def _unlike(column: Column) -> Differences:
    return differences([column.cells[method].run for method in sorted(column.cells)])


def _besides_the_method(columns: Sequence[Column]) -> Iterator[Table]:
    """Columns that test the same runs share a table."""
    for alike in grouped(filter(_unlike, columns), lambda c: [sorted(c.cells), _unlike(c)]):
        table = differences_table(_unlike(alike[0]), sorted(alike[0].cells))
        yield dataclasses.replace(
            table,
            title=f"{table.title}: {'; '.join(column.title for column in alike)}",
            groups=["", "", *[alike[0].dataset] * len(alike[0].cells)],
        )


def _seeds(columns: Sequence[Column]) -> Table:
    def text(column: Column, cell: Cell) -> str:
        deviation = spread(cell.scores.mean(axis=1).tolist())
        return f"{amount(_metric(column), deviation, 2)} ({len(cell.scores)})"

    notes = ["The standard deviation of the seeds' test scores, and in brackets their number."]
    return _by_method("Spread over seeds", columns, text, notes)


def _choices(columns: Sequence[Column]) -> Table:
    rows: list[list[str]] = []
    for column in columns:
        rows.append([Bold(column.title)])
        for method, cell in sorted(column.cells.items()):
            validation = amount(_metric(column), cell.winner.validation)
            rows.append([method, choice(cell) or "–", str(len(cell.contest.settings)), validation])
    return Table(
        title="Chosen on validation",
        header=["method", "setting", "tried", "validation"],
        rows=rows,
        names=2,
        notes=["A setting is the runs that differ only in seed. Validation is their mean score."],
    )


def _by_method(
    title: str,
    columns: Sequence[Column],
    text: Callable[[Column, Cell], str],
    notes: Sequence[str],
    below: Sequence[Sequence[str]] = (),
) -> Table:
    rows = [
        [method, *(text(c, c.cells[method]) if method in c.cells else "–" for c in columns)]
        for method in sorted({method for column in columns for method in column.cells})
    ]
    return Table(
        title=title,
        groups=["", *(column.dataset for column in columns)],
        header=["method", *(column.episodes for column in columns)],
        rows=[*rows, *below],
        notes=notes,
    )


def _metric(column: Column) -> str:
    return str(column.example.results["metric"])


def _baseline(metric: str, score: Json) -> str:
    return interval(metric, score["mean"], leading_ci95(score))
