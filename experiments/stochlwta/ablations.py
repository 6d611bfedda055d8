"""StochLWTA-ML's ablations on Omniglot: point weights, ReLU, the block size and the samples."""

from metaprox import Comparison, Entry
from metaprox.runs import Run
from study.page import Page, figures, signed_gain
from study.rows import NO_TEST, Record, Rows, tested

WHOLE, EPISODES, SAMPLES = "StochLWTA-ML", 500, (1, 4, 16)
# What is changed, and the published accuracy.
CHANGES: dict[str, tuple[dict[str, object], float]] = {
    WHOLE: ({}, 97.79),
    "Point weights": ({"model.weights": "point"}, 97.68),
    "ReLU": ({"model.activation": "relu"}, 95.80),
    "ReLU, point weights": ({"model.activation": "relu", "model.weights": "point"}, 95.63),
    "Blocks of 4": ({"model.block_size": 4}, 96.33),
    "Blocks of 8": ({"model.block_size": 8}, 95.38),
}


def get_comparison() -> Comparison:
    """The convolutional preset, at its own rates."""
    return Comparison(
        config="omniglot:stoch_lwta_ml,20w1s",
        entries={name: Entry("stoch_lwta_ml", own, {}) for name, (own, _) in CHANGES.items()},
        overrides=NO_TEST | {"eval.queries": 2, "train.validate_every": 5000},
    )


def measure(run: Run) -> Record:
    """The test, and for the whole method the same with each number of samples."""
    model = run.config.model
    is_whole = (model.weights, model.activation, model.block_size) == (
        "gaussian",
        "stochastic_lwta",
        2,
    )
    further = {f"B = {b}": tested(run, episodes=EPISODES, samples=b) for b in SAMPLES * is_whole}
    return further | (further.get("B = 4") or tested(run, episodes=EPISODES))


def page(rows: Rows) -> Page:
    """A table of the changes, and one of the samples."""
    whole = rows[WHOLE]
    page = Page(
        "Ablations on `omniglot`",
        f"20-way 1-shot, on {EPISODES} test episodes of 2 queries per class. Three seeds of the "
        "preset `omniglot:stoch_lwta_ml,20w1s`, whose 5,000 steps and rates serve every row. The "
        "published figures are for the slides' dense network. These runs are too far below them "
        "for a verdict on the paper.",
    )
    page.table(
        ("Network", "Accuracy", f"Less {WHOLE}'s", "Published"),
        (
            (name, row, signed_gain((row, whole)) * (name != WHOLE), figures(CHANGES[name][1:]))
            for name, row in rows.items()
        ),
    )
    page.table(
        ("Samples", *map(str, SAMPLES)), [(WHOLE, *(whole.part(f"B = {b}") for b in SAMPLES))]
    )
    return page
