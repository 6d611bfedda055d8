"""Paired differences between runs on identical episodes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from metaprox.errors import InputError
from metaprox.reports.differences import caution, differences, differences_table
from metaprox.reports.formats import Table
from metaprox.reports.phrases import amount, describe_test, interval, metric_title
from metaprox.reports.reading import FilePath, Run, read_runs, require_same_conditions
from metaprox.reports.scores import Score, as_loss, score_of


@dataclasses.dataclass(frozen=True, kw_only=True)
class Difference:
    """One run against the reference.

    Attributes:
        run: Its folder.
        metric: `accuracy`, `mse` or `return`.
        score: Its own test score.
        paired: Its score less the reference's, episode by episode. The difficulty of an episode
            cancels, so this interval is narrower than those of the two scores suggest.
    """

    run: str
    metric: str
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
        if abs(self.paired.mean) <= self.paired.intervals[self.rests_on]:
            return "unclear"
        return "better" if as_loss(self.metric, self.paired.mean) < 0 else "worse"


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
    runs = [_finished(path) for path in (reference, *others)]
    for run in runs[1:]:
        require_same_conditions(runs[0], run)
    scores = np.array([run.results["scores"] for run in runs])
    # They met the same episodes, but an older run did not store their classes.
    units = next((run.results for run in runs if run.results.get("classes")), runs[0].results)
    return [
        Difference(
            run=str(run.path),
            metric=run.results["metric"],
            score=score_of(own, units),
            paired=score_of(own - scores[0], units),
        )
        for run, own in zip(runs, scores, strict=True)
    ]


def comparison_text(paths: Sequence[FilePath]) -> str:
    """What `metaprox compare` prints."""
    first, *others = compare(*paths)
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
    runs = list(map(_finished, paths))
    found = differences(runs, seeds=True)
    scores = Table(
        title=describe_test(runs[0]),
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
    listed = differences_table(found, [str(run.path) for run in runs])
    return "\n\n".join(table.text() for table in (scores, listed) if table.rows)


def _finished(path: FilePath) -> Run:
    run = read_runs(path)[0]
    if run.values:
        raise InputError(f"{path} is a sweep. Name its members' folders, or use `metaprox report`.")
    if run.diverged:
        raise InputError(f"{path} {run.failure}, so it has no score.")
    if not run.results:
        raise InputError(f"{path} has not finished. Repeat its `metaprox train` command.")
    return run
