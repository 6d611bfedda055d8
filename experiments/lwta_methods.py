"""StochLWTA-ML's method table, with calibration."""

import numpy as np

from study import arms, binary
from study.lab import Arm, Lab
from study.page import Page
from study.scores import NOT_RUN, Gain, Score, gain, paired_gain, true

BASELINES = ("matching_nets", "meta_lstm", "maml", "fomaml", "reptile", "abml", "bmaml", "platipus")
# At 1 and 5 shots: on Omniglot, then on mini-ImageNet. The slides' own runs, where they have any.
PUBLISHED = {
    "matching_nets": ("93.80 / 98.50", "43.56 / 55.31"),
    "meta_lstm": ("", "43.44 / 60.60"),
    "maml": ("95.47 / 98.60", "48.57 / 62.87"),
    "fomaml": ("", ""),
    "reptile": ("87.98 / 96.35", "46.83 / 62.40"),
    "abml": ("90.21 / 93.39", "44.23 / 52.12"),
    "bmaml": ("96.92 / 98.11", "53.10 / 64.80"),
    "platipus": ("94.35 / 98.30", "49.97 / 63.13"),
    "stoch_lwta_ml": ("97.79 / 98.97", "54.11 / 66.70"),
}
CALIBRATION = ("ece", "nll", "calibrated_ece", "calibrated_nll")


def study(lab: Lab) -> Page:
    """Every method at 1 and at 5 shots."""
    column = lab.dataset != "omniglot"
    rows: dict[str, tuple[list[Score], str]] = {}
    for method in BASELINES:
        scores = [lab.score(arms.classifier(lab, method, shots=k), shots=k) for k in (1, 5)]
        rows[arms.NAMES[method]] = scores, PUBLISHED[method][column]
    for net in arms.NETWORKS:
        scores = [lab.score(arms.stoch_lwta_ml(lab, net, shots=k), shots=k) for k in (1, 5)]
        rows[f"StochLWTA-ML, {net}"] = scores, PUBLISHED["stoch_lwta_ml"][column] * (net == "dense")
    described = "StochLWTA-ML, dense" if lab.published else "StochLWTA-ML, dense, `paper` preset"
    if not lab.published:
        paper = Arm(f"{lab.dataset}:stoch_lwta_ml,{arms.ways_of(lab)}w1s,paper", seeds=1)
        scores = [lab.score(paper, shots=k, episodes=250, queries=2) for k in (1, 5)]
        rows[described] = scores, PUBLISHED["stoch_lwta_ml"][column]

    page = Page(
        f"Methods on `{lab.dataset}`",
        f"{arms.describe(lab)} {arms.source_of_published(lab)}",
    )
    page.table(
        ("Method", "1-shot", "5-shot", "Published", "Steps", "Seconds"),
        (
            (
                name,
                one,
                five,
                published,
                one.entry("step", ",.0f"),
                one.entry("train_seconds", ".0f"),
            )
            for name, ((one, five), published) in rows.items()
        ),
    )
    page.text("Calibration at 1 shot, as predicted and after temperature scaling on validation:")
    page.table(
        ("Method", "ECE", "NLL", "Scaled ECE", "Scaled NLL"),
        ((name, *(s[0].entry(c, ".3f") for c in CALIBRATION)) for name, (s, _) in rows.items()),
    )

    one_shot = {name: scores[0] for name, (scores, _) in rows.items()}
    baselines = [arms.NAMES[method] for method in BASELINES]
    if lab.dataset == "omniglot":
        dense = one_shot[described]
        reached = NOT_RUN if dense.blocks is None else true(dense.blocks.mean() > 96.79)
        page.claim("The dense network comes within a point of 97.79%", str(dense), reached)
    for name in (described, "StochLWTA-ML, convolutional"):
        gains = {other: gain(one_shot[name], one_shot[other]) for other in baselines}
        page.claim_gains(f"{name} beats every baseline at 1 shot", gains)
    ours = one_shot["StochLWTA-ML, convolutional"]
    page.claim_gains(
        "Not from the slides: sampling lowers the ECE of Reptile's point network",
        {"ECE lower by": _lower_ece(ours, one_shot["Reptile"])},
    )
    return page


def _lower_ece(ours: Score, theirs: Score) -> Gain | None:
    """ECE belongs to all episodes together, so its interval is over seeds alone."""
    if ours.blocks is None or theirs.blocks is None or len(ours.records) < 2:
        return None
    pairs = zip(ours.records, theirs.records, strict=True)
    return paired_gain(np.array([[other["ece"] - own["ece"]] for own, other in pairs]))


if __name__ == "__main__":
    binary.run(study, datasets=arms.SLIDES_DATASETS)
