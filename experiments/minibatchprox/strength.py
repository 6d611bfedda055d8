"""Meta-MinibatchProx's sweep over λ."""

from minibatchprox import arms
from minibatchprox.classification import MINI
from study import binary
from study.claims import Claim
from study.lab import INNER_RATE, Arm, Lab
from study.page import Page, plot_scores

STRENGTHS = (0.0, 0.01, 0.1, 1.0, 10.0, 50.0)


def study(lab: Lab) -> Page:
    """One setting for all λ, apart from the inner rate that keeps each solve stable."""
    arm = arms.classifier(lab, "minibatch_prox", ways=20)
    solver = lab.config(arm).learner
    scores = {}
    for strength in STRENGTHS:
        rate = solver.inner_learning_rate
        if solver.inner_optimizer == "sgd":
            rate = float(f"{rate / (1 + rate * strength):.3g}")
        settings = {**arm.settings, "learner.prox_strength": strength, INNER_RATE: rate}
        scores[strength] = lab.score(Arm(arm.preset, settings, seeds=arm.seeds), ways=20)

    page = Page(
        lab,
        "The strength λ",
        f"{arms.describe(lab)} 20-way 1-shot; λ = 0 is Reptile. The outer step ηλ is fixed, and an "
        "inner SGD rate α becomes α / (1 + αλ), the proximal step, since a plain one diverges for "
        "αλ > 2. The paper's supplement finds accuracy flat from 0.1 to 50 and above Reptile's, "
        "but its λ may be on another scale.",
    )
    page.table(("λ", "1-shot"), ((f"{strength:g}", score) for strength, score in scores.items()))
    (axes,) = page.panels(1)
    plot_scores(axes, {f"{strength:g}": score for strength, score in scores.items()})
    axes.set(xlabel="λ", ylabel="test accuracy, %")
    page.claim(
        Claim(
            text="λ from 0.1 to 50 beats Reptile on average",
            pairs=[(score, scores[0.0]) for strength, score in scores.items() if strength >= 0.1],
            baselines=[(scores[0.0], MINI["reptile"][0][2])],
        )
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=("mini_imagenet",))
