"""Meta-MinibatchProx's outlier tasks, with the controls that the paper lacks."""

import functools

from study import arms, binary
from study.lab import Lab
from study.page import Page
from study.scores import above, gain

# The method, its settings, and the published accuracy without and with outliers.
ROWS = {
    "MAML": ("maml", {}, "46.21 / 36.84"),
    "Reptile": ("reptile", {}, ""),
    "MinibatchProx, squared ℓ2": ("minibatch_prox", {}, ""),
    "MinibatchProx, ℓ2,1": ("minibatch_prox", {"learner.regularizer": "l21"}, ""),
    "MinibatchProx, log ℓ2,1": (
        "minibatch_prox",
        {"learner.regularizer": "log_l21"},
        "47.03 / 47.32",
    ),
}


def study(lab: Lab) -> Page:
    """Each method trained on clean classes, and on classes with 5% blank images."""
    page = Page(
        f"Outlier tasks on `{lab.dataset}`",
        f"{arms.describe(lab, 5)} Outliers are all-zero images, 5% of each training class; test "
        f"classes are clean. {arms.source_of_published(lab)} The paper's ℓ2,1 figure comes from "
        "the log surrogate.",
    )
    clean, corrupted = {}, {}
    for name, (method, settings, _) in ROWS.items():
        arm = arms.classifier(lab, method, ways=5) | settings
        clean[name], corrupted[name] = lab.score(arm), lab.score(arm | {"data.outliers": 0.05})
    page.table(
        ("Method", "Clean", "With outliers", "Published"),
        ((name, clean[name], corrupted[name], row[2]) for name, row in ROWS.items()),
    )
    robust = [name for name in ROWS if "ℓ2,1" in name]
    page.claim_gains(
        "Outliers cost MAML more than 5 points",
        {"cost": gain(clean["MAML"], corrupted["MAML"])},
        functools.partial(above, threshold=5.0),
    )
    page.claim_gains(
        "They cost the robust regularisers less than a point",
        {name: gain(corrupted[name], clean[name]) for name in robust},
        functools.partial(above, threshold=-1.0),
    )
    page.claim_gains(
        "With outliers, the robust regularisers beat squared ℓ2",
        {name: gain(corrupted[name], corrupted["MinibatchProx, squared ℓ2"]) for name in robust},
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.POSTER_DATASETS)
