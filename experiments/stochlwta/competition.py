"""StochLWTA-ML's central claim: stochastic LWTA against deterministic LWTA and ReLU."""

from stochlwta import arms
from study import binary
from study.claims import Claim
from study.lab import Lab
from study.page import NAMES, Page, figures

ACTIVATIONS = ("relu", "lwta", "stochastic_lwta")
# Deterministic, then stochastic LWTA, at 1 and 5 shots: on Omniglot, then on mini-ImageNet.
PUBLISHED = {
    "stoch_lwta_ml": ((96.95, 97.79, 98.63, 98.97), (53.12, 54.11, 64.93, 66.70)),
    "maml": ((95.52, 95.91, 98.15, 98.78), (48.88, 49.61, 63.15, 64.03)),
    "fomaml": ((95.01, 95.80, 98.18, 98.41), (48.11, 49.24, 63.54, 64.54)),
    "abml": ((90.30, 91.21, 93.64, 93.91), (44.31, 45.11, 52.27, 53.31)),
    "bmaml": ((96.96, 97.11, 98.21, 98.30), (53.12, 53.50, 64.84, 65.31)),
    "platipus": ((94.48, 95.13, 98.31, 98.56), (49.99, 51.06, 63.21, 64.18)),
}


def study(lab: Lab) -> Page:
    """Each activation under the slides' own method, and at the published budget under all six."""
    page = Page(
        lab,
        f"Competition on `{lab.dataset}`",
        f"{arms.describe(lab)} Three seeds. A verdict needs LWTA near the first of its published "
        "pair, and ReLU near its method's published figure, which for StochLWTA-ML is Reptile's.",
    )
    rows, one_shot, baselines = [], [], []
    for method in PUBLISHED if lab.published else ["stoch_lwta_ml"]:
        published = PUBLISHED[method][lab.dataset != "omniglot"]
        for shots, paper in ((1, published[:2]), (5, published[2:])):
            arm = arms.classifier(lab, method, shots=shots)
            scores = [lab.score(arm | {"model.activation": a}, shots=shots) for a in ACTIVATIONS]
            rows.append((NAMES[method], shots, *scores, figures(paper)))
            if shots == 1:
                one_shot.append(scores)
                level = arms.PUBLISHED[lab.dataset].get(method.replace("stoch_lwta_ml", "reptile"))
                baselines += [(scores[0], level[0])] if level else []
                baselines.append((scores[1], paper[0]))
    page.table(("Method", "Shots", "ReLU", "LWTA", "Stochastic LWTA", "Published LWTA pair"), rows)

    mean = ", on average over the methods" * lab.published
    for rival, name in ((1, "deterministic LWTA"), (0, "ReLU")):
        pairs = [(scores[2], scores[rival]) for scores in one_shot]
        text = f"Stochastic LWTA beats {name} at 1 shot{mean}"
        page.claim(Claim(text=text, pairs=pairs, baselines=baselines))
    page.claim(
        Claim(
            text=f"Deterministic LWTA gains less than a point over ReLU{mean}",
            pairs=[(lwta, relu) for relu, lwta, _ in one_shot],
            baselines=baselines,
            threshold=1,
            less=True,
        )
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.DATASETS)
