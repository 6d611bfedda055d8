"""StochLWTA-ML's table of block sizes."""

import functools

from study import arms, binary
from study.lab import Lab
from study.page import Page
from study.scores import Gain, below, gain

# At 1 and 5 shots, for J = 2, 4 and 8. The slides' CIFAR-100 has another split than CIFAR-FS.
PUBLISHED = {
    "omniglot": ("97.79 / 98.97", "96.33 / 98.55", "95.38 / 98.83"),
    "mini_imagenet": ("54.11 / 66.70", "53.99 / 66.65", "53.70 / 67.08"),
    "cifar_fs": ("54.60 / 66.73", "54.51 / 66.13", "54.45 / 66.18"),
}


def study(lab: Lab) -> Page:
    """J = 2, 4 and 8 on both networks."""
    page = Page(
        f"Block size on `{lab.dataset}`",
        f"{arms.describe(lab)} The dense network keeps its 16 and 8 blocks, as in the slides, so "
        "it grows with J. The convolutional one keeps its 32 channels.",
    )
    rows = []
    gains: dict[str, Gain | None] = {}
    for network in arms.NETWORKS:
        one_shot = {}
        for size, published in zip((2, 4, 8), PUBLISHED[lab.dataset], strict=True):
            dense = network == "dense"
            blocks = {"model.block_size": size}
            settings = blocks | {"model.widths": (16 * size, 8 * size)} if dense else blocks
            one, five = (
                lab.score(arms.stoch_lwta_ml(lab, network, shots=k) | settings, shots=k)
                for k in (1, 5)
            )
            one_shot[size] = one
            rows.append(
                (network, size, one, five, one.entry("parameters", ",.0f"), published * dense)
            )
        gains |= {f"{network}, J = {size}": gain(one_shot[size], one_shot[2]) for size in (4, 8)}
    page.table(("Network", "J", "1-shot", "5-shot", "Parameters", "Published"), rows)
    page.claim_gains(
        "Larger blocks gain less than a point over J = 2",
        gains,
        functools.partial(below, threshold=1.0),
    )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.SLIDES_DATASETS)
