"""Meta-MinibatchProx's central claim, and its two classification tables."""

from minibatchprox import arms
from study import binary
from study.claims import Claim
from study.lab import Lab
from study.measurements import best_on_validation
from study.page import NAMES, Page, figures

# By method and protocol: 5-way at 1 and 5 shots, then many ways at 1 and 5 shots.
MINI = {
    "matching_nets": [(43.56, 55.31, 17.31, 22.69)],
    "meta_lstm": [(43.33, 60.60, 16.70, 26.06)],
    "maml": [(46.21, 61.12, 16.01, 18.34), (48.70, 63.11, 16.49, 19.29)],
    "fomaml": [(45.53, 61.02, 15.21, 17.67), (48.07, 63.15, 15.80, 18.15)],
    "reptile": [(47.07, 62.74, 18.27, 28.71), (49.97, 65.99, 18.76, 29.15)],
    "minibatch_prox": [(48.51, 64.15, 20.50, 33.61), (50.77, 67.43, 21.17, 34.30)],
}
TIERED = {
    "matching_nets": [(34.95, 43.95, 22.46, 31.19)],
    "meta_lstm": [(33.71, 46.56, 22.09, 35.65)],
    "maml": [(49.60, 66.58, 33.18, 49.05), (51.67, 70.30, 34.44, 53.32)],
    "fomaml": [(48.01, 64.07, 30.31, 46.54), (50.12, 67.43, 31.53, 49.99)],
    "reptile": [(49.12, 65.99, 31.79, 47.82), (51.06, 69.94, 33.79, 51.27)],
    "minibatch_prox": [(50.14, 68.30, 33.68, 51.84), (54.37, 71.45, 35.56, 54.50)],
}


def study(lab: Lab) -> Page:
    """MinibatchProx against Reptile; at the published budget, all methods and both protocols."""
    published, many = (TIERED, 10) if lab.dataset == "tiered_imagenet" else (MINI, 20)
    shapes = [{"ways": ways, "shots": shots} for ways in (5, many) for shots in (1, 5)]
    methods = list(published) if lab.published else ["reptile", "minibatch_prox"]
    protocols = ("single_query", "transductive") if lab.published else ("support",)
    page = Page(
        lab,
        f"Classification on `{lab.dataset}`",
        f"{arms.describe(lab)} The published figures are at 84 pixels, and those beside a row that "
        "is not `transductive` are the poster's without transduction.",
    )
    rows, scores = [], {}
    for method in methods:
        for protocol, paper in zip(protocols, published[method], strict=False):
            scores[method, protocol] = [
                lab.score(arms.classifier(lab, method, **shape), **shape, protocol=protocol)
                for shape in shapes
            ]
            rows.append((NAMES[method], f"`{protocol}`", *scores[method, protocol], figures(paper)))
    titles = ("{ways}w{shots}s".format(**shape) for shape in shapes)
    page.table(("Method", "Protocol", *titles, "Published"), rows)

    ours, reptile = (scores[method, protocols[0]] for method in ("minibatch_prox", "reptile"))
    for ways, columns in ((5, (0, 1)), (many, (2, 3))):
        page.claim(
            Claim(
                text=f"MinibatchProx beats Reptile at {ways} ways, on average over 1 and 5 shots",
                pairs=[(ours[column], reptile[column]) for column in columns],
                baselines=[(reptile[c], published["reptile"][0][c]) for c in columns],
            )
        )
    if lab.published:
        rivals = {m: scores[m, protocols[0]][0] for m in methods if m != "minibatch_prox"}
        page.claim(
            Claim(
                text="At 5w1s it beats the baseline that is best on validation",
                pairs=[(ours[0], rivals[best_on_validation(rivals)])],
                baselines=[(score, published[method][0][0]) for method, score in rivals.items()],
            )
        )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.DATASETS)
