"""Meta-MinibatchProx's outlier tasks, with squared ℓ2 as the control that the paper lacks."""

from metaprox import Comparison, Entry
from minibatchprox.classification import METHOD, SHORT
from study.page import Page, figures
from study.rows import Rows

MAML, SQUARED, ROBUST = "MAML", "MinibatchProx, squared ℓ2", "MinibatchProx, log ℓ2,1"
SHARES = {"clean": 0.0, "with outliers": 0.05}
# The method, its settings, and the key that was tuned, with its value for each share.
METHODS = {
    MAML: ("maml", {}, "learner.inner_learning_rate", (0.00333, 0.00333)),
    SQUARED: ("minibatch_prox", {}, "learner.prox_strength", (3.33, 10.0)),
    ROBUST: (
        "minibatch_prox",
        {"learner.regularizer": "log_l21"},
        "learner.prox_strength",
        (10.0, 10.0),
    ),
}
PUBLISHED = {MAML: (46.21, 36.84), SQUARED: (48.51,), ROBUST: (47.03, 47.32)}


def get_comparison() -> Comparison:
    """Each method's record, trained on clean classes and on classes with 5% blank images."""
    entries = {
        f"{name}, {images}": Entry(
            config=f"mini_imagenet:{method},5w1s,record",
            settings={**own, key: value, "data.outliers": share},
            grid={},
        )
        for name, (method, own, key, values) in METHODS.items()
        for (images, share), value in zip(SHARES.items(), values, strict=True)
    }
    config = "mini_imagenet:maml,5w1s,record"
    return Comparison(config=config, entries=entries, overrides=SHORT, seeds=range(3))


def page(rows: Rows) -> Page:
    """One table, and three claims."""
    clean, spoiled = ({name: rows[f"{name}, {images}"] for name in METHODS} for images in SHARES)
    page = Page(
        "Outlier tasks",
        f"{METHOD} 5-way 1-shot. Outliers are all-zero images, 5% of each training class; test "
        "classes are clean. The paper's ℓ2,1 figure comes from the log surrogate. Each method has "
        "its own preset, so a row's two cells compare better than two rows do.",
    )
    page.table(
        ("Method", "Clean", "With outliers", "Published"),
        ((name, clean[name], spoiled[name], figures(PUBLISHED[name])) for name in METHODS),
    )
    levels = {name: [(clean[name], PUBLISHED[name][0])] for name in METHODS}
    page.claim(
        "Outliers cost MAML more than 5 points",
        (clean[MAML], spoiled[MAML]),
        baselines=levels[MAML],
        threshold=5,
    )
    page.claim(
        "They cost ℓ2,1 less than a point",
        (clean[ROBUST], spoiled[ROBUST]),
        baselines=levels[ROBUST],
        threshold=1,
        less=True,
    )
    page.claim(
        "Not from the paper: with outliers, ℓ2,1 beats squared ℓ2",
        (spoiled[ROBUST], spoiled[SQUARED]),
        baselines=levels[SQUARED],
    )
    return page
