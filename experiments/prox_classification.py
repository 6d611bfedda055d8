"""Meta-MinibatchProx's two classification tables, with and without transduction."""

from study import arms, binary
from study.lab import Lab
from study.page import Page
from study.scores import gain

PROTOCOLS = ("single_query", "transductive")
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
    """The poster's methods under both of its protocols. A laptop gets the 5-way columns only."""
    published, many = (TIERED, 10) if lab.dataset == "tiered_imagenet" else (MINI, 20)
    shapes = [(5, 1), (5, 5), (many, 1), (many, 5)][: 4 if lab.published else 2]
    page = Page(
        f"Classification on `{lab.dataset}`",
        f"{arms.describe(lab, 5)} Under `single_query` a query is normalised with the support "
        "set, and under `transductive` with the other queries; the model is the same. "
        f"{arms.source_of_published(lab)}",
    )
    rows, first_column = [], {}
    for method, figures in published.items():
        for protocol, paper in zip(PROTOCOLS, figures, strict=False):
            scores = [
                lab.score(arms.classifier(lab, method, ways=n, shots=k), shots=k, protocol=protocol)
                for n, k in shapes
            ]
            first_column[method, protocol] = scores[0]
            beside = " / ".join(f"{figure:.2f}" for figure in paper[: len(shapes)])
            rows.append((arms.NAMES[method], f"`{protocol}`", *scores, beside))
    page.table(("Method", "Protocol", *(f"{n}w{k}s" for n, k in shapes), "Published"), rows)
    for protocol in PROTOCOLS:
        gains = {
            arms.NAMES[method]: gain(first_column["minibatch_prox", protocol], score)
            for (method, used), score in first_column.items()
            if used == protocol and method != "minibatch_prox"
        }
        page.claim_gains(f"MinibatchProx is best at 5w1s under `{protocol}`", gains)
    page.claim_gains(
        "Transduction helps at 5w1s",
        {
            arms.NAMES[method]: gain(score, first_column[method, "single_query"])
            for (method, used), score in first_column.items()
            if used == "transductive"
        },
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.POSTER_DATASETS)
