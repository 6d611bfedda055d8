"""StochLWTA-ML's ablations on Omniglot at 20 ways and one shot: point weights, ReLU and block size.

    metaprox sweep --config=stochlwta/ablations.py --workdir=runs/ablations

Each row's name has its published accuracy, which is that of the slides' dense network. For the
number of samples B, test a chosen run again with `metaprox evaluate --config.eval.samples=B`.
"""

from metaprox import Comparison, Entry

CHANGES: dict[str, dict[str, object]] = {
    "StochLWTA-ML (published 97.79)": {},
    "point weights (published 97.68)": {"model.weights": "point"},
    "ReLU (published 95.80)": {"model.activation": "relu"},
    "ReLU, point weights (published 95.63)": {"model.activation": "relu", "model.weights": "point"},
    "J = 4 (published 96.33)": {"model.block_size": 4},
    "J = 8 (published 95.38)": {"model.block_size": 8},
}


def get_comparison() -> Comparison:
    """On the convolutional preset."""
    grid = {"learner.inner_learning_rate": (0.17, 0.5, 1.5)}
    entries = {name: Entry("stoch_lwta_ml", changes, grid) for name, changes in CHANGES.items()}
    return Comparison(config="omniglot:stoch_lwta_ml,20w1s", entries=entries)
