"""StochLWTA-ML's method table, with parameters and calibration."""

from stochlwta import arms
from study import binary
from study.claims import Claim
from study.lab import Arm, Lab
from study.measurements import Measurement, best_on_validation
from study.page import NAMES, Page, figures

CALIBRATION = ("uncalibrated_ece", "uncalibrated_nll", "test_ece", "test_nll")
DENSE, CONVOLUTIONAL = "StochLWTA-ML, dense, `paper`", "StochLWTA-ML, convolutional"


def scores_of(lab: Lab, method: str, *, dense: bool = False) -> list[Measurement]:
    """At 1 and 5 shots. On a CPU the dense network has the published schedule as well."""
    if not dense:
        return [lab.score(arms.classifier(lab, method, shots=k, seeds=1), shots=k) for k in (1, 5)]
    if lab.published:
        return [lab.score(arms.dense_classifier(lab, method, shots=k), shots=k) for k in (1, 5)]
    paper = Arm(f"{lab.dataset}:{method},{arms.ways_of(lab)}w1s,paper")
    return [lab.score(paper, shots=k, episodes=250, queries=2) for k in (1, 5)]


def budget(scores: Measurement) -> str:
    """The minutes that a seed trained for, and on what. Rows need not share a processor."""
    if (seconds := scores.mean("train_seconds")) is None:
        return ""
    return f"{seconds / 60:.0f}, {' and '.join(sorted(set(scores.tests.device)))}"


def study(lab: Lab) -> Page:
    """Every method at 1 and at 5 shots."""
    published = arms.PUBLISHED[lab.dataset]
    baselines = [method for method in published if method != "stoch_lwta_ml"]
    rows = {NAMES[method]: (method, scores_of(lab, method)) for method in baselines}
    rows[CONVOLUTIONAL] = "", scores_of(lab, "stoch_lwta_ml")
    rows[DENSE] = "stoch_lwta_ml", scores_of(lab, "stoch_lwta_ml", dense=True)
    one_shot = {name: scores[0] for name, (_, scores) in rows.items()}

    note = " The dense row is the `paper` preset's whole schedule, tested on 250 episodes."
    page = Page(lab, f"Methods on `{lab.dataset}`", arms.describe(lab) + note * (not lab.published))
    page.table(
        ("Method", "1-shot", "5-shot", "Published", "Seeds", "Steps", "Minutes", "Parameters"),
        (
            (
                *(name, one, five, figures(published.get(method, ())), one.seeds or ""),
                *(one.entry("step"), budget(one), one.entry("parameters")),
            )
            for name, (method, (one, five)) in rows.items()
        ),
    )
    page.text("Calibration at 1 shot, as predicted and after temperature scaling on validation.")
    page.table(
        ("Method", "ECE", "NLL", "Scaled ECE", "Scaled NLL"),
        (
            (name, *(one.entry(entry, ".3f") for entry in CALIBRATION))
            for name, one in one_shot.items()
            if one.seeds
        ),
    )

    rival = best_on_validation({method: one_shot[NAMES[method]] for method in baselines})
    # At the CPU budget the dense row has other test episodes, so it pairs with none.
    for name in (CONVOLUTIONAL, DENSE)[: 1 + lab.published]:
        page.claim(
            Claim(
                text=f"{name} beats the baseline that is best on validation, at 1 shot",
                pairs=[(one_shot[name], one_shot[NAMES[rival]])],
                baselines=[(one_shot[NAMES[m]], published[m][0]) for m in baselines],
            )
        )
    return page


if __name__ == "__main__":
    binary.run(study, datasets=arms.DATASETS)
