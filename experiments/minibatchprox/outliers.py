"""Meta-MinibatchProx's outlier tasks, with squared ℓ2 as the control that the paper lacks."""

from minibatchprox import arms
from study import binary
from study.claims import Claim
from study.lab import Lab
from study.page import Page, figures

MAML, SQUARED, ROBUST = "MAML", "MinibatchProx, squared ℓ2", "MinibatchProx, log ℓ2,1"
# The method, its settings, and the published accuracy without and with outliers.
ROWS: dict[str, tuple[str, dict[str, str], tuple[float, ...]]] = {
    MAML: ("maml", {}, (46.21, 36.84)),
    SQUARED: ("minibatch_prox", {}, (48.51,)),
    ROBUST: ("minibatch_prox", {"learner.regularizer": "log_l21"}, (47.03, 47.32)),
}
EXACT = {"MinibatchProx, ℓ2,1": ("minibatch_prox", {"learner.regularizer": "l21"}, ())}


def study(lab: Lab) -> Page:
    """Each method trained on clean classes, and on classes with 5% blank images."""
    page = Page(
        lab,
        "Outlier tasks",
        f"{arms.describe(lab)} 5-way 1-shot. Outliers are all-zero images, 5% of each training "
        "class; test classes are clean. The paper's ℓ2,1 figure comes from the log surrogate. Each "
        "method has its own preset, so a row's two cells compare better than two rows do.",
    )
    rows, clean, corrupted = [], {}, {}
    for name, (method, settings, published) in (ROWS | EXACT if lab.published else ROWS).items():
        arm = arms.classifier(lab, method) | settings
        # The shape is spelled out as in `classification`, so that the two share their clean run.
        clean[name], corrupted[name] = (
            lab.score(each, ways=5, shots=1) for each in (arm, arm | {"data.outliers": 0.05})
        )
        rows.append((name, clean[name], corrupted[name], figures(published)))
    page.table(("Method", "Clean", "With outliers", "Published"), rows)

    levels = {name: (clean[name], published[0]) for name, (*_, published) in ROWS.items()}
    page.claim(
        Claim(
            text="Outliers cost MAML more than 5 points",
            pairs=[(clean[MAML], corrupted[MAML])],
            baselines=[levels[MAML]],
            threshold=5,
        )
    )
    page.claim(
        Claim(
            text="They cost ℓ2,1 less than a point",
            pairs=[(clean[ROBUST], corrupted[ROBUST])],
            baselines=[levels[ROBUST]],
            threshold=1,
            less=True,
        )
    )
    page.claim(
        Claim(
            text="Not from the paper: with outliers, ℓ2,1 beats squared ℓ2",
            pairs=[(corrupted[ROBUST], corrupted[SQUARED])],
            baselines=[levels[SQUARED]],
        )
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=("mini_imagenet",))
