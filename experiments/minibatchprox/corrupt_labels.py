"""Classification tasks whose labels say nothing, with gradient clipping as the control for ℓ2,1."""

from study import binary
from study.claims import SEEDS, Claim
from study.lab import Arm, Lab
from study.page import Page

SHARE = 0.4
SQUARED, ROBUST, CLIPPED = "MinibatchProx, squared ℓ2", "MinibatchProx, ℓ2,1", "Reptile, clipped"
_SHORT = {"train.steps": 5000, "train.validate_every": 5000, "eval.queries": 2}
_PROX = Arm("omniglot:minibatch_prox,5w1s", _SHORT, ("learner.prox_strength",), SEEDS)
_REPTILE = Arm("omniglot:reptile,5w1s", _SHORT, ("train.clip_norm",), SEEDS)
ARMS = {
    SQUARED: _PROX,
    ROBUST: _PROX | {"learner.regularizer": "l21"},
    CLIPPED: _REPTILE | {"train.clip_norm": 1.0},
}


def study(lab: Lab) -> Page:
    """Each method with and without such tasks. It takes minutes, so both budgets are the same."""
    clean = {name: lab.score(arm) for name, arm in ARMS.items()}
    spoiled = {name: lab.score(arm | {"data.outlier_tasks": SHARE}) for name, arm in ARMS.items()}
    page = Page(
        lab,
        "Characters with shuffled labels",
        f"In {SHARE:.0%} of the training tasks, the images are dealt to the labels at random. The "
        "score is Omniglot's 5-way 1-shot accuracy on 1,000 clean test episodes, over three seeds "
        "of 5,000 outer steps. Each cell tunes its λ, or its clip, on validation.",
    )
    rows = ((name, clean[name], spoiled[name]) for name in ARMS)
    page.table(("Method", "Clean", "With shuffled tasks"), rows)
    for text, pair in {
        "Shuffled tasks harm the squared penalty": (clean[SQUARED], spoiled[SQUARED]),
        "With them, ℓ2,1 beats the squared penalty": (spoiled[ROBUST], spoiled[SQUARED]),
        "With them, ℓ2,1 beats clipped Reptile": (spoiled[ROBUST], spoiled[CLIPPED]),
    }.items():
        page.claim(Claim(text=text, pairs=[pair], baselines=[]))
    return page


if __name__ == "__main__":
    binary.run(study, datasets=("omniglot",))
