"""StochLWTA-ML's table of baselines cut to its own size."""

from stochlwta import arms
from study import binary
from study.claims import Claim
from study.lab import Lab
from study.measurements import best_on_validation
from study.page import NAMES, Page

# Accuracy at 1 shot, and parameters.
PUBLISHED = {
    "platipus": (91.57, 55_817),
    "bmaml": (94.11, 56_321),
    "abml": (87.92, 55_312),
    "maml": (92.10, 55_917),
    "fomaml": (92.83, 55_917),
    "reptile": (85.60, 56_525),
    "stoch_lwta_ml": (97.79, 54_549),
}


def study(lab: Lab) -> Page:
    """Every method on the slides' dense layers; the baselines with ReLU and point weights."""
    scores = {method: lab.score(arms.dense_classifier(lab, method)) for method in PUBLISHED}
    page = Page(
        lab,
        "Baselines of the same size",
        "`omniglot`, 20-way 1-shot, on dense layers of 32 and 16 units, with three seeds. The "
        "layers are the same; the counts differ by what each method keeps per weight.",
    )
    page.table(
        ("Method", "Accuracy", "Parameters", "Steps", "Published"),
        (
            (
                *(NAMES[method], score, score.entry("parameters"), score.entry("step")),
                "{:.2f} / {:,}".format(*PUBLISHED[method]),
            )
            for method, score in scores.items()
        ),
    )
    ours = scores.pop("stoch_lwta_ml")
    page.claim(
        Claim(
            text="StochLWTA-ML beats the baseline that is best on validation",
            pairs=[(ours, scores[best_on_validation(scores)])],
            baselines=[(score, PUBLISHED[method][0]) for method, score in scores.items()],
        )
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=("omniglot",))
