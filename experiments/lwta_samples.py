"""StochLWTA-ML's figure of accuracy against the number of samples B, with calibration."""

import functools

from study import arms, binary
from study.lab import Lab
from study.page import Page
from study.scores import below, gain

SAMPLES = (1, 2, 4, 8, 16, 32)


def study(lab: Lab) -> Page:
    """The models of the method table, with other B."""
    page = Page(
        f"Samples on `{lab.dataset}`",
        "The two StochLWTA-ML models of the method table, at 1 shot, averaging the logits of B "
        "draws. The slides give a plot without figures, and choose B = 4.",
    )
    rows, gains = [], {}
    for network, axes in zip(arms.NETWORKS, page.panels(2), strict=True):
        arm = arms.stoch_lwta_ml(lab, network)
        scores = {count: lab.score(arm, samples=count) for count in SAMPLES}
        rows += [
            (network, count, score, score.entry("ece", ".3f"), score.entry("nll", ".3f"))
            for count, score in scores.items()
        ]
        curve = {n: score.blocks.mean() for n, score in scores.items() if score.blocks is not None}
        axes.plot(list(curve), list(curve.values()), marker="o")
        axes.set(title=network, xlabel="samples B", ylabel="test accuracy, %")
        gains[network] = gain(scores[SAMPLES[-1]], scores[4])
    page.table(("Network", "B", "Accuracy", "ECE", "NLL"), rows)
    page.claim_gains(
        f"4 samples suffice: {SAMPLES[-1]} gain less than a point",
        gains,
        functools.partial(below, threshold=1.0),
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.SLIDES_DATASETS)
