"""StochLWTA-ML's table of baselines cut to its own size."""

from study import arms, binary
from study.lab import Lab
from study.page import Page
from study.scores import gain

# Accuracy and parameters, on Omniglot at 1 shot.
PUBLISHED = {
    "platipus": "91.57 / 55,817",
    "bmaml": "94.11 / 56,321",
    "abml": "87.92 / 55,312",
    "maml": "92.10 / 55,917",
    "fomaml": "92.83 / 55,917",
    "reptile": "85.60 / 56,525",
    "stoch_lwta_ml": "97.79 / 54,549",
}


def study(lab: Lab) -> Page:
    """Every method on the slides' dense layers; the baselines with ReLU and point weights."""
    scores = {method: lab.score(arms.dense_classifier(lab, method)) for method in PUBLISHED}
    page = Page(
        f"Baselines of the same size on `{lab.dataset}`",
        f"{arms.ways_of(lab)}-way 1-shot, on dense layers of 32 and 16 units. The layers are the "
        "same; the counts differ by what each method keeps per weight. Published figures are "
        "Omniglot's.",
    )
    page.table(
        ("Method", "Accuracy", "Parameters", "Steps", "Published"),
        (
            (
                arms.NAMES[method],
                score,
                *(score.entry(name, ",.0f") for name in ("parameters", "step")),
                PUBLISHED[method],
            )
            for method, score in scores.items()
        ),
    )
    ours = scores.pop("stoch_lwta_ml")
    gains = {arms.NAMES[method]: gain(ours, score) for method, score in scores.items()}
    page.claim_gains("StochLWTA-ML beats every baseline of its size", gains)
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.SLIDES_DATASETS)
