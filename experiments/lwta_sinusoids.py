"""StochLWTA-ML's two figures of sinusoid regression."""

from study import arms, binary
from study.lab import Lab, mean_of, validation_curve
from study.page import Page
from study.scores import gain

FAMILIES = {"finn": "default", "challenging": "challenging"}
# The final MSE in each setting, read off the paper's plots.
PUBLISHED = {
    "maml": "1.05 / 5.3",
    "reptile": "1.05 / 5.6",
    "abml": "2.8 / 3.6",
    "bmaml": "3.0 / 3.8",
    "platipus": "3.9 / 4.0",
    "stoch_lwta_ml": "0.9 / 2.0",
}


def study(lab: Lab) -> Page:
    """Six methods on both families, with their validation curves."""
    steps = arms.slides_regressor(lab, "maml", "finn").settings["train.steps"]
    page = Page(
        "Sinusoids of the slides",
        f"10-shot MSE on 1,000 test tasks, after {steps:,} outer steps of 4 tasks with 20 points "
        "each. Two hidden layers of 64 units: tanh, or stochastic LWTA. Each method adapts as its "
        "preset does. Predicting zero scores 4.25. Published figures are read off plots.",
    )
    scores = {}
    for (family, title), axes in zip(FAMILIES.items(), page.panels(2), strict=True):
        for method in PUBLISHED:
            arm = arms.slides_regressor(lab, method, family)
            scores[method, family], curves = lab.score(arm), lab.measure(arm, validation_curve)
            if (curve := mean_of(curves, "scores")) is not None:
                axes.semilogy(curves[0]["steps"], curve, label=arms.NAMES[method])
        axes.set(title=title, xlabel="outer step", ylabel="validation MSE")
    if axes.lines:
        axes.legend(fontsize="x-small", ncols=2)
    page.table(
        ("Method", "Default", "Challenging", "Published"),
        (
            (arms.NAMES[method], *(scores[method, family] for family in FAMILIES), published)
            for method, published in PUBLISHED.items()
        ),
    )
    for family, title in FAMILIES.items():
        ours, baselines = scores["stoch_lwta_ml", family], list(PUBLISHED)[:-1]
        gains = {arms.NAMES[method]: gain(ours, scores[method, family]) for method in baselines}
        page.claim_gains(f"StochLWTA-ML has the least error in the {title} setting", gains)
    return page


if __name__ == "__main__":
    binary.run(study)
