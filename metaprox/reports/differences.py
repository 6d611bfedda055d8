"""What else sets apart the runs that a table ranks, so that no gain is put down to the method."""

import re
from collections.abc import Sequence

from metaprox.reports.formats import Table
from metaprox.reports.phrases import grid_value
from metaprox.reports.reading import EPISODE_KEYS, INCIDENTAL_KEYS, Run
from metaprox.store.folder import Json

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


def differences(runs: Sequence[Run], *, seeds: bool = False) -> Differences:
    """By aspect and then by key, each finished run's value of whatever they do not all share."""
    facts = [_facts(run) for run in runs]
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


def differences_table(found: Differences, names: Sequence[str]) -> Table:
    """Those differences, with a column for each of the runs' `names`."""
    return Table(
        title="What differs besides the method",
        header=["in", "key", *names],
        rows=[[aspect, key, *row] for aspect, keys in found.items() for key, row in keys.items()],
        names=2,
    )


def caution(aspects: Sequence[str]) -> list[str]:
    """The note for a table that ranks runs which differ in these aspects, if there are any."""
    ordered = ", ".join(aspect for aspect in _ASPECTS if aspect in aspects)
    note = f"The runs also differ in {ordered}, as listed below. A gain may be due to that."
    return [note] if aspects else []


def _facts(run: Run) -> Json:
    results = run.results
    return run.keys | {
        "parameters": results["parameters"],
        "training steps": results["step"],
        "adaptation steps": results["adaptation_steps"],
    }
