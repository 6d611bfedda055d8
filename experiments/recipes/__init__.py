"""A dataset's record of `prox_head`, beside the other recipes that were tried for it."""

from collections.abc import Mapping
from typing import Any

from metaprox import Comparison, Entry
from metaprox.runs import Run
from study.page import Page
from study.rows import NO_TEST, Record, Rows, tested

_ONE_VIEW = {"turn": False, "flip": False, "shift": 0}
_TESTS = ("1-shot", "5-shot", "1-shot, one view")


def beside_the_record(preset: str, recipes: Mapping[str, Mapping[str, Any]]) -> Comparison:
    """One seed of the preset, and of each of these changes to it."""
    changes = {f"`{preset}`": {}, **recipes}
    entries = {name: Entry(config=preset, settings=own, grid={}) for name, own in changes.items()}
    return Comparison(config=preset, entries=entries, overrides=NO_TEST, seeds=[0])


def measure(run: Run) -> Record:
    """Tests at 1 and 5 shots in the run's own views and, if it has several, in one."""
    keys: dict[str, Record] = {"1-shot": {}, "5-shot": {"shots": 5}}
    if any(run.config.eval[name] for name in _ONE_VIEW):
        keys["1-shot, one view"] = _ONE_VIEW
    return {name: tested(run, episodes=2000, **own) for name, own in keys.items()}


def table(title: str, published: str, rows: Rows) -> Page:
    """The scores, with each run's size and time."""
    page = Page(title, f"Published, in one view: {published}.")
    tests = [test for test in _TESTS if any(row.first.get(test) for row in rows.values())]
    page.table(
        ("Recipe", *tests, "Parameters", "Steps", "Minutes"),
        (
            (
                name,
                *(row.part(test) if row.first.get(test) else "" for test in tests),
                *map(row.average, ("parameters", "step")),
                f"{row.mean('train_seconds') / 60:.0f}, {row.first.device}",
            )
            for name, row in rows.items()
        ),
    )
    return page
