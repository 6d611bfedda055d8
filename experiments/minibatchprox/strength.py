"""Meta-MinibatchProx's sweep over λ, at 20 ways and one shot. λ = 0 is Reptile."""

from metaprox import Comparison, Entry
from minibatchprox.classification import PUBLISHED, SHORT
from study.page import Page, signed_gain
from study.rows import Rows

STRENGTHS = (0.0, 0.1, 1.0, 10.0, 50.0)


def get_comparison() -> Comparison:
    """The record, cut down. The outer step ηλ is fixed."""
    return Comparison(
        config="mini_imagenet:minibatch_prox,20w1s,record",
        entries={
            f"{x:g}": Entry("minibatch_prox", {"learner.prox_strength": x}, {}) for x in STRENGTHS
        },
        overrides=SHORT | {"model.widths": (32, 32, 64, 64), "train.validation_episodes": 100},
    )


def page(rows: Rows) -> Page:
    """One table, and one claim."""
    reptile, *others = rows.values()
    page = Page(
        "The proximal strength",
        "mini-ImageNet, 20-way 1-shot, on 600 test episodes in two views. Three seeds of the "
        "MinibatchProx record, cut to 32 pixels, 4,000 outer steps and widths of 32, 32, 64 and "
        "64. λ = 0 is Reptile. The paper's supplement finds accuracy flat from 0.1 to 50, and "
        "above Reptile's.",
    )
    gains = ("", *(signed_gain((row, reptile)) for row in others))
    page.table(("λ", *rows), [("Accuracy", *rows.values()), ("Less Reptile's", *gains)])
    page.claim(
        "On average over λ from 0.1 to 50, MinibatchProx beats Reptile",
        *((row, reptile) for row in others),
        baselines=[(reptile, PUBLISHED["reptile"][2])],
    )
    return page
