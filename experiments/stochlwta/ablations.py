"""StochLWTA-ML's ablations: point weights, the block size J and the number of samples B."""

from stochlwta import arms
from study import binary
from study.claims import Claim
from study.lab import Lab
from study.page import Page, figures, plot_scores

# What each row changes, and its published accuracy at 1 and 5 shots.
CHANGES: dict[str, tuple[dict[str, object], dict[str, tuple[float, float]]]] = {
    "none": ({}, {"omniglot": (97.79, 98.97), "mini_imagenet": (54.11, 66.70)}),
    "point weights": ({"model.weights": "point"}, {"omniglot": (97.68, 98.85)}),
    "ReLU": ({"model.activation": "relu"}, {"omniglot": (95.80, 96.48)}),
    "ReLU, point weights": (
        {"model.activation": "relu", "model.weights": "point"},
        {"omniglot": (95.63, 96.17)},
    ),
    "J = 4": (
        {"model.block_size": 4},
        {"omniglot": (96.33, 98.55), "mini_imagenet": (53.99, 66.65)},
    ),
    "J = 8": (
        {"model.block_size": 8},
        {"omniglot": (95.38, 98.83), "mini_imagenet": (53.70, 67.08)},
    ),
}
SAMPLES = (1, 2, 4, 8, 16, 32)


def study(lab: Lab) -> Page:
    """On the slides' dense network at the published budget, and otherwise on the convolutional."""
    network = "dense" if lab.published else "convolutional"
    page = Page(
        lab,
        f"Weights, blocks and samples on `{lab.dataset}`",
        f"{arms.describe(lab)} Three seeds of the {network} StochLWTA-ML. The published figures "
        "are for the dense network, which keeps its 16 and 8 blocks and so grows with J.",
    )
    rows, one_shot = [], {}
    for name, (settings, published) in CHANGES.items():
        if network == "dense" and isinstance(size := settings.get("model.block_size"), int):
            settings = settings | {"model.widths": (16 * size, 8 * size)}
        one, five = (
            lab.score(arms.stoch_lwta_ml(lab, network, shots=k) | settings, shots=k) for k in (1, 5)
        )
        one_shot[name] = one
        entries = one.entry("uncalibrated_ece", ".3f"), one.entry("parameters")
        rows.append((name, one, five, figures(published.get(lab.dataset, ())), *entries))
    page.table(("Change", "1-shot", "5-shot", "Published", "ECE", "Parameters"), rows)

    page.text("The slides plot accuracy against B without figures, and choose B = 4.")
    by_samples = {n: lab.score(arms.stoch_lwta_ml(lab, network), samples=n) for n in SAMPLES}
    columns = "uncalibrated_ece", "uncalibrated_nll"
    cells = ((n, s, *(s.entry(c, ".3f") for c in columns)) for n, s in by_samples.items())
    page.table(("B", "1-shot", "ECE", "NLL"), cells)
    (axes,) = page.panels(1)
    plot_scores(axes, by_samples)
    axes.set(xlabel="samples B", ylabel="test accuracy, %")

    # With ReLU and point weights the method is Reptile, whose figure serves where the row has none.
    plain = "ReLU, point weights"
    level, _ = CHANGES[plain][1].get(lab.dataset, arms.PUBLISHED[lab.dataset]["reptile"])
    reptile = [(one_shot[plain], level)]
    gaussian = [(one_shot["none"], one_shot["point weights"])]
    page.claim(Claim(text="Gaussian weights beat point weights", pairs=gaussian, baselines=reptile))
    for text, pairs in {
        "J = 4 and 8 gain less than a point on average": [
            (one_shot[name], one_shot["none"]) for name in ("J = 4", "J = 8")
        ],
        "32 samples gain less than a point over 4": [(by_samples[32], by_samples[4])],
    }.items():
        page.claim(Claim(text=text, pairs=pairs, baselines=reptile, threshold=1, less=True))
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.DATASETS)
