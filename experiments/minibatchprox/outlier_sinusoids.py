"""Outlier tasks that do harm, with gradient clipping as the control for ℓ2,1."""

from typing import Any

from metaprox import Comparison, Entry
from study.page import Page, plot_scores, with_median
from study.rows import Rows, tested

SHARES = {"0%": 0.0, "1%": 0.01, "5%": 0.05, "20%": 0.2}
SQUARED, ROBUST, CLIPPED = "MinibatchProx, squared ℓ2", "MinibatchProx, ℓ2,1", "Reptile, clipped"
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    SQUARED: ("sinusoid:minibatch_prox,outliers", {"learner.regularizer": "squared_l2"}),
    ROBUST: ("sinusoid:minibatch_prox,outliers", {}),
    "Reptile": ("sinusoid:reptile,outliers", {}),
    CLIPPED: ("sinusoid:reptile,outliers", {"train.clip_norm": 0.3}),
    "MAML": ("sinusoid:maml", {"train.clip_norm": None, "learner.inner_clip_norm": None}),
    "MAML, clipped": ("sinusoid:maml", {"train.clip_norm": 3.0}),
}
measure = tested


def get_comparison() -> Comparison:
    """Each method at each share of outliers."""
    entries = {
        f"{name}, {label}": Entry(config=preset, settings=own | {"data.outlier_tasks": x}, grid={})
        for name, (preset, own) in METHODS.items()
        for label, x in SHARES.items()
    }
    return Comparison(config="sinusoid:maml", entries=entries, seeds=range(3))


def page(rows: Rows) -> Page:
    """The errors as a table and as a plot."""
    scores = {name: {share: rows[f"{name}, {share}"] for share in SHARES} for name in METHODS}
    page = Page(
        "Sinusoids in another unit",
        "A share of the training tasks, `data.outlier_tasks`, has 100y + 50 in place of y. The "
        "score is the mean 10-shot MSE on 2,000 clean test tasks, over three seeds, with the "
        "median in brackets. Predicting zero scores 4.25. MinibatchProx and Reptile are their "
        "`outliers` presets: the `paper` ones, cut to 8,000 steps, with inner batches of 10 and λ "
        "= 0.05. MAML is its own preset of 5,000 steps. The clips were chosen on validation at 5% "
        "of outliers, from full runs of one seed: 0.3 out of four lengths for Reptile's "
        "meta-gradient, and for MAML 3 out of three, with 100 out of two for its inner gradients. "
        "ℓ2,1 has no such length to choose.",
    )
    page.table(("Method", *SHARES), ((x, *map(with_median, scores[x].values())) for x in METHODS))
    (axes,) = page.panels(1)
    for name, row in scores.items():
        plot_scores(axes, row, name)
    axes.set(xlabel="Training tasks that are outliers", ylabel="MSE on clean tasks", yscale="log")
    axes.set_yticks(ticks := (0.2, 0.5, 1, 2, 5), [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.figure.set_figwidth(7)
    axes.figure.legend(loc="outside right center", fontsize="small")
    for rival, share in ((SQUARED, "5%"), (CLIPPED, "5%"), (CLIPPED, "20%")):
        page.claim(
            f"With {share} of outliers, ℓ2,1 has less error than {rival}",
            (scores[ROBUST][share], scores[rival][share]),
        )
    return page
