"""From runs to the cells of a table of methods by test conditions, each tuned on validation."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from metaprox.errors import InputError, did_you_mean
from metaprox.evaluation.estimates import Estimate, estimate_over_seeds
from metaprox.reports.phrases import assignments, episode_title, method_title
from metaprox.reports.reading import EPISODE_KEYS, INCIDENTAL_KEYS, Run, stored_keys
from metaprox.reports.selection import Contest, Setting, grouped, ranks
from metaprox.store.folder import Json


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Cell:
    """One `method` under one column's conditions, and the `contest` of its settings there."""

    method: str
    contest: Contest

    @property
    def winner(self) -> Setting:
        """The setting that is best on validation."""
        return self.contest.settings[0]

    @property
    def run(self) -> Run:
        """Its first seed, whose `results` are those of the test in this column."""
        return self.winner.finished[0]

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """`[seeds, episodes]`."""
        return np.array([run.results["scores"] for run in self.winner.finished], float)

    @functools.cached_property
    def score(self) -> Estimate:
        """Over seeds, and over episodes or, where they are known, tasks."""
        return self._estimate(self.scores)

    def less(self, other: "Cell") -> Estimate | None:
        """The difference, episode by episode; `None` if the two met other episodes."""
        if _draw(self.run) != _draw(other.run):
            return None
        own, others = ([run.seed for run in cell.winner.finished] for cell in (self, other))
        if own == others:
            return self._estimate(self.scores - other.scores)
        # Seeds without partners each add their own doubt, and the episodes' counts once.
        first, second = (cell.scores.mean(axis=0, keepdims=True) for cell in (self, other))
        shared = self._estimate(first - second)
        widths = [self._estimate(d).ci95 for d in (self.scores - second, first - other.scores)]
        ci95 = math.sqrt(sum(width**2 for width in widths) - shared.ci95**2)
        return Estimate(mean=shared.mean, ci95=ci95)

    def _estimate(self, values: np.ndarray) -> Estimate:
        tasks = self.run.results["tasks"] or ()
        return estimate_over_seeds(values, groups=np.array(tasks) if len(set(tasks)) > 1 else None)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Column:
    """The `cells`, by method, of the tests on one `dataset` with one kind of `episodes`.

    `example` is a test on the episodes that most of them share. Differences are from `reference`.
    """

    dataset: str
    episodes: str
    cells: dict[str, Cell]
    example: Run
    reference: Cell | None

    @property
    def title(self) -> str:
        """Such as `omniglot, 5-way 1-shot`."""
        return f"{self.dataset}, {self.episodes}"


def columns(
    runs: Sequence[Run], *, by: Sequence[str] = (), reference: str | None = None
) -> list[Column]:
    """The table of all stored tests of `runs`.

    Args:
        runs: At any stage. Those without a score count against the setting that they belong to.
        by: Config keys, of which each value gets its own row.
        reference: The row to take differences from; by default each column's best on validation.
    """
    tests = [dataclasses.replace(run, results=test) for run in runs for test in run.tests]
    methods = sorted({method_title(test, by) for test in tests})
    if reference is not None and reference not in methods:
        raise InputError(
            f"No row is called {reference!r}.{did_you_mean(reference, methods)} "
            f"The rows are: {'; '.join(methods) or 'none yet'}."
        )
    unscored = [run for run in runs if run.config and not run.results]
    trained = {run.path: _training(run) for run in runs}
    found = [
        _column(alike, unscored, trained, by, reference) for alike in grouped(tests, _question)
    ]
    titles = collections.Counter(column.title for column in found)
    for index, column in enumerate(found):
        if titles[column.title] > 1:
            dataset = f"{column.dataset} (data {column.example.results['data_fingerprint'][:6]})"
            found[index] = dataclasses.replace(column, dataset=dataset)
    return sorted(found, key=_place)


def _column(
    tests: Sequence[Run],
    unscored: Sequence[Run],
    trained: dict[Path, Json],
    by: Sequence[str],
    reference: str | None,
) -> Column:
    rows = grouped(tests, lambda test: method_title(test, by))
    shared_by = collections.Counter(draw for row in rows for draw in set(map(_draw, row)))

    def preference(test: Run) -> tuple[int, ...]:
        return shared_by[_draw(test)], *_draw(test)

    def cell(row: Sequence[Run]) -> Cell:
        alike = grouped(row, lambda test: [trained[test.path], _adapting(test)])
        recipes = [trained[seeds[0].path] | _adapting(seeds[0]) for seeds in alike]
        keys = sorted({key for recipe in recipes for key in recipe})
        tuned = [key for key in keys if any(r.get(key) != recipes[0].get(key) for r in recipes)]
        settings = []
        for recipe, seeds in zip(recipes, alike, strict=True):
            # Seeds are pooled on the same episodes only, and a copy of a run counts once.
            draws = [{test.seed: test for test in draw} for draw in grouped(seeds, _draw)]
            pooled = [[draw[seed] for seed in sorted(draw)] for draw in draws]
            chosen = max(pooled, key=lambda draw: (len(draw), preference(draw[0])))
            training, scored = trained[seeds[0].path], {test.seed for test in chosen}
            lost = [r for r in unscored if r.seed not in scored and trained[r.path] == training]
            values = {key: recipe.get(key) for key in tuned}
            settings.append(Setting(values=values, runs=chosen + lost))
        contest = Contest(fixed={}, settings=list(ranks(settings)))
        return Cell(method=method_title(row[0], by), contest=contest)

    cells = {each.method: each for each in map(cell, rows)}
    ranked = ranks([each.winner for each in cells.values()])
    best = min(cells.values(), key=lambda each: ranked[each.winner])
    tested = tests[0].results["dataset"]
    source = tests[0].results.get("trained_on", tested)
    return Column(
        dataset=tested if source == tested else f"{source} → {tested}",
        episodes=episode_title(tests[0]),
        cells=cells,
        example=max((each.run for each in cells.values()), key=preference),
        reference=best if reference is None else cells.get(reference),
    )


def _question(test: Run) -> list[object]:
    """What a column's tests share. They may still be different draws of its episodes."""
    results = test.results
    data = [results.get(key) for key in ("trained_on", "dataset", "data_fingerprint", "metric")]
    return [*data, episode_title(test)]


def _draw(test: Run) -> tuple[int, int, int]:
    """Within a column, what decides the episodes. The greater of two is the better to show."""
    return test.results["episodes"], test.results["queries"], -test.results["eval_seed"]


def _place(column: Column) -> tuple[object, ...]:
    results = column.example.results
    shape = [results.get(size) or 0 for size in ("ways", "shots")]
    return "trained_on" in results, column.dataset, *shape, column.episodes


def _adapting(test: Run) -> Json:
    """The `eval` keys that are tuned like any other, such as the number of steps."""
    keys = {key: value for key, value in test.keys.items() if key.startswith("eval.")}
    return _without(keys, INCIDENTAL_KEYS | EPISODE_KEYS)


def _training(run: Run) -> Json:
    """What the seeds of one setting share."""
    keys = {key: value for key, value in run.keys.items() if not key.startswith("eval.")}
    # Seeds may each start from their own seed of one pre-training.
    if (origin := keys.get("train.init_from")) and (source := stored_keys(Path(origin))):
        keys["train.init_from"] = _without(source, INCIDENTAL_KEYS | {"train.init_from"})
    return _without(keys, INCIDENTAL_KEYS)


def _without(keys: Json, unwanted: set[str]) -> Json:
    return {key: value for key, value in keys.items() if key not in unwanted}


def choice(cell: Cell) -> str:
    """The values that set the winner apart, with a mark on any at the edge of those tried."""
    # A run's own keys name the folder of a warm start, where its recipe has that run's config.
    edges, own = cell.contest.edges, cell.run.keys
    return ", ".join(
        assignments({key: own.get(key)}) + (f" ({edges[key]} tried)" if key in edges else "")
        for key in cell.winner.values
    )
