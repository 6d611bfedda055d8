"""From the rows of results to settings, and to the choice among those on validation."""

import collections
import functools
import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from metaprox.errors import InputError, did_you_mean
from metaprox.evaluation import Estimate, estimate_over_seeds
from metaprox.reports.frame import (
    EPISODE_KEYS,
    INCIDENTAL_KEYS,
    Row,
    completed,
    conditions,
    require_same_conditions,
    training_keys,
    without,
)
from metaprox.reports.phrases import episode_title, method_title
from metaprox.reports.scores import as_loss, paired_difference
from metaprox.store.folder import Json

_Item = TypeVar("_Item")


class Setting:
    """The `runs` that differ only in seed, a row each, and the `values` that set them apart.

    There is at least one row, from `results` or as a dictionary with some of its columns. `tests`
    are those that have a score, and `first` is the first of them, or else of all. `finished`,
    `diverged` and `missing` count the rows, and `validation` is their mean validation score.
    """

    def __init__(self, runs: pd.DataFrame | Sequence[Json], values: Json | None = None) -> None:
        runs = completed(runs)
        self.values, self.runs, self.tests = values or {}, runs, runs[runs.status == "finished"]
        self.finished, self.diverged, self.missing = count_statuses(runs).values()
        self.first = (self.tests if self.finished else runs).iloc[0]
        self.metric = self.first.metric or "score"
        stated = self.first.higher_is_better
        self.higher_is_better = self.metric in ("accuracy", "return") if stated is None else stated
        self.validation = self.mean("validation_mean")
        self.standardised = self.mean("validation_standardised")
        self.seed_sd = self.spread("test_mean")
        tasks = self.first.tasks or ()
        self._groups = np.array(tasks) if len(set(tasks)) > 1 else None

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """`[seeds, episodes]`."""
        return np.array(list(self.tests.scores))

    @functools.cached_property
    def score(self) -> Estimate:
        """The test score over seeds, and over episodes or, where they are known, tasks."""
        return estimate_over_seeds(self.scores, groups=self._groups)

    def mean(self, column: str) -> Any:
        """The mean of a column of numbers, or of lists, over `tests`; `None` unless all have it."""
        values = list(self.tests.get(column, ()))
        if not values or any(value is None for value in values):
            return None
        return np.apply_along_axis(statistics.fmean, 0, values).tolist()

    def spread(self, column: str) -> float | None:
        """A column's sample standard deviation over seeds, which one seed cannot give."""
        values = self.tests[column].dropna()
        return statistics.stdev(values) if len(values) > 1 else None

    def less(self, other: "Setting") -> Estimate | None:
        """The difference, episode by episode; `None` if the two met other episodes."""
        if conditions(self.first) != conditions(other.first):
            return None
        same = list(self.tests.seed) == list(other.tests.seed)
        return paired_difference(self.scores, other.scores, groups=self._groups, same_seeds=same)


class Contest:
    """`settings` tested alike, best on validation first, and the `winner` once any has finished.

    `fixed` has the values that set it apart from the other contests of a sweep.
    """

    def __init__(self, settings: Sequence[Setting], fixed: Json | None = None) -> None:
        errors = [setting.standardised for setting in settings if setting.finished]
        self.fixed, self.is_standardised = fixed or {}, bool(errors) and None not in errors
        self.settings = sorted(settings, key=self.rank)
        self.winner = self.settings[0] if errors else None

    def rank(self, setting: Setting) -> tuple[bool, bool, float]:
        """Least for the best. Where a seed diverged, the others' mean flatters a setting."""
        score = setting.standardised if self.is_standardised else setting.validation
        return score is None, bool(setting.diverged), as_loss(score or 0, setting.higher_is_better)

    @functools.cached_property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each key that is not fixed; numbers in order."""
        axes = {}
        for key in without(self.settings[0].values, set(self.fixed)):
            found = {json.dumps(s.values[key]): s.values[key] for s in self.settings}.values()
            axes[key] = sorted(found, key=lambda v: (0, v) if _is_number(v) else (1, str(v)))
        return axes

    @property
    def edges(self) -> dict[str, str]:
        """The keys whose winning value, unless 0, is the `smallest` or `largest` tried."""
        edges = {}
        for key, values in self.axes.items():
            numbers, best = list(filter(_is_number, values)), self.settings[0].values[key]
            if len(numbers) > 1 and best and best in (numbers[0], numbers[-1]):
                edges[key] = "smallest" if best == numbers[0] else "largest"
        return edges


def settings_of(runs: pd.DataFrame, values: Callable[[Row], Json]) -> list[Setting]:
    """One setting for each set of `values` that the rows have."""
    return [Setting(seeds, values(seeds.iloc[0])) for seeds in split(runs, values)]


def sweep_contests(runs: pd.DataFrame, by: Sequence[str]) -> list[Contest]:
    """One contest of a grid for each set of test conditions, and each value of the keys in `by`.

    A grid over shots, say, has no one winner: its settings do not answer the same question.
    """
    settings = settings_of(runs, lambda run: without(run.grid, {"seed"}))
    for setting in settings:
        require_same_conditions([test for _, test in setting.tests.iterrows()])
    keys = list(settings[0].values)
    groups = grouped(
        (setting for setting in settings if setting.finished),
        lambda setting: [conditions(setting.first), [setting.values.get(key) for key in by]],
    )
    dividing = [key for key in keys if key in by or _divides(key, groups)]
    found, waiting = [], [setting for setting in settings if not setting.finished]
    for group in groups:
        fixed = {key: group[0].values[key] for key in dividing}
        joining = [s for s in waiting if fixed.items() <= s.values.items()]
        waiting = [s for s in waiting if s not in joining]
        found.append(Contest(group + joining, fixed))
    return found + ([Contest(waiting)] if waiting else [])


class Column:
    """The `tests` that ask one question, as a column of the table of methods.

    By method, it has the `contests` of settings and their `winners`. `example` is a test on the
    episodes that most of them share. Differences are from the method `reference`.
    """

    def __init__(
        self, runs: pd.DataFrame, tests: pd.DataFrame, by: Sequence[str], reference: str | None
    ) -> None:
        title = functools.partial(method_title, by=by)
        methods = {title(own.iloc[0]): own for own in split(tests, title)}
        draws = ({_draw(test) for _, test in own.iterrows()} for own in methods.values())
        self._methods_with = collections.Counter(draw for own in draws for draw in own)
        self.contests = {name: self._contest(runs, own) for name, own in sorted(methods.items())}
        self.winners = {name: contest.settings[0] for name, contest in self.contests.items()}
        rank = Contest(list(self.winners.values())).rank
        self.reference = reference or min(methods, key=lambda name: rank(self.winners[name]))
        self.example = max((self.winners[name].first for name in methods), key=self._preference)
        self.metric, self.episodes = self.example.metric, episode_title(self.example)
        source, tested = self.example.trained_on, self.example.dataset
        self.dataset = tested if source in (None, tested) else f"{source} → {tested}"

    @property
    def title(self) -> str:
        """Such as `omniglot, 5-way 1-shot`."""
        return f"{self.dataset}, {self.episodes}"

    def difference(self, method: str) -> Estimate | None:
        """A method's score less the reference's, if that was tested on the same episodes."""
        reference = self.winners.get(self.reference)
        return self.winners[method].less(reference) if reference else None

    def _contest(self, runs: pd.DataFrame, tests: pd.DataFrame) -> Contest:
        found = settings_of(tests, _recipe)
        keys, first = sorted({key for each in found for key in each.values}), found[0].values
        tuned = [key for key in keys if any(s.values.get(key) != first.get(key) for s in found)]
        return Contest(
            [Setting(self._pool(runs, s.runs), {k: s.values.get(k) for k in tuned}) for s in found]
        )

    def _pool(self, runs: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
        """A setting's seeds, each once and on the same episodes, and those without a score."""
        draws = (draw.drop_duplicates("seed", keep="last") for draw in split(tests, _draw))
        chosen = max(draws, key=lambda draw: (len(draw), self._preference(draw.iloc[0])))
        unscored = (runs.status != "finished") & (runs.training == chosen.training.iloc[0])
        lost = runs.index[unscored & ~runs.seed.isin(chosen.seed)]
        return runs.loc[[*chosen.sort_values("seed").index, *lost]]

    def _preference(self, test: Row) -> tuple[int, ...]:
        return self._methods_with[_draw(test)], *_draw(test)


def method_columns(runs: pd.DataFrame, by: Sequence[str], reference: str | None) -> list[Column]:
    """The table of methods by test conditions. `by` and `reference` are as in `report`."""
    tests = runs[runs.status == "finished"]
    methods = sorted({method_title(test, by) for _, test in tests.iterrows()})
    if reference is not None and reference not in methods:
        raise InputError(
            f"No row is called {reference!r}.{did_you_mean(reference, methods)} "
            f"The rows are: {'; '.join(methods) or 'none yet'}."
        )
    columns = [Column(runs, alike, by, reference) for alike in split(tests, _question)]
    titles = collections.Counter(column.title for column in columns)
    for column in columns:
        if titles[column.title] > 1:
            column.dataset += f" (data {column.example.data_fingerprint[:6]})"
    return sorted(columns, key=_place)


def count_statuses(runs: pd.DataFrame) -> dict[str, int]:
    """How many rows have finished, have diverged or are missing, as a damaged run is."""
    found = collections.Counter(runs.status)
    missing = found["missing"] + found["damaged"]
    return {"finished": found["finished"], "diverged": found["diverged"], "missing": missing}


def require_keys(runs: pd.DataFrame, by: Sequence[str]) -> None:
    """Refuses a key in `by` that no run has."""
    known = set().union(*runs.config)
    grid = ", ".join(dict.fromkeys(key for own in runs.grid for key in own if key != "seed"))
    for key in by:
        if key not in known:
            raise InputError(
                f"Cannot choose by {key}: no run has this key.{did_you_mean(key, known)}"
                + f" The grid's keys, less seed: {grid}." * bool(grid)
            )


def grouped(items: Iterable[_Item], key: Callable[[_Item], Any]) -> list[list[_Item]]:
    """`items` in groups of equal `key`, which may be any JSON."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[json.dumps(key(item), sort_keys=True)].append(item)
    return list(groups.values())


def split(runs: pd.DataFrame, key: Callable[[Row], Any]) -> list[pd.DataFrame]:
    """Likewise, for the rows of results."""
    return [runs.iloc[part] for part in grouped(range(len(runs)), lambda i: key(runs.iloc[i]))]


def _divides(key: str, groups: Sequence[Sequence[Setting]]) -> bool:
    """Whether `key` has one value within each group, and not the same in all."""
    values = [{json.dumps(setting.values[key]) for setting in group} for group in groups]
    return all(len(own) == 1 for own in values) and len(set().union(*values)) > 1


def _recipe(test: Row) -> Json:
    """Its training, and the `eval` keys that are tuned like any other, such as the steps."""
    adapting = {key: value for key, value in test.config.items() if key.startswith("eval.")}
    return training_keys(test.config) | without(adapting, INCIDENTAL_KEYS | EPISODE_KEYS)


def _question(test: Row) -> list[object]:
    """What a column's tests share. They may still be different draws of its episodes."""
    return [test.trained_on, test.dataset, test.data_fingerprint, test.metric, episode_title(test)]


def _draw(test: Row) -> tuple[int, int, int]:
    """Within a column, what decides the episodes. The greater of two is the better to show."""
    return test.episodes, test.queries, -test.eval_seed


def _place(column: Column) -> tuple[object, ...]:
    test = column.example
    return bool(test.trained_on), column.dataset, test.ways or 0, test.shots, column.episodes


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
