"""StochLWTA-ML's table of baselines on its own dense layers, on Omniglot at 20 ways and one shot.

    metaprox sweep --config=stochlwta/same_size.py --workdir=runs/same_size

The layers are the same; the parameter counts differ by what each method keeps for a weight.
"""

from metaprox import Comparison

PUBLISHED = {
    "stoch_lwta_ml": 97.79,
    "platipus": 91.57,
    "bmaml": 94.11,
    "abml": 87.92,
    "maml": 92.10,
    "fomaml": 92.83,
    "reptile": 85.60,
}
DENSE = {"model.name": "mlp", "model.widths": (32, 16), "model.input_scaling": True}


def get_comparison() -> Comparison:
    """The baselines have ReLU and point weights."""
    return Comparison(
        config="omniglot:stoch_lwta_ml,20w1s",
        entries={
            f"{method} (published {score:.2f})": method for method, score in PUBLISHED.items()
        },
        overrides=DENSE | {"train.steps": 60_000},
    )
