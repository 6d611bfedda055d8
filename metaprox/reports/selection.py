"""From a sweep's members to its settings, and to the choice among them on validation."""

import collections
import dataclasses
import functools
import json
import statistics
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from metaprox.errors import InputError, did_you_mean
from metaprox.reports.reading import Json, Run, Status, require_same_conditions
from metaprox.reports.scores import Score, as_loss, score_of

_Item = TypeVar("_Item")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Setting:
    """The `runs` that differ only in `seed`, and the grid's other `values`."""

    values: Json
    runs: Sequence[Run]

    def having(self, status: Status) -> list[Run]:
        """Its runs with this status."""
        return [run for run in self.runs if run.status == status]

    @functools.cached_property
    def finished(self) -> list[Run]:
        """Its runs that have a score."""
        return self.having("finished")

    @property
    def metric(self) -> str:
        """What its scores measure, once it has any."""
        return self.finished[0].results["metric"] if self.finished else "score"

    @property
    def validations(self) -> list[float]:
        """The validation score of each finished seed."""
        return [run.results["validation"]["mean"] for run in self.finished]

    @property
    def validation(self) -> float | None:
        """Their mean."""
        return statistics.fmean(self.validations) if self.finished else None

    @property
    def standardised(self) -> float | None:
        """With several targets, their mean validation MSE, each in units of its own spread."""
        errors = [run.results["validation"].get("standardised") for run in self.finished]
        return statistics.fmean(errors) if errors and None not in errors else None

    @functools.cached_property
    def test(self) -> Score:
        """Seeds are averaged within each episode, so more seeds never count as more episodes."""
        scores = np.mean([run.results["scores"] for run in self.finished], axis=0)
        return score_of(scores, self.finished[0].results)


def all_standardised(settings: Collection[Setting]) -> bool:
    """Whether all finished settings have that error, which runs from an older release lack."""
    found = [setting.standardised is not None for setting in settings if setting.finished]
    return bool(found) and all(found)


def ranks(settings: Collection[Setting]) -> dict[Setting, tuple[bool, bool, float]]:
    """Each setting's rank, best first. Where a seed diverged, the others' mean flatters it."""
    standardised = all_standardised(settings)

    def rank(setting: Setting) -> tuple[bool, bool, float]:
        score = setting.standardised if standardised else setting.validation
        diverged = bool(setting.having("diverged"))
        return score is None, diverged, as_loss(setting.metric, score or 0)

    return {setting: rank(setting) for setting in sorted(settings, key=rank)}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contest:
    """`settings` tested alike, best first, and the `fixed` values that set them apart."""

    fixed: Json
    settings: Sequence[Setting]

    @property
    def winner(self) -> Setting | None:
        """The best on validation, once any has finished."""
        return self.settings[0] if self.settings[0].finished else None

    @property
    def axes(self) -> dict[str, list[Any]]:
        """The values of each key that is not fixed; numbers in order."""
        axes = {}
        for key in self.settings[0].values:
            if key not in self.fixed:
                found = {json.dumps(s.values[key]): s.values[key] for s in self.settings}.values()
                axes[key] = sorted(found, key=lambda v: (0, v) if _is_number(v) else (1, str(v)))
        return axes

    @property
    def edges(self) -> dict[str, str]:
        """The keys whose winning value, unless 0, is the `smallest` or `largest` tried."""
        edges = {}
        for key, values in self.axes.items():
            numbers, best = list(filter(_is_number, values)), self.settings[0].values[key]
            if self.winner and len(numbers) > 1 and best and best in (numbers[0], numbers[-1]):
                edges[key] = "smallest" if best == numbers[0] else "largest"
        return edges


def contests(runs: Sequence[Run], *, by: Sequence[str] = ()) -> list[Contest]:
    """One contest for each set of test conditions, and each value of the keys in `by`.

    A grid over shots, say, has no one winner: its settings do not answer the same question.
    """
    settings = [
        Setting(values=_without_seed(seeds[0]), runs=seeds)
        for seeds in grouped(runs, _without_seed)
    ]
    keys = list(settings[0].values)
    require_keys(runs, by)
    by = [key for key in by if key in keys]
    for setting in settings:
        for run in setting.finished[1:]:
            require_same_conditions(setting.finished[0], run)

    groups = grouped(
        (setting for setting in settings if setting.finished),
        lambda setting: [setting.finished[0].conditions, [setting.values[key] for key in by]],
    )
    dividing = [key for key in keys if key in by or _divides(key, groups)]
    found, waiting = [], [setting for setting in settings if not setting.finished]
    for group in groups:
        fixed = {key: group[0].values[key] for key in dividing}
        joining = [s for s in waiting if fixed.items() <= s.values.items()]
        waiting = [s for s in waiting if not fixed.items() <= s.values.items()]
        found.append(Contest(fixed=fixed, settings=list(ranks(group + joining))))
    return found + ([Contest(fixed={}, settings=waiting)] if waiting else [])


def require_keys(runs: Sequence[Run], by: Sequence[str]) -> None:
    """Refuses a key in `by` that no run has."""
    for key in by:
        if not any(key in run.keys for run in runs):
            hint = did_you_mean(key, {known for run in runs for known in run.keys})
            grid = ", ".join(dict.fromkeys(name for run in runs for name in _without_seed(run)))
            raise InputError(
                f"Cannot choose by {key}: no run has this key.{hint}"
                + f" The grid's keys, less seed: {grid}." * bool(grid)
            )


def _divides(key: str, groups: Sequence[Sequence[Setting]]) -> bool:
    """Whether `key` has one value within each group, and not the same in all."""
    values = [{json.dumps(setting.values[key]) for setting in group} for group in groups]
    return all(len(own) == 1 for own in values) and len(set().union(*values)) > 1


def _without_seed(run: Run) -> Json:
    return {key: value for key, value in run.values.items() if key != "seed"}


def grouped(items: Iterable[_Item], key: Callable[[_Item], Any]) -> list[list[_Item]]:
    """`items` in groups of equal `key`, which may be any JSON."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[json.dumps(key(item), sort_keys=True)].append(item)
    return list(groups.values())


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
