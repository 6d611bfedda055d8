"""StochLWTA-ML's ablation: ReLU, deterministic LWTA and stochastic LWTA under each method."""

import functools

from study import arms, binary
from study.lab import Lab
from study.page import Page
from study.scores import below, gain

ACTIVATIONS = ("relu", "lwta", "stochastic_lwta")
# Deterministic, then stochastic LWTA, at 1 and 5 shots: on Omniglot, then on mini-ImageNet.
PUBLISHED = {
    "maml": ((95.52, 95.91, 98.15, 98.78), (48.88, 49.61, 63.15, 64.03)),
    "fomaml": ((95.01, 95.80, 98.18, 98.41), (48.11, 49.24, 63.54, 64.54)),
    "abml": ((90.30, 91.21, 93.64, 93.91), (44.31, 45.11, 52.27, 53.31)),
    "bmaml": ((96.96, 97.11, 98.21, 98.30), (53.12, 53.50, 64.84, 65.31)),
    "platipus": ((94.48, 95.13, 98.31, 98.56), (49.99, 51.06, 63.21, 64.18)),
    "stoch_lwta_ml": ((96.95, 97.79, 98.63, 98.97), (53.12, 54.11, 64.93, 66.70)),
}


def study(lab: Lab) -> Page:
    """Each method with each activation."""
    page = Page(
        f"Competition on `{lab.dataset}`", f"{arms.describe(lab)} {arms.source_of_published(lab)}"
    )
    rows, stochastic_gains, lwta_gains = [], {}, {}
    for method, figures in PUBLISHED.items():
        name, published = arms.NAMES[method], figures[lab.dataset != "omniglot"]
        for shots, paper in ((1, published[:2]), (5, published[2:])):
            arm = arms.classifier(lab, method, shots=shots)
            relu, lwta, stochastic = (
                lab.score(arm | {"model.activation": activation}, shots=shots)
                for activation in ACTIVATIONS
            )
            rows.append((name, shots, relu, lwta, stochastic, "{:.2f} / {:.2f}".format(*paper)))
            if shots == 1:
                stochastic_gains[name], lwta_gains[name] = gain(stochastic, lwta), gain(lwta, relu)
    page.table(("Method", "Shots", "ReLU", "LWTA", "Stochastic LWTA", "Published LWTA pair"), rows)
    page.claim_gains("Stochastic beats deterministic LWTA in every method", stochastic_gains)
    page.claim_gains(
        "Deterministic LWTA gains less than a point over ReLU",
        lwta_gains,
        functools.partial(below, threshold=1.0),
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.SLIDES_DATASETS)
