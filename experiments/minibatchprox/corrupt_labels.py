"""Classification tasks whose labels say nothing, with gradient clipping as the control for ℓ2,1."""

from metaprox import Comparison, Entry
from study.page import Page
from study.rows import Rows

SHARES = {"clean": 0.0, "shuffled": 0.4}
SQUARED, ROBUST, CLIPPED = "MinibatchProx, squared ℓ2", "MinibatchProx, ℓ2,1", "Reptile, clipped"
# The method, its settings, and the key that was tuned, with its value for each share.
METHODS = {
    SQUARED: ("minibatch_prox", {}, "learner.prox_strength", (0.1, 0.0333)),
    ROBUST: (
        "minibatch_prox",
        {"learner.regularizer": "l21"},
        "learner.prox_strength",
        (0.0333, 0.3),
    ),
    CLIPPED: ("reptile", {}, "train.clip_norm", (3.0, 1.0)),
}


def get_comparison() -> Comparison:
    """Each method with and without such tasks."""
    entries = {
        f"{name}, {tasks}": Entry(method, {**own, key: value, "data.outlier_tasks": share}, {})
        for name, (method, own, key, values) in METHODS.items()
        for (tasks, share), value in zip(SHARES.items(), values, strict=True)
    }
    return Comparison(
        config="omniglot:minibatch_prox,5w1s",
        entries=entries,
        overrides={"train.steps": 5000, "train.validate_every": 5000, "eval.queries": 2},
        seeds=range(3),
    )


def page(rows: Rows) -> Page:
    """One table, and three claims."""
    clean, spoiled = ({name: rows[f"{name}, {tasks}"] for name in METHODS} for tasks in SHARES)
    page = Page(
        "Characters with shuffled labels",
        f"In {SHARES['shuffled']:.0%} of the training tasks, the images are dealt to the labels at "
        "random. The score is Omniglot's 5-way 1-shot accuracy on 1,000 clean test episodes, over "
        "three seeds of 5,000 outer steps. Each cell's λ, or its clip, was tuned on validation.",
    )
    page.table(
        ("Method", "Clean", "With shuffled tasks"), ((x, clean[x], spoiled[x]) for x in METHODS)
    )
    page.claim("Shuffled tasks harm the squared penalty", (clean[SQUARED], spoiled[SQUARED]))
    page.claim("With them, ℓ2,1 beats the squared penalty", (spoiled[ROBUST], spoiled[SQUARED]))
    page.claim("With them, ℓ2,1 beats clipped Reptile", (spoiled[ROBUST], spoiled[CLIPPED]))
    return page
