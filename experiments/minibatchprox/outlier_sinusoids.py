"""Outlier tasks that do harm, with gradient clipping as the control for ℓ2,1."""

from study import binary
from study.claims import SEEDS, Claim
from study.lab import Arm, Lab
from study.page import Page, plot_scores, with_median

SHARES = (0.0, 0.01, 0.05, 0.2)
_PROX = Arm("sinusoid:minibatch_prox,outliers", seeds=SEEDS)
_REPTILE = Arm("sinusoid:reptile,outliers", seeds=SEEDS)
_MAML = Arm("sinusoid:maml", seeds=SEEDS)
SQUARED, ROBUST, CLIPPED = "MinibatchProx, squared ℓ2", "MinibatchProx, ℓ2,1", "Reptile, clipped"
ARMS = {
    SQUARED: _PROX | {"learner.regularizer": "squared_l2"},
    ROBUST: _PROX,
    "Reptile": _REPTILE,
    CLIPPED: _REPTILE | {"train.clip_norm": 0.3},
    "MAML": _MAML | {"train.clip_norm": None, "learner.inner_clip_norm": None},
    "MAML, clipped": _MAML | {"train.clip_norm": 3.0},
}


def study(lab: Lab) -> Page:
    """Each method at each share of outliers. It takes minutes, so both budgets are the same."""
    scores = {
        name: {share: lab.score(arm | {"data.outlier_tasks": share}) for share in SHARES}
        for name, arm in ARMS.items()
    }
    page = Page(
        lab,
        "Sinusoids in another unit",
        "A share of the training tasks, `data.outlier_tasks`, has 100y + 50 in place of y. The "
        "score is the mean 10-shot MSE on 2,000 clean test tasks, over three seeds, with the "
        "median in brackets. Predicting zero scores 4.25. MinibatchProx and Reptile are their "
        "`outliers` presets: the `paper` ones, cut to 8,000 steps, with inner batches of 10 and λ "
        "= 0.05. MAML is its own preset of 5,000 steps. The clips were chosen on validation at 5% "
        "of outliers, from full runs of one seed: 0.3 out of four lengths for Reptile's "
        "meta-gradient, and for MAML 3 out of three, with 100 out of two for its inner gradients. "
        "ℓ2,1 has no such length to choose.",
    )
    labels = [f"{share:.0%}" for share in SHARES]
    rows = ((name, *map(with_median, row.values())) for name, row in scores.items())
    page.table(("Method", *labels), rows)
    (axes,) = page.panels(1)
    for name, row in scores.items():
        plot_scores(axes, dict(zip(labels, row.values(), strict=True)), name)
    if axes.lines:
        axes.set(
            xlabel="Training tasks that are outliers", ylabel="MSE on clean tasks", yscale="log"
        )
        axes.set_yticks(ticks := (0.2, 0.5, 1, 2, 5), [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.figure.set_figwidth(7)
        axes.figure.legend(loc="outside right center", fontsize="small")
    for rival, share in ((SQUARED, 0.05), (CLIPPED, 0.05), (CLIPPED, 0.2)):
        page.claim(
            Claim(
                text=f"With {share:.0%} of outliers, ℓ2,1 has less error than {rival}",
                pairs=[(scores[ROBUST][share], scores[rival][share])],
                baselines=[],
            )
        )
    return page


if __name__ == "__main__":
    binary.run(study)
