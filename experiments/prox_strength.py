"""Meta-MinibatchProx's sweep over λ."""

import functools

from study import arms, binary
from study.lab import Arm, Lab
from study.page import Page
from study.scores import above, gain

STRENGTHS = (0.0, 0.01, 0.1, 1.0, 10.0, 50.0)


def study(lab: Lab) -> Page:
    """One setting for all λ, apart from the inner rate that keeps each solve stable."""
    arm = arms.classifier(lab, "minibatch_prox", ways=5)
    config = lab.config(arm)
    scores = {}
    for strength in STRENGTHS:
        rate = config.learner.inner_learning_rate
        if config.learner.inner_optimizer == "sgd":
            rate = round(rate / (1 + rate * strength), 4)
        settings = {**arm.settings, "learner.prox_strength": strength, arms.INNER_RATE: rate}
        scores[strength] = lab.score(Arm(arm.preset, settings, seeds=arm.seeds))

    page = Page(
        f"The strength λ on `{lab.dataset}`",
        f"{arms.describe(lab, 5)} λ = 0 is Reptile. The outer step ηλ is fixed, and an inner SGD "
        "rate α becomes α / (1 + αλ), the proximal step, since a plain one diverges for αλ > 2. "
        "The paper's supplement finds accuracy flat from 0.1 to 50, and above Reptile's.",
    )
    page.table(("λ", "1-shot"), ((f"{strength:g}", score) for strength, score in scores.items()))
    (axes,) = page.panels(1)
    curve = {
        f"{s:g}": score.blocks.mean() for s, score in scores.items() if score.blocks is not None
    }
    axes.plot(list(curve), list(curve.values()), marker="o")
    axes.set(xlabel="λ", ylabel="test accuracy, %")
    page.claim_gains("λ = 0.1 beats Reptile", {"gain": gain(scores[0.1], scores[0.0])})
    page.claim_gains(
        "Up to λ = 50, accuracy stays within a point of that at 0.1",
        {f"λ = {s:g}": gain(scores[s], scores[0.1]) for s in STRENGTHS if s > 0.1},
        functools.partial(above, threshold=-1.0),
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.POSTER_DATASETS)
