"""Runs side by side: their paired differences, and what else sets them apart."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from metaprox.errors import InputError, spoken
from metaprox.reports.formats import TextTable
from metaprox.reports.frame import (
    EPISODE_KEYS,
    INCIDENTAL_KEYS,
    Row,
    read_results,
    require_same_conditions,
)
from metaprox.reports.phrases import amount, describe_test, grid_value, interval, metric_title
from metaprox.reports.scores import Score, score_of, verdict
from metaprox.store.buckets import local
from metaprox.store.folder import FilePath, Json

Differences = dict[str, dict[str, list[str]]]

# Each key belongs to the first aspect that matches all of it.
_ASPECTS = {
    "network": r"model\..*|code/model\.py",
    "size": "parameters",
    "optimiser": r"train\.(optimizer|learning_rate|weight_decay|schedule|clip_.*|frozen)"
    r"|extended from|learner\.(inner|test)_(optimizer|learning_rate)",
    "budget": r".*steps|train\.(tasks|ways|shots|queries)|learner\..*batch_size",
    "other settings": ".*",
}
# Results give the steps that were really taken, which a callback or an own learner may change.
_UNLISTED = {"learner.name", "train.steps", "learner.test_steps", "eval.steps"}
_UNLISTED |= (INCIDENTAL_KEYS - {"seed"}) | EPISODE_KEYS


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """One run against the reference.

    Attributes:
        run: Its folder.
        metric: Such as `accuracy`, `mse` or `return`.
        higher_is_better: Its direction.
        score: Its own test score.
        paired: Its score less the reference's, episode by episode. The difficulty of an episode
            cancels, so this interval is narrower than those of the two scores suggest.
    """

    run: str
    metric: str
    higher_is_better: bool
    score: Score
    paired: Score

    @property
    def rests_on(self) -> str:
        """What the difference's widest interval is over: `episodes`, `tasks` or `classes`."""
        intervals = self.paired.intervals
        return max(intervals, key=intervals.__getitem__)

    @property
    def verdict(self) -> str:
        """`better` or `worse` if that interval does not hold 0, else `unclear`."""
        return verdict(
            self.paired.mean, self.paired.intervals[self.rests_on], self.higher_is_better
        )


def compare(reference: FilePath, *others: FilePath) -> list[Difference]:
    """Pairs finished runs with a reference run, episode by episode.

    Args:
        reference: A run's folder.
        *others: The folders of runs that were tested on the same episodes.

    Returns:
        An entry for each run, in order. The first is the reference, with a difference of 0.

    Raises:
        InputError: A run has not finished, or differs in its data, episodes or protocol.
    """
    return _paired([_latest_test(path) for path in (reference, *others)])


def comparison_text(paths: Sequence[FilePath]) -> str:
    """What `metaprox compare` prints."""
    tests = list(map(_latest_test, paths))
    first, *others = _paired(tests)
    metric, (leading, *further) = first.metric, first.score.intervals

    def cells(entry: Difference) -> list[str]:
        score, paired = entry.score, entry.paired
        own = [entry.run, interval(metric, score.mean, score.intervals[leading])]
        if entry is first:
            return [*own, "reference", *[""] * (2 + len(further))]
        difference = interval(metric, paired.mean, paired.intervals[leading], signed=True)
        widths = [f"± {amount(metric, paired.intervals[units], 2)}" for units in further]
        return [*own, difference, *widths, entry.verdict, entry.rests_on]

    header = ["run", metric_title(metric), "paired difference", *(f"over {u}" for u in further)]
    found = differences(tests, seeds=True)
    scores = TextTable(
        title=describe_test(tests[0]),
        header=[*header, "verdict", "rests on"],
        rows=[cells(entry) for entry in (first, *others)],
        notes=[
            f"Intervals are 95%, and over {leading} unless their column says otherwise.",
            "A verdict rests on the widest."
            if further
            else "So a verdict says nothing of classes or tasks that the test did not draw from.",
            "They leave out the spread over training seeds, which `metaprox report` shows.",
            *caution(list(found)),
        ],
    )
    listed = differences_table(found, [entry.run for entry in (first, *others)])
    return "\n\n".join(table.text() for table in (scores, listed) if table.rows)


def differences(tests: Sequence[Row], *, seeds: bool = False) -> Differences:
    """By aspect and then by key, each test's value of whatever they do not all share."""
    facts = list(map(_facts, tests))
    found: Differences = {aspect: {} for aspect in _ASPECTS}
    for key in sorted(set().union(*facts) - _UNLISTED - (set() if seeds else {"seed"})):
        # A key that only one of the methods has is part of that method.
        is_of_method = key.startswith(("learner.", "code/learner"))
        values = [own.get(key) for own in facts if key in own or not is_of_method]
        if any(value != values[0] for value in values):
            aspect = next(name for name, keys in _ASPECTS.items() if re.fullmatch(keys, key))
            shown = (own.get(key) for own in facts)
            found[aspect][key] = ["–" if value is None else grid_value(value) for value in shown]
    return {aspect: keys for aspect, keys in found.items() if keys}


def differences_table(
    found: Differences, names: Sequence[str], *, where: str = "", groups: Sequence[str] = ()
) -> TextTable:
    """Those differences, with a column for each of the runs' `names`. `where` ends the title."""
    return TextTable(
        title=f"What differs besides the method{where}",
        groups=groups,
        header=["in", "key", *names],
        rows=[[aspect, key, *row] for aspect, keys in found.items() for key, row in keys.items()],
        names=2,
    )


def caution(aspects: Sequence[str]) -> list[str]:
    """The note for a table that ranks runs which differ in these aspects, if there are any."""
    ordered = ", ".join(aspect for aspect in _ASPECTS if aspect in aspects)
    note = f"The runs also differ in {ordered}, as listed below. A gain may be due to that."
    return [note] if aspects else []


def _facts(test: Row) -> Json:
    steps = {"training steps": test.step, "adaptation steps": test.adaptation_steps}
    return test.config | steps | {"parameters": test.parameters}


def _paired(tests: Sequence[Row]) -> list[Difference]:
    require_same_conditions(tests)
    # They met the same episodes, so any test that has their classes has those of all.
    units = next((test for test in tests if test.classes), tests[0])
    return [
        Difference(
            run=spoken(test.path),
            metric=test.metric,
            higher_is_better=test.higher_is_better,
            score=score_of(test.scores, units),
            paired=score_of(test.scores - tests[0].scores, units),
        )
        for test in tests
    ]


def _latest_test(path: FilePath) -> Row:
    runs = read_results(path := local(path))
    run = runs.loc[list(runs.latest)].iloc[0]
    if (path / "sweep.json").exists():
        raise InputError(f"{path} is a sweep. Name its members' folders, or use `metaprox report`.")
    if Path(run.path) != path:
        raise InputError(f"{path} is neither a run nor a sweep: it has no run.json or sweep.json.")
    refusals = {
        "damaged": run.problem,
        "diverged": f"{path} {run.problem}, so it has no score.",
        "missing": f"{path} has not finished. Repeat its `metaprox train` command.",
    }
    if run.status in refusals:
        raise InputError(refusals[run.status])
    return run
