"""A column of the poster's tables, on the published schedules. It needs an accelerator.

    metaprox sweep --config=minibatchprox/published.py:mini_imagenet,20w1s --workdir=DIR \\
        --config.data.path=MINI

Add `--config.eval.protocol=transductive` for the poster's other half, or
`--config.data.outliers=0.05` for its outliers. Each row's name has its published accuracy.
"""

from metaprox import Comparison, Entry

# Without transduction: 5-way at 1 and 5 shots, then 20-way or 10-way at 1 and 5 shots.
PUBLISHED = {
    "mini_imagenet": {
        "reptile": (47.07, 62.74, 18.27, 28.71),
        "minibatch_prox": (48.51, 64.15, 20.50, 33.61),
        "maml": (46.21, 61.12, 16.01, 18.34),
        "fomaml": (45.53, 61.02, 15.21, 17.67),
        "matching_nets": (43.56, 55.31, 17.31, 22.69),
        "meta_lstm": (43.33, 60.60, 16.70, 26.06),
    },
    "tiered_imagenet": {
        "reptile": (49.12, 65.99, 31.79, 47.82),
        "minibatch_prox": (50.14, 68.30, 33.68, 51.84),
        "maml": (49.60, 66.58, 33.18, 49.05),
        "fomaml": (48.01, 64.07, 30.31, 46.54),
        "matching_nets": (34.95, 43.95, 22.46, 31.19),
        "meta_lstm": (33.71, 46.56, 22.09, 35.65),
    },
}


def get_comparison(column: str = "mini_imagenet,5w1s") -> Comparison:
    """Every method's `paper` preset on Reptile's test episodes, and MinibatchProx with log ℓ2,1."""
    dataset, shape = column.split(",")
    preset = f"{dataset}:{{}},{shape},paper".format
    place = 2 * (not shape.startswith("5w")) + shape.endswith("5s")
    entries = {
        f"{method} (published {scores[place]:.2f})": Entry(config=preset(method), grid={})
        for method, scores in PUBLISHED[dataset].items()
    }
    entries["minibatch_prox, log_l21"] = Entry(
        "minibatch_prox", {"learner.regularizer": "log_l21"}, {}
    )
    return Comparison(config=preset("reptile"), entries=entries)
