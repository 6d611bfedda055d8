"""Meta-MinibatchProx's sweep over λ, at 20 ways and one shot. λ = 0 is Reptile.

    metaprox sweep --config=minibatchprox/strength.py --config.data.path=MINI --workdir=DIR

The paper's supplement finds accuracy flat from 0.1 to 50, and above Reptile's.
"""

from metaprox import Comparison, Entry

STRENGTHS = (0.0, 0.01, 0.1, 1.0, 10.0, 50.0)


def get_comparison() -> Comparison:
    """The record, cut to 32 pixels and 4,000 steps. The outer step ηλ is fixed."""
    grid = {"learner.inner_learning_rate": (0.003, 0.008, 0.024)}
    short = {"data.image_size": 32, "augment.shift": 4, "eval.episodes": 600}
    return Comparison(
        config="mini_imagenet:minibatch_prox,20w1s,record",
        entries={
            f"λ = {strength:g}": Entry("minibatch_prox", {"learner.prox_strength": strength}, grid)
            for strength in STRENGTHS
        },
        overrides=short | {"train.steps": 4000, "train.validate_every": 4000},
    )
