"""A column of the slides' tables, on the published schedules. It needs an accelerator.

    metaprox sweep --config=stochlwta/published.py:omniglot,20w1s --workdir=DIR

Each row's name has its published accuracy. For the slides' table of competition, run it again with
`--config.model.activation=lwta`, and with `stochastic_lwta`.
"""

from metaprox import Comparison, Entry

# Accuracy at 1 and 5 shots. Where the slides' authors ran a method themselves, these are theirs.
PUBLISHED = {
    "omniglot": {
        "matching_nets": (93.80, 98.50),
        "maml": (95.47, 98.60),
        "reptile": (87.98, 96.35),
        "abml": (90.21, 93.39),
        "bmaml": (96.92, 98.11),
        "platipus": (94.35, 98.30),
        "stoch_lwta_ml": (97.79, 98.97),
    },
    "mini_imagenet": {
        "matching_nets": (43.56, 55.31),
        "meta_lstm": (43.44, 60.60),
        "maml": (48.57, 62.87),
        "reptile": (46.83, 62.40),
        "abml": (44.23, 52.12),
        "bmaml": (53.10, 64.80),
        "platipus": (49.97, 63.13),
        "stoch_lwta_ml": (54.11, 66.70),
    },
}
# Of these, only the number of steps was published.
_STEPS = {"platipus": 333_600, "bmaml": 301_800, "abml": 138_000}


def get_comparison(column: str = "omniglot,20w1s") -> Comparison:
    """Every method's `paper` preset, where it has one."""
    dataset, shape = column.split(",")
    steps = _STEPS | ({"matching_nets": 60_000} if dataset == "omniglot" else {})
    entries = {
        f"{method} (published {scores[shape.endswith('5s')]:.2f})": Entry(
            config=f"{dataset}:{method},{shape}" + ",paper" * (method not in steps),
            settings={"train.steps": steps[method]} if method in steps else {},
            grid={},
        )
        for method, scores in PUBLISHED[dataset].items()
    }
    test = {"eval.episodes": 2000, "eval.queries": 1, "eval.protocol": "support"}
    return Comparison(config=f"{dataset}:{shape}", entries=entries, overrides=test)
