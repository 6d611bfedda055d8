"""MinibatchProx and Reptile on mini-ImageNet, from scratch, with their best known settings."""

from metaprox import Comparison, Entry
from metaprox.runs import Run
from minibatchprox.classification import PUBLISHED
from study.page import NAMES, Page, figures
from study.rows import NO_TEST, Record, Rows, tested

TESTS: dict[str, Record] = {
    "1-shot": {},
    "5-shot": {"shots": 5},
    "1-shot, one view": {"flip": False},
}


def get_comparison() -> Comparison:
    """One seed of each."""
    entries = {method: Entry(method, grid={}) for method in ("reptile", "minibatch_prox")}
    config = "mini_imagenet:reptile,5w1s,record"
    return Comparison(config=config, entries=entries, overrides=NO_TEST, seeds=[0])


def measure(run: Run) -> Record:
    """Each of the tests."""
    return {name: tested(run, episodes=2000, **keys) for name, keys in TESTS.items()}


def page(rows: Rows) -> Page:
    """One table."""
    page = Page(
        "The two records, uncut",
        "One seed of the same records, with all their 24,000 steps at 40 pixels, on 2,000 5-way "
        "test episodes in two views. Each trained for about two hours on one Xeon core.",
    )
    page.table(
        ("Method", *TESTS, "Published"),
        ((NAMES[m], *map(row.part, TESTS), figures(PUBLISHED[m][:2])) for m, row in rows.items()),
    )
    return page
